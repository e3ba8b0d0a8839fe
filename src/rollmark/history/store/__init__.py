"""Internal: where records and their files are kept."""

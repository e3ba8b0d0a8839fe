"""Internal: what each command prints."""

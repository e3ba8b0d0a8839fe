"""Internal: agents on Harbor tasks."""

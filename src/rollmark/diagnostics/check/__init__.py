"""Internal: `rollmark check`."""

"""Internal: clusters on the user's own machines."""

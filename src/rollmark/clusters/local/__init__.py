"""Internal: clusters on this machine."""

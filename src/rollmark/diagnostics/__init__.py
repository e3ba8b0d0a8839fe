"""Internal: `check` and `stress`."""

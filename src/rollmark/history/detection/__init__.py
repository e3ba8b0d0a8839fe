"""Internal: finding regressions in a series."""

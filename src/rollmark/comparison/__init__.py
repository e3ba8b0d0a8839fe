"""Internal: one revision against another, in pairs of runs."""

"""Internal: what a job takes with it."""

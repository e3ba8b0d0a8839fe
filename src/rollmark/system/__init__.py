"""Internal: processes, deadlines, secrets and virtual environments, for every other package."""

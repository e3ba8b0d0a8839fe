"""Internal: clusters in Slurm allocations."""

"""Internal: metrics that were measured elsewhere."""

"""Internal: what trains on the cluster."""

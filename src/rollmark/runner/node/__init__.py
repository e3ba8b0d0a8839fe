"""Internal: what runs on a cluster's node."""

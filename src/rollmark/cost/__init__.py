"""Internal: what an env costs at two commits, measured in warm processes with no suite and no Ray."""

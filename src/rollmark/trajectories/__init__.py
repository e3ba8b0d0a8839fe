"""Internal: a rollout's files. It imports no Ray."""

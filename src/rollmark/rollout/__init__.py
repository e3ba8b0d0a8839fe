"""Internal: policies, and the actors that play them on envs."""

"""Internal: `init` plays an env to find out what its spec and its tests should say."""

"""Internal: where an env runs: in this process, in a server, or at a URL."""

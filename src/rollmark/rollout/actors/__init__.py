"""Internal: actors and their schedule."""

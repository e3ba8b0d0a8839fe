"""Internal: golden episodes, which are kept as text and replayed as a test."""

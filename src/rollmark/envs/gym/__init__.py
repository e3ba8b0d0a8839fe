"""Internal: the Gymnasium adapters, and the `gym:` app."""

"""Internal: the Gymnasium adapters."""

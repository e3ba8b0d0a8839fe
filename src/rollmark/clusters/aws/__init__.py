"""Internal: clusters on EC2."""

"""Runs in Harbor's own interpreter, which has Harbor and psutil but none of Rollmark's dependencies."""

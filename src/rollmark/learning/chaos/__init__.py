"""Internal: training while things are killed, added and removed."""

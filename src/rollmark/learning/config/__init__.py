"""Internal: from experiment files to what Tune runs."""

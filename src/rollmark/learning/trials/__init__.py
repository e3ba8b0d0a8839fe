"""Internal: runs the seeds of an experiment as trials, alone or beside another commit's."""

"""Each check is a job that turns the search's results into findings, and confirms them by playing."""

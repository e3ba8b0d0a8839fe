"""Internal: the page on which people step through a rollout."""

"""Internal: Ray's cluster launcher, which AWS and SSH hosts share."""

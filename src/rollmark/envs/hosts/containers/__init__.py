"""Internal: an env's image, run by Docker, Podman or Apptainer."""

"""Internal: clusters on Kubernetes, through KubeRay."""

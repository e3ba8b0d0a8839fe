# What Harbor's trials need on a rented node. Harbor needs Python 3.12, which uv brings.
debian_packages: [bubblewrap, tmux]

# bubblewrap makes namespaces and mounts /proc, which a container's default profile forbids.
privileged: true

python:
  pip_packages: [uv]

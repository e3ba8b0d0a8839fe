# What Harbor's trials need on a rented node. Harbor needs Python 3.12, which uv brings.
debian_packages: [bubblewrap, tmux]

# bubblewrap makes namespaces and mounts /proc, which a container's default profile forbids.
privileged: true

# Add OPENAI_API_KEY in the same way if the engine needs a key.
env_vars:
  MODEL_URL: {{ env["MODEL_URL"] }}
  MODEL_NAME: {{ env["MODEL_NAME"] }}

python:
  pip_packages: [uv]

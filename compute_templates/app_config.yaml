# What the suite needs on a rented node, besides Rollmark. A local run uses the interpreter that it finds.
env_vars:
  # Each sampler has one CPU, so more threads would only compete.
  OMP_NUM_THREADS: "1"

python:
  pip_packages:
    - ale-py
    - imageio
    - mujoco
    - opencv-python-headless

"""A job that removes the detached actors and placement groups that a test left: `python -m … [JOB_ID]`."""

import sys

import ray

from rollmark.clusters.ray_private import remove_detached

if __name__ == "__main__":
    ray.init("auto")
    for removed in remove_detached(sys.argv[1] if len(sys.argv) > 1 else None):
        print(f"removed {removed}")

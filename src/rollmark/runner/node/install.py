"""A job's first step on a cluster, before the script's clock starts.

Ray installs a job's packages on a node when the first task arrives there, so this sends one to each. For a
test that runs torch on GPUs, it also checks that this build can use each node's.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rollmark.metrics import report_infra_error


def unusable_gpus() -> str | None:
    """Why torch cannot use this node's GPUs. A node with no driver has only logical ones."""
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    if not (shutil.which(query[0]) and importlib.util.find_spec("torch")):
        return None
    # In a process of its own, to which Ray's limit on what this task may see does not apply.
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES" or value}
    trial = "import torch; print(torch.__version__, flush=True); torch.ones(1, device='cuda').sum().item()"
    done = subprocess.run([sys.executable, "-c", trial], capture_output=True, text=True, env=variables)
    is_taken = re.search("out of memory|busy or unavailable", done.stderr)  # by a job on a shared cluster
    if done.returncode == 0 or is_taken:
        return None
    driver = subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]
    cause = done.stderr.strip().rpartition("\n")[2]
    return (
        f"torch {done.stdout.strip()} cannot use its GPUs with driver {driver} ({cause}); "
        "name a build of torch for that driver in the app config's pip_packages, or install one there"
    )


def _visit(checks_gpus: bool) -> str | None:
    return unusable_gpus() if checks_gpus else None


def main(checks_torch: bool) -> int:
    ray.init(address="auto", log_to_driver=False, logging_level="ERROR")
    visits = {
        ray.remote(_visit)
        .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
        .remote(checks_torch and "GPU" in node["Resources"]): node["NodeManagerAddress"]
        for node in ray.nodes()
        if node["Alive"]
    }
    for visit, address in visits.items():
        try:
            problem = ray.get(visit)
        except ray.exceptions.RayError as error:
            print(error)
            problem = "the job's packages could not be installed; the log says why"
        if problem:
            report_infra_error(f"on the node {address}, {problem}")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main("--torch" in sys.argv))

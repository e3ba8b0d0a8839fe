"""Fits a template onto this machine."""

import os
import subprocess
from dataclasses import dataclass, replace
from functools import cache

from rollmark.clusters.placement import in_turns
from rollmark.errors import UsageError
from rollmark.suite.shape import ClusterShape, NodeGroup
from rollmark.system.cores import usable_cores

DEFAULT_MAX_NODES = 6  # a node takes about 4 s and 120 MB


@dataclass(frozen=True)
class Machine:
    cpus: int
    gpu_ids: tuple[str, ...]
    max_nodes: int = DEFAULT_MAX_NODES


def this_machine() -> Machine:
    cpus = usable_cores()
    max_nodes = os.environ.get("ROLLMARK_LOCAL_MAX_NODES", str(DEFAULT_MAX_NODES))
    if not max_nodes.isdigit() or int(max_nodes) < 1:
        raise UsageError(f"ROLLMARK_LOCAL_MAX_NODES must be a whole number above 0, not {max_nodes!r}")
    return Machine(cpus, _gpu_ids(), int(max_nodes))


def scale_down(shape: ClusterShape, machine: Machine) -> ClusterShape:
    """The shape with at most `max_nodes` nodes, and only GPUs that exist.

    Each node that starts with the cluster is a group of its own, since GPUs may run out within a
    group. What the autoscaler may add follows as groups with no minimum, and no GPUs.
    """
    starting = in_turns([(group, group.min_nodes) for group in shape.workers], machine.max_nodes - 1)
    max_workers = min(shape.maximum.nodes, machine.max_nodes) - 1
    share = max(1, machine.cpus // (max_workers + 1))
    free_gpus = len(machine.gpu_ids)

    def one_node(group: NodeGroup, name: str, cpus: int) -> NodeGroup:
        nonlocal free_gpus
        gpus = min(int(group.gpus), free_gpus)
        free_gpus -= gpus
        return replace(group, name=name, cpus=min(group.cpus, cpus), gpus=gpus, min_nodes=1, max_nodes=1)

    head = one_node(shape.head, "head", max(2, machine.cpus))
    workers = [one_node(group, f"{group.name}-{number}", share) for number, group in enumerate(starting, 1)]
    room = max_workers - len(starting)
    workers += [
        replace(group, cpus=min(group.cpus, share), gpus=0, min_nodes=0, max_nodes=spare)
        for group in shape.workers
        if (spare := min(room, group.max_nodes - group.min_nodes)) > 0
    ]
    return replace(shape, head=head, workers=tuple(workers), max_workers=max_workers)


@cache
def _gpu_ids() -> tuple[str, ...]:
    try:
        query = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
        rows = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ()
    gpus = [row.split(", ") for row in rows.splitlines()]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(gpu[0] for gpu in gpus if visible is None or set(gpu) & set(visible.split(",")))

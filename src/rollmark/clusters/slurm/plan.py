"""A template, as the arguments of `sbatch` and the Ray nodes that `srun` starts. Nothing here calls Slurm."""

import importlib.metadata
import math
import re
import shlex
import sys
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.options import options_of
from rollmark.clusters.placement import shared_out
from rollmark.clusters.slurm.commands import JOB_PREFIX
from rollmark.clusters.slurm.folder import LOG
from rollmark.errors import UsageError
from rollmark.files.models import FileModel, Text, parse_duration
from rollmark.suite.shape import ClusterShape, NodeGroup, Software

START_ALLOWANCE = 600  # seconds of the default time limit in which Ray starts, before the lifetime begins
CPUS_OF_AN_IDLE_NODE = 2  # a head that offers Ray no CPUs still runs Ray's own servers, and the script
_SET_BY_US = (
    "array chdir clusters cpus-per-task error export gpus gpus-per-node gpus-per-task job-name nodes ntasks"
    " ntasks-per-node output requeue test-only time time-min wait wrap"
)


def _seconds(written: object) -> float:
    """Slurm reads a bare number as minutes, and YAML reads its `4:00:00` as seconds, so neither is taken."""
    if not re.search("[a-zA-Z]", str(written)):
        raise ValueError("write it with a unit, such as 30m, 4h or 2d")
    return parse_duration(written)


def _checked(flags: list[str]) -> list[str]:
    for flag in flags:
        if not re.fullmatch(r"--[a-z][a-z-]*(=.*)?", flag):
            raise ValueError(f"write {flag!r} as one long option, such as --reservation=NAME")
        if flag[2:].partition("=")[0] in _SET_BY_US.split() or re.match(r"--gres=(.*,)?gpu\b", flag):
            raise ValueError(f"{flag} is Rollmark's to set, from the template")
    return flags


Seconds = Annotated[float, BeforeValidator(_seconds)]
Flags = Annotated[
    list[str],
    BeforeValidator(lambda written: shlex.split(written) if isinstance(written, str) else written),
    AfterValidator(_checked),
]


class SlurmOptions(FileModel):
    partition: Text | None = None
    account: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None
    gpu_type: Text | None = None
    memory: Text | None = None  # of each node, as `--mem` takes it
    sbatch: Flags = []
    # These two are the whole job's, and are read from its head.
    time: Seconds | None = None
    queue_timeout: Seconds | None = None


def slurm_options(shape: ClusterShape, group: NodeGroup) -> SlurmOptions:
    return options_of(SlurmOptions, "slurm", shape, group)


def at_full_size(shape: ClusterShape) -> ClusterShape:
    """An allocation cannot grow, so a template that autoscales gets all its nodes at once."""
    workers = tuple(replace(group, min_nodes=group.max_nodes) for group in shared_out(shape).workers)
    return replace(shape, workers=workers)


def ray_nodes(group: NodeGroup, count: int) -> dict[str, Any]:
    sizes = {"cpus": math.ceil(group.cpus), "gpus": math.ceil(group.gpus)}
    return {"name": group.name, "count": count, **sizes, "resources": group.resources, "labels": group.labels}


def components(request: ClusterRequest) -> list[dict[str, Any]]:
    """One for each kind of node. Slurm calls a job with several heterogeneous."""
    shape = at_full_size(request.shape)
    alike: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for group in shape.groups:
        flags = _node_flags(group, slurm_options(shape, group))
        if group.min_nodes:
            alike.setdefault(flags, []).append(ray_nodes(group, group.min_nodes))
    seconds = slurm_options(shape, shape.head).time or request.lifetime + START_ALLOWANCE
    shared = [
        f"--time={math.ceil(seconds / 60)}",
        f"--job-name={JOB_PREFIX}{request.name}",
        "--ntasks-per-node=1",
        "--no-requeue",  # nobody would be waiting for it
        "--export=ALL",
        f"--output={LOG}",
    ]
    # The scarcest first. Slurm plans them in order, and waits for ever if an earlier one, which could
    # have gone anywhere, takes the only node that suits a later one.
    by_need = sorted(alike.items(), key=lambda kind: (-kind[1][0]["gpus"], -kind[1][0]["cpus"]))
    return [
        {"sbatch": [f"--nodes={sum(one['count'] for one in nodes)}", *flags, *shared], "nodes": nodes}
        for flags, nodes in by_need
    ]


def sbatch_arguments(parts: list[dict[str, Any]], *more: str) -> list[str]:
    arguments: list[str] = []
    for part in parts:
        if arguments:
            arguments.append(":")
        arguments += [*part["sbatch"], *more]
    return arguments


def check_software(software: Software) -> None:
    """A result would otherwise pass for that of a version which never ran."""
    ray, python = importlib.metadata.version("ray"), "{}.{}".format(*sys.version_info)
    wanted_python = software.python and ".".join(software.python.split(".")[:2])
    for what, wanted, ours in (("Ray", software.ray_version, ray), ("Python", wanted_python, python)):
        if wanted not in (None, ours):
            raise UsageError(
                f"Slurm's nodes run Rollmark's own environment, which has {what} {ours} and not {wanted}"
            )


def _node_flags(group: NodeGroup, options: SlurmOptions) -> tuple[str, ...]:
    # sbatch keeps only its last --gres.
    gres = [flag.removeprefix("--gres=") for flag in options.sbatch if flag.startswith("--gres=")]
    if group.gpus:
        kind = f"gpu:{options.gpu_type}" if options.gpu_type else "gpu"
        gres.insert(0, f"{kind}:{math.ceil(group.gpus)}")
    values = {
        "cpus-per-task": math.ceil(group.cpus) or CPUS_OF_AN_IDLE_NODE,
        "gres": ",".join(gres),
        "mem": options.memory,
        "partition": options.partition,
        "account": options.account,
        "qos": options.qos,
        "constraint": options.constraint,
    }
    further = (flag for flag in options.sbatch if not flag.startswith("--gres="))
    return (*(f"--{name}={value}" for name, value in values.items() if value), *further)

"""Fits an experiment to the cluster: fewer samplers, then shared CPUs. Learners and GPUs are never cut."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import ray

from rollmark.learning.config.packing import Bundle, Group, NodeResources

if TYPE_CHECKING:
    from ray.rllib.algorithms import AlgorithmConfig

MAX_ENVS_PER_RUNNER = 64  # up to here, the remaining samplers take over the sessions of those that were cut
_WITHOUT_GPUS = {"num_gpus_per_learner": 0, "num_gpus_per_env_runner": 0}


@dataclass(frozen=True)
class Capacity:
    cpus: float
    gpus: float
    node_cpus: float = math.inf  # of the largest node
    cpu_fallback: bool = False  # whether CPUs may stand in for the GPUs that it lacks
    nodes: Sequence[NodeResources] = field(default=(), compare=False)  # unknown if it may still grow


def capacity_of(nodes: Sequence[NodeResources], *, cpu_fallback: bool = False) -> Capacity:
    cpus, gpus = [node.cpus for node in nodes], [node.gpus for node in nodes]
    return Capacity(sum(cpus), sum(gpus), max(cpus), cpu_fallback, nodes)


def live_nodes() -> list[NodeResources]:
    held = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return [NodeResources(name, has.get("CPU", 0), has.get("GPU", 0)) for name, has in held.items()]


def cluster_capacity() -> Capacity:
    """What the cluster has now, or what the runner says that its autoscaler may reach. Ray does not say."""
    now = capacity_of(live_nodes())
    cpus, gpus = (float(os.environ.get(f"ROLLMARK_MAX_{kind}S", 0)) for kind in ("CPU", "GPU"))
    if cpus > now.cpus or gpus > now.gpus:
        return Capacity(max(cpus, now.cpus), max(gpus, now.gpus))
    return now


def rllib_request(config: "AlgorithmConfig") -> Any:
    return config.algo_class.default_resource_request(config.to_dict())


def bundles_of(config: "AlgorithmConfig") -> Group:
    return [Bundle(one.get("CPU", 0), one.get("GPU", 0)) for one in rllib_request(config).bundles]


def needs(config: "AlgorithmConfig") -> Capacity:
    total = rllib_request(config).required_resources
    return Capacity(total.get("CPU", 0), total.get("GPU", 0))


def drop_gpus(config: "AlgorithmConfig") -> None:
    config.update_from_dict(_WITHOUT_GPUS)


def fit(config: "AlgorithmConfig", cluster: Capacity) -> dict[str, Any]:
    """Applies to `config` what makes it fit, and returns those changes."""
    changes: dict[str, Any] = {}

    def change(**settings: Any) -> None:
        changed = {key: value for key, value in settings.items() if config[key] != value}
        changes.update(changed)
        config.update_from_dict(changed)

    def excess() -> float:
        return needs(config).cpus - cluster.cpus

    for key in ("num_cpus_for_main_process", "num_cpus_per_env_runner", "num_cpus_per_learner"):
        if config[key] != "auto" and config[key] > cluster.node_cpus:
            change(**{key: cluster.node_cpus})
    if excess() <= 0:
        return changes
    change(
        num_aggregator_actors_per_learner=0,
        evaluation_num_env_runners=0,
        evaluation_parallel_to_training=False,
    )
    if excess() > 0 and config.num_env_runners:
        sessions = config.num_env_runners * config.num_envs_per_env_runner
        runners = max(0, config.num_env_runners - math.ceil(excess() / (config.num_cpus_per_env_runner or 1)))
        if runners == 1 and len(cluster.nodes) == 1 and not hasattr(config, "vtrace"):
            runners = 0  # it would only take turns with the main process, and hold a CPU meanwhile
        most = max(MAX_ENVS_PER_RUNNER, config.num_envs_per_env_runner)
        change(num_env_runners=runners, num_envs_per_env_runner=min(most, sessions // max(1, runners)))
    if excess() > 0:
        # A power of two, so that the shares pack into nodes without a remainder.
        share = 2 ** math.floor(math.log2(min(1, cluster.cpus / (1 + config.num_learners))))
        change(num_cpus_for_main_process=share, num_cpus_per_learner=share)
    return changes

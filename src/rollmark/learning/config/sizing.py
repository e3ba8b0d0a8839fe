"""Fits an experiment to the cluster: fewer samplers, then shared CPUs. Learners and GPUs are never cut."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray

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


def cluster_capacity() -> Capacity:
    """What the cluster has now, or what the runner says that its autoscaler may reach. Ray does not say."""
    now = ray.cluster_resources()
    cpus, gpus = (
        max(now.get(kind, 0), float(os.environ.get(f"ROLLMARK_MAX_{kind}S", 0))) for kind in ("CPU", "GPU")
    )
    if cpus > now.get("CPU", 0):
        return Capacity(cpus, gpus)
    return Capacity(cpus, gpus, max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]))


def needs(config: "AlgorithmConfig") -> Capacity:
    bundles = config.algo_class.default_resource_request(config.to_dict()).required_resources
    return Capacity(bundles.get("CPU", 0), bundles.get("GPU", 0))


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
        if runners == 1 and not hasattr(config, "vtrace"):
            runners = 0  # it would only take turns with the main process, and hold a CPU meanwhile
        most = max(MAX_ENVS_PER_RUNNER, config.num_envs_per_env_runner)
        change(num_env_runners=runners, num_envs_per_env_runner=min(most, sessions // max(1, runners)))
    if excess() > 0:
        # A power of two, so that the shares pack into nodes without a remainder.
        share = 2 ** math.floor(math.log2(min(1, cluster.cpus / (1 + config.num_learners))))
        change(num_cpus_for_main_process=share, num_cpus_per_learner=share)
    return changes

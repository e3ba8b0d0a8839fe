"""Joins the two halves: workloads that need a Ray driver, and the cluster that gives them one."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollmark.clusters.connect import ray_driver

if TYPE_CHECKING:
    from rollmark.envs.spec import EnvSource, Placement
    from rollmark.rollout.policies import Policy
    from rollmark.trajectories.writer import Summary

__all__ = ["ray_driver", "run_rollout"]

PolicySource = str | os.PathLike[str] | Callable[..., Any]


def run_rollout(
    env: "EnvSource",
    *,
    episodes: int = 100,
    policy: PolicySource = "random",
    seed: int = 0,
    placement: "Placement | None" = None,
    out: str | os.PathLike[str] | None = None,
    concurrency: int | None = None,
    actors: int | None = None,
) -> "Summary":
    """Collect episodes into Parquet files, as `rollmark rollout` does. The policy may also be a callable.

    Runs on the cluster that Ray is connected to, or else on a private local one.
    """
    from rollmark.envs.hosts.placement import check_gym_id, check_placement
    from rollmark.envs.spec import load_spec
    from rollmark.rollout.collect import collect
    from rollmark.rollout.output import fresh_folder

    spec, loaded = load_spec(env), _find_policy(policy)
    check_placement(spec, placement)  # these take no time, and starting Ray does
    check_gym_id(spec)
    with ray_driver():
        return collect(
            spec,
            policy=loaded,
            episodes=episodes,
            out=Path(out) if out else fresh_folder(spec),
            seed=seed,
            placement=placement,
            concurrency=concurrency,
            actors=actors,
        )


def _find_policy(policy: PolicySource) -> "Policy":
    from rollmark.rollout.policies import load_policy

    if callable(policy):
        return load_policy(policy)
    if policy != "random" and os.path.isdir(policy):
        from rollmark.learning.checkpoint_policy import CheckpointPolicy

        return CheckpointPolicy(Path(policy))
    return load_policy(os.fspath(policy))

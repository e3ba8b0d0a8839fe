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
    """Collects episodes into Parquet files, as `rollmark rollout` does.

    It uses the cluster that Ray is connected to, or else starts a private local one.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        episodes: How many episodes `out` holds in the end.
        policy: `"random"`, `"constant:JSON"`, `"FILE.py:NAME"`, an RLlib checkpoint's folder, a function from
            observation to action, or a class whose instances are such functions.
        seed: Episode i is reset with `seed + i`.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        out: The folder to write. Give it again to resume. By default a new one in `.rollmark/rollouts`.
        concurrency: Episodes in flight across the cluster. By default it follows how much the env waits.
        actors: Processes that play. By default one for each CPU.

    Returns:
        A summary of the whole folder: `episodes`, `scored`, `steps`, `steps_per_s`, `score_mean`, `ends`,
        `errors` and `out`. An episode that a fault ended has no score and raises nothing, so compare
        `scored` with `episodes`.

    Raises:
        UsageError: If an argument is wrong, the policy raises, or `out` holds a run with other settings.
        InfraError: If the cluster or the disk fails.

    Example:
        >>> summary = rollmark.run_rollout("gym:CartPole-v1", episodes=10, policy=lambda seen: 0)
        >>> summary.scored
        10
    """
    from rollmark.envs.hosts.placement import check_before_ray, check_placement
    from rollmark.envs.spec import load_spec
    from rollmark.rollout.collect import collect
    from rollmark.rollout.output import fresh_folder

    spec, loaded = load_spec(env), _find_policy(policy)
    check_placement(spec, placement)
    check_before_ray(spec)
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

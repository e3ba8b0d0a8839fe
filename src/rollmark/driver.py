"""Joins the two halves: workloads that need a Ray driver, and the cluster that gives them one."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rollmark.clusters.connect import connected, ray_driver
from rollmark.clusters.local.backend import LocalBackend
from rollmark.errors import UsageError
from rollmark.system.supported import require_learn

if TYPE_CHECKING:
    from rollmark.envs.spec import EnvSource, EnvSpec, Placement
    from rollmark.rollout.policies import Policy
    from rollmark.rollout.warm.stream import EpisodeStream
    from rollmark.trajectories.writer import Summary

__all__ = ["RolloutPool", "ray_driver", "run_rollout"]

PolicySource = str | os.PathLike[str] | Callable[..., Any]


def run_rollout(
    env: "EnvSource",
    *,
    episodes: int = 100,
    policy: PolicySource = "random",
    seed: int = 0,
    placement: "Placement | None" = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    episode: int | None = None,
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
        out: The folder to write. By default a new one in `.rollmark/rollouts`.
        resume: Keeps the episodes that `out` holds, and plays the rest. Without it, such a folder is refused.
        episode: Plays only the episode of this number, with the task and the seed that it has in a whole run.
        concurrency: Episodes in flight across the cluster. By default it follows how much the env waits.
        actors: Processes that play. By default one for each CPU.

    Returns:
        A summary of the whole folder: `episodes`, `scored`, `steps`, `steps_per_s`, `score_mean`, `ends`,
        `errors`, `faults` and `out`. An episode that a fault ended has no score and raises nothing, so
        compare `scored` with `episodes`. `faults` counts the attempts that ended in each kind of fault, also
        those whose episode was scored on a retry. `recovered` counts the episodes that were scored only after
        the env had crashed in them.

    Raises:
        UsageError: If an argument is wrong, the policy raises, or `out` holds episodes. With `resume`,
            it may hold those of the same settings, variables and source files.
        InfraError: If the cluster or the disk fails.

    Example:
        >>> summary = rollmark.run_rollout("gym:CartPole-v1", episodes=10, policy=lambda seen: 0)
        >>> summary.scored
        10
    """
    from rollmark.trajectories.manifest import check_unused

    if out:
        check_unused(Path(out), resume=resume)
    elif resume:
        raise UsageError("resume needs out, the folder to go on in")
    if episode is not None and not (isinstance(episode, Integral) and episode >= 0):
        raise UsageError(f"episode must be a whole number, at least 0, not {episode!r}")
    spec, loaded = _find_env(env, placement), find_policy(policy)
    backend = LocalBackend(actors_only=True, meanwhile=partial(import_module, "rollmark.rollout.collect"))
    with ExitStack() as stack:
        connect = cache(lambda: stack.enter_context(connected(backend)))
        if not resume:  # which may find nothing left to play
            connect()
        from rollmark.rollout.collect import collect
        from rollmark.rollout.output import fresh_folder
        from rollmark.trajectories.sample import keep_in_record

        summary = collect(
            spec,
            policy=loaded,
            episodes=episodes if episode is None else 1,
            first_episode=episode or 0,
            out=Path(out) if out else fresh_folder(spec),
            resume=resume,
            seed=seed,
            placement=placement,
            concurrency=concurrency,
            actors=actors,
            connect=connect,
        )
    keep_in_record(summary.out)
    return summary


class RolloutPool:
    """Keeps actors and envs warm, and plays a new policy on them at each call. It writes no files.

    It uses the cluster that Ray is connected to, or else starts a private local one. Use it in a `with`
    block, or call `close`.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        seed: The first episode's seed. Each call goes on with the seeds and tasks after the last call's.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        concurrency: Episodes in flight across the cluster. By default it follows how much the env waits.
        actors: Processes that play. By default one for each CPU.

    Raises:
        UsageError: If an argument is wrong.
        RollmarkError: If the env does not start.
        InfraError: If the cluster fails.

    Example:
        >>> with rollmark.RolloutPool("gym:CartPole-v1") as pool:
        ...     scores = [episode.score for episode in pool.play(lambda seen: 0, episodes=8)]
    """

    def __init__(
        self,
        env: "EnvSource",
        *,
        seed: int = 0,
        placement: "Placement | None" = None,
        concurrency: int | None = None,
        actors: int | None = None,
    ) -> None:
        from rollmark.rollout.actors.pool import check_counts
        from rollmark.rollout.env_player import check_seed
        from rollmark.rollout.warm.pool import WarmPool

        check_seed(seed)
        check_counts(concurrency=concurrency, actors=actors)
        spec = _find_env(env, placement)
        with ExitStack() as cleanup:
            cleanup.enter_context(ray_driver())
            self._pool = WarmPool(spec, int(seed), placement, concurrency, actors)
            cleanup.callback(self._pool.close)
            self._pool.wait_for_actors()
            self._cleanup = cleanup.pop_all()

    def play(
        self,
        policy: PolicySource = "random",
        *,
        episodes: int,
        group_size: int = 1,
        tasks: Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
    ) -> "EpisodeStream":
        """Starts to play, and returns at once. Several calls may be open together.

        Args:
            policy: As for `run_rollout`. It is copied now, so its weights may change while it plays.
            episodes: How many to play in all.
            group_size: So many episodes in a row share a task and a seed. Each has its own policy seed.
            tasks: Arguments for reset, one for each group in turn. By default the spec's.
            seed: Starts from this seed and the first task, and uses up none of the pool's: for evaluation.

        Returns:
            The episodes as they end, for `for` or `async for`. `await` gives them all as a list, and
            `cancel()` stops them. Each has `number`, `group`, `task`, `seed`, `score`, `end`, `error`,
            `attempts`, `faults`, `final_observation` and `steps`, and each step has `observation`, `action`,
            `reward` and `extras`. If a fault ended an episode, its score and its rewards are None. `faults`
            gives the end and the cause of each attempt that failed.

        Raises:
            UsageError: If an argument is wrong. Reading raises it if the policy raises or hangs; the pool
                can then play on.
            InfraError: If the cluster has failed. Reading raises it too.
        """
        return self._pool.play(find_policy(policy), episodes, group_size, tasks, seed)

    def close(self) -> None:
        """Ends the actors, and a private cluster. A call that is still open raises UsageError."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _find_env(env: "EnvSource", placement: "Placement | None") -> "EnvSpec":
    """With the checks that need not wait for Ray to start."""
    from rollmark.envs.hosts.placement import check_before_ray, check_placement, with_counted_split
    from rollmark.envs.spec import load_spec

    check_placement(spec := load_spec(env), placement)
    if not spec.gym_module:  # a user's module may hang, and only actors are timed
        check_before_ray(spec)
    return with_counted_split(spec)


def find_policy(policy: PolicySource) -> "Policy":
    from rollmark.rollout.policies import load_policy

    if callable(policy):
        return load_policy(policy)
    if not isinstance(policy, str | os.PathLike):
        raise UsageError(f"a policy is a function, a class or a name such as 'random', not {policy!r:.60}")
    if policy != "random" and os.path.isdir(policy):
        require_learn(f"playing the checkpoint {policy}")
        from rollmark.learning.checkpoint_policy import CheckpointPolicy

        return CheckpointPolicy(Path(policy))
    return load_policy(os.fspath(policy))

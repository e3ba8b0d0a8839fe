"""Trajectories as a few large values, which cross from actor to driver far more cheaply than many small."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from rollmark.envs.exact_json import dumps
from rollmark.trajectories.trajectory import Trajectory


class EpisodeRow(NamedTuple):
    episode: int
    task: str
    seed: int
    steps: int
    score: float | None
    end: str
    attempts: int
    error: bytes | None  # an env's message may not be valid Unicode
    final_observation: str | None
    reset_s: float | None
    step_s: float | None
    policy_s: float | None


class Batch(NamedTuple):
    """Each text has one line of JSON a step."""

    episodes: list[EpisodeRow]
    observations: str
    actions: str
    env_rewards: str
    rewards: "array[float]"
    started: float


def pack(trajectories: Sequence[Trajectory]) -> Batch:
    def joined(name: str) -> list[Any]:
        return list(chain.from_iterable(getattr(each, name) for each in trajectories))

    return Batch(
        list(map(_row, trajectories)),
        "\n".join(joined("observations")),
        "\n".join(joined("actions")),
        _json_lines(joined("env_rewards")),
        array("d", joined("rewards")),
        min((each.started for each in trajectories), default=0),
    )


def _row(one: Trajectory) -> EpisodeRow:
    error = one.error.encode(errors="replace") if one.error else None
    task, steps, end, last = dumps(one.task).decode(), len(one.actions), str(one.end), one.final_observation
    seconds = one.reset_s, one.step_s, one.policy_s
    return EpisodeRow(one.episode, task, one.seed, steps, one.score, end, one.attempts, error, last, *seconds)


def _json_lines(values: list[Any]) -> str:
    listed = dumps(values).decode()[1:-1]
    if any(mark in listed for mark in '{["'):
        return "\n".join(dumps(value).decode() for value in values)
    return listed.replace(",", "\n")  # plain numbers hold no comma

"""Trajectories as a few large values, which cross from actor to driver far more cheaply than many small."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from rollmark.envs.exact_json import dumps
from rollmark.trajectories.trajectory import Steps, Trajectory

PIECE_BYTES = 4 * 2**20  # steps are copied a piece at a time, so no large episode is ever held twice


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
    """Its episodes' steps are in `pieces` and then in `tail`. An episode may span several of them."""

    episodes: list[EpisodeRow]
    pieces: list[Steps]  # empty unless the batch is large
    tail: Steps


def pack(trajectories: Sequence[Trajectory]) -> Batch:
    pieces: list[Steps] = []
    start = size = 0
    for number, one in enumerate(trajectories):
        if one.pieces or size > PIECE_BYTES:
            pieces += [_joined(trajectories[start:number]), *one.pieces]
            start, size = number, 0
        size += sum(map(len, one.observations))
    return Batch(list(map(_row, trajectories)), pieces, _joined(trajectories[start:]))


def compact(trajectory: Trajectory) -> None:
    """Moves the steps in its lists into one more piece."""
    trajectory.pieces.append(_joined([trajectory]))
    for steps in (trajectory.observations, trajectory.actions, trajectory.env_rewards, trajectory.rewards):
        steps.clear()


def _joined(trajectories: Sequence[Trajectory]) -> Steps:
    def listed(name: str) -> list[Any]:
        return list(chain.from_iterable(getattr(each, name) for each in trajectories))

    return Steps(
        "\n".join(listed("observations")).encode(),
        "\n".join(listed("actions")).encode(),
        _json_lines(listed("env_rewards")).encode(),
        array("d", listed("rewards")),
    )


def _row(one: Trajectory) -> EpisodeRow:
    error = one.error.encode(errors="replace") if one.error else None
    task, end, last = dumps(one.task).decode(), str(one.end), one.final_observation
    steps = len(one.rewards) + (sum(len(piece.rewards) for piece in one.pieces) if one.pieces else 0)
    seconds = one.reset_s, one.step_s, one.policy_s
    return EpisodeRow(one.episode, task, one.seed, steps, one.score, end, one.attempts, error, last, *seconds)


def _json_lines(values: list[Any]) -> str:
    listed = dumps(values).decode()[1:-1]
    if any(mark in listed for mark in '{["'):
        return "\n".join(dumps(value).decode() for value in values)
    return listed.replace(",", "\n")  # plain numbers hold no comma

"""Trajectories as a few large values, which cross from actor to driver far more cheaply than many small."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from rollmark.envs.exact_json import dumps
from rollmark.system.secrets import Redactor, redactor
from rollmark.trajectories.trajectory import Steps, Trajectory

PIECE_BYTES = 4 * 2**20  # steps are copied a piece at a time, so no large episode is ever held twice
PART_BYTES = 8 * 2**20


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
    failed_action: str | None
    score_found: bool


@dataclass
class BatchTotals:
    steps: int = 0
    scored: int = 0
    score_sum: float = 0.0
    score_found: bool = False  # in any episode
    ends: Counter[str] = field(default_factory=Counter)
    errors: dict[str, str] = field(default_factory=dict)  # the first cause of each kind of fault
    unscored: list[int] = field(default_factory=list)

    def count(
        self, episode: int, steps: int, score: float | None, end: str, error: str | None, score_found: bool
    ) -> None:
        self.steps += steps
        self.ends[end] += 1
        if score is None:
            self.errors.setdefault(end, error or end)
            self.unscored.append(episode)
        else:
            self.scored += 1
            self.score_sum += score
            self.score_found |= score_found

    def add(self, later: "BatchTotals") -> None:
        self.steps += later.steps
        self.scored += later.scored
        self.score_sum += later.score_sum
        self.score_found |= later.score_found
        self.ends.update(later.ends)
        self.errors = later.errors | self.errors
        self.unscored += later.unscored


class Batch(NamedTuple):
    """Its episodes' steps are in `pieces` and then in `tail`. An episode may span several of them."""

    episodes: list[EpisodeRow]
    pieces: list[Steps]  # empty unless the batch is large
    tail: Steps

    @property
    def size(self) -> int:
        in_rows = sum(len(row.task) + len(row.final_observation or "") for row in self.episodes)
        return in_rows + sum(steps.size for steps in (*self.pieces, self.tail))

    def masked(self) -> "Batch":
        """As it may be stored. Searching a batch costs far less than searching each of its steps."""
        secrets = redactor()
        if secrets.is_empty:
            return self
        rows = self.episodes
        texts = "".join(f"{row.task}{row.final_observation}{row.failed_action}{row.error!r}" for row in rows)
        if secrets.is_in(texts.encode(errors="replace")):
            rows = [_masked_row(row, secrets) for row in rows]
        *pieces, tail = (_masked_steps(steps, secrets) for steps in (*self.pieces, self.tail))
        return self._replace(episodes=rows, pieces=pieces, tail=tail)

    def totals(self) -> BatchTotals:
        totals = BatchTotals()
        for row in self.episodes:
            error = row.error.decode() if row.error else None
            totals.count(row.episode, row.steps, row.score, row.end, error, row.score_found)
        return totals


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
        b"\n".join(map(str.encode, listed("observations"))),  # one wide character would widen a joined text
        "\n".join(listed("actions")).encode(),
        _json_lines(listed("env_rewards")).encode(),
        array("d", listed("rewards")),
    )


def _row(one: Trajectory) -> EpisodeRow:
    return EpisodeRow(
        one.episode,
        dumps(one.task).decode() if one.task else "{}",
        one.seed,
        len(one.rewards) + sum(len(piece.rewards) for piece in one.pieces),
        one.score,
        str(one.end),
        one.attempts,
        one.error.encode(errors="replace") if one.error else None,
        one.final_observation,
        one.reset_s,
        one.step_s,
        one.policy_s,
        one.failed_action,
        score_found=one.score_found or bool(one.score),
    )


def _masked_row(row: EpisodeRow, secrets: Redactor) -> EpisodeRow:
    def masked(text: str) -> str:
        return secrets.json_lines(text.encode(errors="replace")).decode()

    return row._replace(
        task=masked(row.task),
        error=row.error and secrets.printed(row.error),
        final_observation=row.final_observation and masked(row.final_observation),
        failed_action=row.failed_action and masked(row.failed_action),
    )


def _masked_steps(steps: Steps, secrets: Redactor) -> Steps:
    return steps._replace(
        observations=secrets.json_lines(steps.observations),
        actions=secrets.json_lines(steps.actions),
        env_rewards=secrets.json_lines(steps.env_rewards),
    )


def _json_lines(values: list[Any]) -> str:
    listed = dumps(values).decode()[1:-1]
    if any(mark in listed for mark in '{["'):
        return "\n".join(dumps(value).decode() for value in values)
    return listed.replace(",", "\n")  # plain numbers hold no comma

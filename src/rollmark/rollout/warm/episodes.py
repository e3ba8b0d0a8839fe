"""Episodes as a training loop gets them."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from rollmark.envs.exact_json import loads
from rollmark.envs.spec import Json
from rollmark.trajectories.trajectory import Steps


class Step(NamedTuple):
    observation: Json  # what the policy saw
    action: Json
    reward: float | None  # None throughout an episode that has no score
    extras: dict[str, Any]  # what the policy gave `record_extras` as it chose the action


@dataclass(frozen=True)
class PoolEpisode:
    """One episode of `RolloutPool.play`. Unless a fault ended it, its steps' rewards add up to its score."""

    number: int  # within its call, from 0
    group: int
    task: Json
    seed: int
    score: float | None
    end: str
    error: str | None
    attempts: int
    faults: list[str]  # the end and the cause of each attempt that failed, even if a later one was scored
    _pieces: list[Steps] = field(repr=False, compare=False)
    _extras: dict[int, list[bytes]] = field(repr=False, compare=False)
    _final_observation: str | None = field(repr=False, compare=False)

    @cached_property
    def steps(self) -> list[Step]:
        """Parsed on first use, so that a loop which reads only scores does not pay for them."""
        steps = list(self._parse())
        self._extras.clear()
        return steps

    @property
    def final_observation(self) -> Json | None:
        return loads(self._final_observation) if self._final_observation else None

    def _parse(self) -> Iterator[Step]:
        number = 0
        while self._pieces:
            piece = self._pieces.pop(0)  # or a large episode would be held twice
            texts = piece.observations.split(b"\n"), piece.actions.split(b"\n")
            for reward, observation, action in zip(piece.rewards, *texts, strict=False):
                records = map(pickle.loads, self._extras.get(number, ()))
                extras = {name: value for record in records for name, value in record.items()}
                yield Step(loads(observation), loads(action), None if self.score is None else reward, extras)
                number += 1

"""The record of one episode."""

import time
from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollmark.envs.ends import End
from rollmark.envs.spec import EnvSpec, Json

NO_NUMBER = "the score never came as a number"
STEP_BYTES = 16  # beside its JSON: about what its two rewards take


class Steps(NamedTuple):
    """Consecutive steps in their most compact form. Each text has one line of JSON a step."""

    observations: bytes
    actions: bytes
    env_rewards: bytes
    rewards: "array[float]"

    @property
    def size(self) -> int:
        return len(self.observations) + len(self.actions) + len(self.env_rewards) + 8 * len(self.rewards)


@dataclass(slots=True)
class Trajectory:
    """The four lists have one item a step. JSON is kept as text: each `bytes` from orjson takes 4 KB."""

    episode: int
    task: Json
    seed: int
    attempts: int = 1
    end: End = End.LOST
    score: float | None = None
    error: str | None = None
    observations: list[str] = field(default_factory=list)  # what the policy saw
    actions: list[str] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # add up to the score
    env_rewards: list[Any] = field(default_factory=list)  # as the env sent them
    pieces: list[Steps] = field(default_factory=list)  # of a large episode: the steps before the lists'
    final_observation: str | None = None  # after a fault, the one that `failed_action` was chosen for
    failed_action: str | None = None  # it got no good reply, so it is not among the steps
    score_found: bool = False  # whether `score.from` ever gave a number
    # Seconds of the last attempt. None where its actor could not say.
    reset_s: float | None = None
    step_s: float | None = None
    policy_s: float | None = None
    deciding_since: float | None = None  # by `perf_counter`, while the policy has its turn
    started: float = field(default_factory=time.time)

    def reset_arguments(self) -> Json:
        return {"seed": self.seed, **self.task}


def new_trajectory(spec: EnvSpec, episode: int, first_seed: int, attempts: int = 1) -> Trajectory:
    task = spec.task(episode)
    return Trajectory(episode, task, seed_of(task, first_seed + episode), attempts)


def seed_of(task: Json, otherwise: int) -> int:
    return seed if isinstance(seed := task.get("seed"), int) else otherwise

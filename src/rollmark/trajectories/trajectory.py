"""The record of one episode."""

import time
from dataclasses import dataclass, field
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.spec import EnvSpec, Json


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
    final_observation: str | None = None
    # Seconds of the last attempt. None where its actor could not say.
    reset_s: float | None = None
    step_s: float | None = None
    policy_s: float | None = None
    started: float = field(default_factory=time.time)

    def reset_arguments(self) -> Json:
        return {"seed": self.seed, **self.task}


def new_trajectory(spec: EnvSpec, episode: int, first_seed: int, attempts: int = 1) -> Trajectory:
    task = spec.task(episode)
    seed = task.get("seed")
    return Trajectory(episode, task, seed if isinstance(seed, int) else first_seed + episode, attempts)

"""Any ENV as a Gymnasium Env."""

from typing import Any

import gymnasium
import numpy as np

from rollmark.envs.gym.sub_envs import Seats, Transition
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec


def make_env(
    env: EnvSource,
    *,
    placement: Placement | None = None,
    mask_observations: bool = False,
) -> gymnasium.Env[Any, Any]:
    """A Gymnasium env for a spec file, an OpenEnv folder, a URL or `gym:ID`.

    Its rewards add up to the spec's score. A fault truncates the episode, and `info["end"]` names it.
    With `mask_observations`, the action mask is part of the observation, as RLlib wants it.
    """
    return SessionEnv(Seats(load_spec(env), 1, placement, mask_observations=mask_observations))


class SessionEnv(gymnasium.Env[Any, Any]):
    def __init__(self, seats: Seats) -> None:
        self._seats = seats
        self.observation_space, self.action_space = seats.observation_space, seats.action_space

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Any, Json]:
        """`options` are further arguments to the env's reset."""
        super().reset(seed=seed)
        [(observation, *_, info)] = self._seats.reset([seed], options)
        return observation, info

    def step(self, action: Any) -> Transition:
        if not self._seats.seats[0].playing:
            raise gymnasium.error.ResetNeeded("no episode is in progress: call reset()")
        return self._seats.step([action])[0]

    def action_masks(self) -> np.ndarray:
        return self._seats.masks()[0]

    def close(self) -> None:
        self._seats.close()

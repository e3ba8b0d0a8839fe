"""Any ENV as a Gymnasium Env."""

from typing import Any

import gymnasium
import numpy as np

from rollmark.envs.gym.sub_envs import SubEnvs, Transition
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec


def make_env(
    env: EnvSource,
    *,
    placement: Placement | None = None,
    mask_observations: bool = False,
) -> gymnasium.Env[Any, Any]:
    """Makes a Gymnasium env of one OpenEnv session. It needs no Ray.

    An episode's rewards add up to the spec's score. A fault truncates the episode and raises nothing:
    `info["end"]` names it, and `info["error"]` has the cause.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        mask_observations: Makes the action mask a part of the observation, as RLlib wants it.

    Returns:
        The env, with spaces worked out from its schema and a few random steps. Close it to end its server.

    Raises:
        UsageError: If the spec is wrong, or no Gymnasium space fits the env.

    Example:
        >>> with rollmark.make_env("gym:CartPole-v1") as env:
        ...     observation, info = env.reset(seed=0)
        ...     observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    """
    return SessionEnv(SubEnvs(load_spec(env), 1, placement, mask_observations=mask_observations))


class SessionEnv(gymnasium.Env[Any, Any]):
    def __init__(self, sub_envs: SubEnvs) -> None:
        self._sub_envs = sub_envs
        self.observation_space, self.action_space = sub_envs.observation_space, sub_envs.action_space

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Any, Json]:
        """`options` are further arguments to the env's reset."""
        super().reset(seed=seed)
        [(observation, *_, info)] = self._sub_envs.reset([seed], options)
        return observation, info

    def step(self, action: Any) -> Transition:
        if not self._sub_envs.envs[0].playing:
            raise gymnasium.error.ResetNeeded("no episode is in progress: call reset()")
        return self._sub_envs.step([action])[0]

    def action_masks(self) -> np.ndarray:
        return self._sub_envs.masks()[0]

    def close(self) -> None:
        self._sub_envs.close()

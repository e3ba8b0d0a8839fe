"""Any ENV as a Gymnasium Env."""

from typing import Any

import gymnasium
import numpy as np

from rollmark.envs.gym.sub_envs import SubEnvs, Transition
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec
from rollmark.errors import UsageError


def make_env(
    env: EnvSource,
    *,
    placement: Placement | None = None,
    mask_observations: bool = False,
) -> gymnasium.Env[Any, Any]:
    """Makes a Gymnasium env of one OpenEnv session. It needs no Ray.

    An episode's rewards add up to the spec's score. A fault truncates the episode, with a reward lower than
    playing on would give and a note on stderr. `info["end"]` names it, and `info["error"]` has the cause.
    `info["raw_observation"]` is the observation as the env sent it, with the text that the spaces leave out.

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
    """One session. As a vector env's member it can be looked at, and only the vector env steps it."""

    def __init__(self, sub_envs: SubEnvs, number: int = 0) -> None:
        self._sub_envs, self._number = sub_envs, number
        self._own = sub_envs.envs[number]
        self.observation_space, self.action_space = sub_envs.observation_space, sub_envs.action_space
        self.metadata, self.render_mode = dict(sub_envs.codec.metadata), sub_envs.codec.render_mode

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Any, Json]:
        """`options` are further arguments to the env's reset."""
        self.seed_generator(seed)
        observation, *_, info = self._sub_envs.reset({self._number: seed}, options)[self._number]
        return observation, info

    def seed_generator(self, seed: int | None) -> None:
        super().reset(seed=seed)

    def step(self, action: Any) -> Transition:
        if len(self._sub_envs.envs) > 1:
            raise UsageError("the sessions of a vector env step together: call its own step()")
        if not self._own.playing:
            raise gymnasium.error.ResetNeeded("no episode is in progress: call reset()")
        return self._sub_envs.step([action])[0]

    def action_masks(self) -> np.ndarray:
        return self._sub_envs.masks()[self._number]

    def render(self) -> Any:
        """The latest frame of a `gym:` env whose kwargs set `render_mode` to `rgb_array` or `ansi`."""
        return self._own.frame

    def close(self) -> None:
        self._sub_envs.close()

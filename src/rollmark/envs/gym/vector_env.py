"""Any ENV as a Gymnasium VectorEnv whose sessions step at the same time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rollmark.envs.gym.sub_envs import SubEnvs, Transition
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec

Batch = tuple[Any, np.ndarray, np.ndarray, np.ndarray, Json]


def make_vector_env(
    env: EnvSource,
    num_envs: int,
    *,
    placement: Placement | None = None,
    mask_observations: bool = False,
) -> VectorEnv[Any, Any, Any]:
    """Makes a Gymnasium vector env whose sessions step at the same time. It needs no Ray.

    A session whose episode has ended resets on the next step. A fault truncates that session's episode alone.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        num_envs: How many sessions.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        mask_observations: Makes the action mask a part of the observation, as RLlib wants it.

    Returns:
        The vector env. Close it to end its servers.

    Raises:
        UsageError: If the spec is wrong, no Gymnasium space fits the env, or a URL has too few free sessions.

    Example:
        >>> envs = rollmark.make_vector_env("gym:CartPole-v1", num_envs=8)
        >>> observations, infos = envs.reset(seed=0)
        >>> observations.shape
        (8, 4)
        >>> envs.close()
    """
    return SessionVectorEnv(SubEnvs(load_spec(env), num_envs, placement, mask_observations=mask_observations))


class SessionVectorEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, sub_envs: SubEnvs) -> None:
        self._sub_envs = sub_envs
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}
        self.num_envs = len(sub_envs.envs)
        self.single_observation_space = sub_envs.observation_space
        self.single_action_space = sub_envs.action_space
        self.observation_space = batch_space(sub_envs.observation_space, self.num_envs)
        self.action_space = batch_space(sub_envs.action_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Json | None = None
    ) -> tuple[Any, Json]:
        if seed is None:
            seed = [None] * self.num_envs
        elif not isinstance(seed, Sequence):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        observations, *_, infos = self._batch(self._sub_envs.reset(seed, options))
        return observations, infos

    def step(self, actions: Any) -> Batch:
        if isinstance(self.single_action_space, spaces.Discrete):
            return self._batch(self._sub_envs.step(np.asarray(actions).tolist()))
        return self._batch(self._sub_envs.step(list(iterate(self.action_space, actions))))

    def action_masks(self) -> np.ndarray:
        return self._sub_envs.masks()

    def close_extras(self, **kwargs: Any) -> None:
        self._sub_envs.close()

    def __del__(self) -> None:
        """Gymnasium's would close, and wait for threads that may be gone. SubEnvs has its own finaliser."""

    def _batch(self, transitions: list[Transition]) -> Batch:
        observations, rewards, terminations, truncations, own_infos = zip(*transitions, strict=True)
        infos: Json = {}
        for number, info in enumerate(own_infos):
            if info:
                infos = self._add_info(infos, info, number)
        space = self.single_observation_space
        if isinstance(space, spaces.Box):
            batch: Any = np.array(observations)
        else:
            batch = concatenate(space, observations, create_empty_array(space, self.num_envs))
        return batch, np.array(rewards), np.array(terminations), np.array(truncations), infos

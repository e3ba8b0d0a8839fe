"""An embedded `gym:` env, for the Gymnasium adapters: its replies are built, and never written as JSON.

They equal what the app's own would be once parsed, except that a frame stays an array. A value whose form
in JSON is not obvious takes the usual way.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rollmark.envs.episode import is_plain_sum
from rollmark.envs.hosts.gym_app import extras
from rollmark.envs.hosts.gym_app.app import GymEnvironment
from rollmark.envs.hosts.gym_app.values import is_listed
from rollmark.envs.masks import FLAGS_FIELD
from rollmark.envs.session import MAX_REPLY_BYTES, EmbeddedReply
from rollmark.envs.spec import EnvSpec, Json

_LARGE = MAX_REPLY_BYTES // 16  # an array that is left to the usual way, which knows the limit


class _NotObvious(Exception):
    pass


def direct_factory(spec: EnvSpec, training: bool) -> Callable[[], GymEnvironment]:
    # Then only the codec reads the observation, and it would make an array of a list again.
    keeps_arrays = training and is_plain_sum(spec)
    return partial(_Environment, str(spec.gym), spec.kwargs, spec.mask, keeps_arrays)


class _Environment(GymEnvironment):
    def __init__(self, name: str, kwargs: Json, mask: str | None, keeps_arrays: bool) -> None:
        super().__init__(name, kwargs, mask)
        space = self._env.observation_space
        self._kept_dtype = space.dtype if keeps_arrays and isinstance(space, Box) else None

    def _observe(
        self, observation: Any, reward: float | None, terminated: bool, truncated: bool, info: Json
    ) -> Any:
        try:
            is_kept = type(observation) is np.ndarray and observation.dtype is self._kept_dtype
            received = (
                observation.copy() if is_kept and observation.nbytes < _LARGE else _as_received(observation)
            )
        except _NotObvious:
            return super()._observe(observation, reward, terminated, truncated, info)
        metadata = extras.hand_over(self._env, info, truncated) if self._sends_extras else {}
        fields = {
            "metadata": metadata,
            "observation": received,
            "truncated": bool(truncated and not terminated),
        }
        if self._masks.found:
            fields[FLAGS_FIELD] = self._masks.read(observation, info)
        reply = EmbeddedReply(observation=fields, reward=reward, done=bool(terminated or truncated))
        if metadata:
            reply["metadata"] = metadata
        return reply


def _as_received(value: Any) -> Any:
    """A copy, since the env may write into its own again."""
    kind = type(value)
    if kind is np.ndarray:
        if value.dtype.char in "fdB?bhilqHILQe" and value.nbytes < _LARGE:
            return value.tolist() if is_listed(value) else value.copy()
    elif kind in (int, float, bool):
        return value
    elif kind is tuple or kind is list:
        return [_as_received(item) for item in value]
    elif kind is dict and all(type(key) is str and key.isascii() for key in value):
        return {key: _as_received(item) for key, item in value.items()}
    elif isinstance(value, np.integer | np.bool_):
        return value.item()
    raise _NotObvious

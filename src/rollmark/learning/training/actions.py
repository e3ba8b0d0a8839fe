"""An env's action space in the plain form that RLlib takes, and the way between the two.

RLlib passes over a space's `start` and the bounds of a half-open Box, and knows only flat float32 Boxes.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorActionWrapper, VectorEnv
from gymnasium.vector.utils import batch_space

from rollmark.errors import UsageError

MAX_CHOICES = 4096  # of one integer
NO_BOUND = 1e30  # envs write the largest float for infinity, and RLlib would stretch actions to it


def learner_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: learner_space(inner) for key, inner in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(learner_space, space))
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    low, high = (np.ravel(bound).astype(np.float64) for bound in _bounds(space))
    if _is_continuous(space):
        low, high = np.where(low > -NO_BOUND, low, -np.inf), np.where(high < NO_BOUND, high, np.inf)
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    if isinstance(space, spaces.Box) and (high - low).max() >= MAX_CHOICES:
        raise UsageError(f"a learner cannot act in {space}: an integer may have {MAX_CHOICES:,} values")
    return spaces.MultiDiscrete((high - low + 1).astype(np.int64))


def to_env(space: spaces.Space[Any], action: Any) -> Any:
    """A learner's action, or a batch of them, as a value of the env's `space`."""
    if isinstance(space, spaces.Dict):
        return {key: to_env(inner, action[key]) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(to_env(inner, part) for inner, part in zip(space, action, strict=True))
    if isinstance(space, spaces.Discrete):
        return action + space.start
    low, high = _bounds(space)
    action = np.reshape(action, (*np.shape(action)[:-1], *low.shape))
    action = action.astype(space.dtype).clip(low, high) if _is_continuous(space) else action + low
    return np.asarray(action, space.dtype)


def to_learner(space: spaces.Space[Any], action: Any) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise UsageError(f"offline learning cannot take actions in {space}")
    if isinstance(space, spaces.Discrete):
        return action - space.start
    if _is_continuous(space):
        return np.ravel(action).astype(np.float32)
    return np.ravel(action).astype(np.int64) - np.ravel(_bounds(space)[0])


class LearnerActions(VectorActionWrapper):
    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.single_action_space = learner_space(env.single_action_space)
        self.action_space = batch_space(self.single_action_space, env.num_envs)

    def actions(self, actions: Any) -> Any:
        return to_env(self.env.single_action_space, actions)


def _is_continuous(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"


def _bounds(space: spaces.Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    raise UsageError(f"a learner cannot act in {space}; list the actions in the spec's `actions`")

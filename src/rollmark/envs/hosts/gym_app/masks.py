"""Reads a Gymnasium env's action mask, from wherever that env keeps it."""

from typing import Any

import gymnasium
import numpy as np

from rollmark.envs.masks import MASK_FIELDS, NO_MASK, is_flags
from rollmark.envs.paths import ABSENT, names_in, value_at
from rollmark.envs.spec import Json

_METHOD = "action_masks"  # the convention of Stable-Baselines3


class MaskReader:
    """Looks in `info`, then in a Dict observation, then for the env's method."""

    def __init__(self, env: gymnasium.Env[Any, Any], named: str | None) -> None:
        self._env, self._is_named = env, bool(named)
        self._fields = [named.removeprefix("info.")] if named else [*MASK_FIELDS, _METHOD]
        if named == NO_MASK:
            self._fields = []
        self._method = env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None
        self.found: str | None = None

    def find(self, observation: Any, info: Json) -> None:
        """At an episode's start. Steps are spared the search."""
        if not (info or self._method or isinstance(observation, dict)):
            return
        present = (field for field in self._fields if self._value(field, observation, info) is not ABSENT)
        self.found = self.found or next(present, None)

    def read(self, observation: Any, info: Json) -> list[int] | None:
        """A flag for each action. None where there is no mask that fits a Discrete action space."""
        space, field = self._env.action_space, str(self.found)
        value = self._value(field, observation, info)
        if not isinstance(space, gymnasium.spaces.Discrete) or value is ABSENT or value is None:
            return None
        array = np.array(list(value) if isinstance(value, set | frozenset) else value, object)
        items = [item.item() if isinstance(item, np.generic) else item for item in array.flat]
        count, first = int(space.n), int(space.start)
        if all(isinstance(item, int | float) for item in items):
            if len(items) == count and is_flags(field, items, count):
                return [int(bool(flag)) for flag in items]
            if array.ndim == 1 and not ("mask" in field.lower() and set(items) <= {0, 1}):
                legal = set(items)
                return [int(action in legal) for action in range(first, first + count)]
        if self._is_named and items:
            raise ValueError(
                f"the mask {field} is neither {count} flags nor a list of actions: {value!r:.60}"
            )
        return None

    def _value(self, field: str, observation: Any, info: Json) -> Any:
        for holder in (info, observation):
            if (value := value_at(holder, names_in(field))) is not ABSENT:
                return value
        return self._method() if field == _METHOD and callable(self._method) else ABSENT

"""A Gymnasium action space for an env's actions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollmark.envs.actions import Actions
from rollmark.envs.json_schema import bounds, choices
from rollmark.envs.spec import Json
from rollmark.errors import UsageError


class OneOf:
    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self.space: spaces.Space[Any] = spaces.Discrete(len(values))

    def to_json(self, index: Any) -> Any:
        if not 0 <= index < len(self.values):
            raise ValueError(f"the action {index} is not in {self.space}")
        return self.values[int(index)]

    def from_json(self, value: Any) -> int:
        return self.values.index(value)


class Numbers:
    """One number, or a list of fixed length."""

    def __init__(self, items: Sequence[Json], *, is_list: bool) -> None:
        self._low, self._high = np.array([bounds(item) for item in items], np.float64).T
        self._is_list = is_list
        self.space = spaces.Box(self._low.astype(np.float32), self._high.astype(np.float32))

    def to_json(self, value: Any) -> Any:
        numbers = np.clip(np.asarray(value, np.float64).reshape(-1), self._low, self._high).tolist()
        return numbers if self._is_list else numbers[0]

    def from_json(self, value: Any) -> Any:
        return np.array(value, np.float32).reshape(-1)


class Fields:
    """An object: MultiDiscrete if every field is a choice, the field's space if alone, else a Dict."""

    def __init__(self, codes: dict[str, OneOf | Numbers]) -> None:
        self._codes = codes
        sizes = [len(code.values) for code in codes.values() if isinstance(code, OneOf)]
        self.space: spaces.Space[Any]
        if len(codes) == 1:
            self.space = next(iter(codes.values())).space
        elif len(sizes) == len(codes):
            self.space = spaces.MultiDiscrete(sizes)
        else:
            self.space = spaces.Dict({name: code.space for name, code in codes.items()})

    def to_json(self, value: Any) -> Json:
        if len(self._codes) == 1:
            value = dict.fromkeys(self._codes, value)
        elif isinstance(self.space, spaces.MultiDiscrete):
            value = dict(zip(self._codes, value, strict=True))
        return {name: code.to_json(value[name]) for name, code in self._codes.items()}

    def from_json(self, action: Json) -> Any:
        values = {name: code.from_json(action.get(name)) for name, code in self._codes.items()}
        if len(values) == 1:
            return next(iter(values.values()))
        return np.array(list(values.values())) if isinstance(self.space, spaces.MultiDiscrete) else values


def action_code(name: str, actions: Actions, observations: Sequence[Json]) -> OneOf | Fields:
    """`observations` were played, and their masks may tell what the schema does not."""
    if actions.listed:
        return OneOf(actions.listed)
    allowed = (value for observation in observations for value in actions.allowed_values(observation))
    legal: list[Any] = [actions.complete(value).get(actions.main_field) for value in allowed]
    if legal and len(actions.fields) == 1 and all(isinstance(value, int) for value in legal):
        return OneOf([{actions.main_field: value} for value in range(min(0, *legal), max(legal) + 1)])
    codes = {field: code for field, schema in actions.fields.items() if (code := _field_code(schema))}
    unknown = [field for field in actions.fields if field not in codes]
    if unknown or not codes:
        what = f"which values {' and '.join(unknown)} can take" if unknown else "its actions"
        raise UsageError(
            f"{name}: a learner needs to know {what}, and /schema does not say. {actions.how_to_list()}"
        )
    return Fields(codes)


def _field_code(schema: Json) -> OneOf | Numbers | None:
    if values := choices(schema):
        return OneOf([None, *values] if schema.get("nullable") else values)
    if schema.get("type") == "number":
        return Numbers([schema], is_list=False)
    length = schema.get("minItems", 0) if schema.get("minItems") == schema.get("maxItems", math.inf) else 0
    items = schema.get("prefixItems") or [schema.get("items", {})] * length
    if items and all(item.get("type") == "number" for item in items):
        return Numbers(items, is_list=True)
    return None

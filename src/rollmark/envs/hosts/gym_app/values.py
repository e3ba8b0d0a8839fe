"""Values of Gymnasium spaces as JSON, and back. Images travel as their bytes."""

import base64
import math
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rollmark.envs.spec import Json
from rollmark.errors import UsageError

MAX_LISTED_VALUES = 512


def make_gym(name: str, kwargs: Json) -> gymnasium.Env[Any, Any]:
    if ":" in name and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for the user's own module
    elif name not in gymnasium.registry:
        with suppress(ImportError):
            import_module("ale_py")  # registers the Atari games
    try:
        return gymnasium.make(name, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UsageError(f"gym:{name}: {error}") from None


def is_listed(array: np.ndarray) -> bool:
    """Whether it travels as a list, and not as its bytes."""
    return array.size <= MAX_LISTED_VALUES and not (array.ndim > 1 and array.dtype == np.uint8)


def to_json(value: Any) -> Any:
    if type(value) is int:
        return value
    if isinstance(value, np.ndarray):
        if is_listed(value):
            return value.tolist()
        data = base64.b64encode(value.tobytes()).decode()
        return {"dtype": value.dtype.str, "shape": list(value.shape), "base64": data}
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_json(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_json(space: spaces.Space[Any], value: Any) -> Any:
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        if isinstance(value, dict):
            data = bytearray(base64.b64decode(value["base64"]))
            value = np.frombuffer(data, value["dtype"]).reshape(value["shape"])
        return np.asarray(value, space.dtype)
    if isinstance(space, spaces.Dict):
        return {key: from_json(inner, value[key]) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(from_json(inner, item) for inner, item in zip(space, value, strict=True))
    if isinstance(space, spaces.Sequence) and not space.stack:
        return tuple(from_json(space.feature_space, item) for item in value)
    if isinstance(space, spaces.OneOf):
        return np.int64(value[0]), from_json(space.spaces[value[0]], value[1])
    return value


def with_arrays(sent: Any, value: Any) -> Any:
    """What was sent, with each array that travelled as bytes taken from `value`, its `from_json`."""
    if isinstance(value, np.ndarray):
        return value if isinstance(sent, (dict, np.ndarray)) else sent
    if isinstance(value, dict):
        return {key: with_arrays(item, value.get(key)) for key, item in sent.items()}
    if isinstance(value, tuple):
        return [with_arrays(*pair) for pair in zip(sent, value, strict=False)]
    return to_json(sent) if isinstance(sent, np.ndarray) else sent


def schema_of(space: spaces.Space[Any]) -> Json:
    """A JSON Schema for an action, which random and language-model policies read."""
    if isinstance(space, spaces.Discrete):
        return _range_schema("integer", space.start, int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.Box):
        return _range_schema("number" if space.low.dtype.kind == "f" else "integer", space.low, space.high)
    if isinstance(space, spaces.MultiDiscrete):
        return _range_schema("integer", space.start, space.start + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return _range_schema("integer", np.zeros(space.shape, int), np.ones(space.shape, int))
    if isinstance(space, spaces.Tuple):
        return {"type": "array", "prefixItems": [schema_of(inner) for inner in space]}
    if isinstance(space, spaces.Dict):
        properties = {key: schema_of(inner) for key, inner in space.items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "string"} if isinstance(space, spaces.Text) else {}


def _range_schema(kind: str, low: Any, high: Any) -> Json:
    if np.ndim(low):
        return {
            "type": "array",
            "prefixItems": [_range_schema(kind, *ends) for ends in zip(low, high, strict=True)],
        }
    ends = {"minimum": to_json(low), "maximum": to_json(high)}
    return {"type": kind, **{name: end for name, end in ends.items() if math.isfinite(end)}}

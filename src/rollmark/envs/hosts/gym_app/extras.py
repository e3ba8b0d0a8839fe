"""What a Gymnasium env returns and OpenEnv has no place for. The `gym:` app sends it only on request.

It is pickled, so that arrays and objects in `info` keep their types. Both ends are processes of ours.
"""

import base64
import copy
import pickle
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium

from rollmark.envs.spec import Json

KEY = "rollmark_extras"  # the reset argument that asks for them, and their key in the metadata
_CANNOT_CHANGE = frozenset({int, float, bool, str, type(None)})


class Extras(NamedTuple):
    info: Json
    truncated: bool  # which may come together with `terminated`
    frame: Any


NONE = Extras({}, False, None)


def pack(env: gymnasium.Env[Any, Any], info: Json, truncated: bool) -> Json:
    """The metadata that carries them."""
    metadata = hand_over(env, info, truncated)
    return metadata and {KEY: base64.b64encode(pickle.dumps(metadata[KEY])).decode()}


def hand_over(env: gymnasium.Env[Any, Any], info: Json, truncated: bool) -> Json:
    """The same, for a reply that stays in this process."""
    frame = env.render() if env.render_mode in ("rgb_array", "ansi") else None
    if not (info or truncated) and frame is None:
        return {}
    values, pickled = {}, []
    for key, value in info.items():
        if type(value) in _CANNOT_CHANGE:
            values[key] = value
            continue
        with suppress(pickle.PicklingError, TypeError, AttributeError):  # a lock or a handle stays behind
            values[key] = pickle.dumps(value)
            pickled.append(key)
    return {KEY: (values, pickled, bool(truncated), frame if frame is None else copy.deepcopy(frame))}


def take(observation: Json) -> Extras:
    """Removes them from an observation of the `gym:` app. Never call it on any other env's."""
    if (packed := observation.get("metadata", {}).pop(KEY, None)) is None:
        return NONE
    info, pickled, truncated, frame = (
        packed if type(packed) is tuple else pickle.loads(base64.b64decode(packed))
    )
    for key in pickled:
        info[key] = pickle.loads(info[key])
    return Extras(info, truncated, frame)

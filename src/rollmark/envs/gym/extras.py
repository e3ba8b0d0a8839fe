"""What a Gymnasium env returns and OpenEnv has no place for. The `gym:` app sends it only on request.

It is pickled, so that arrays and objects in `info` keep their types. Both ends are processes of ours.
"""

import base64
import pickle
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium

from rollmark.envs.spec import Json

KEY = "rollmark_extras"  # the reset argument that asks for them, and their key in the metadata


class Extras(NamedTuple):
    info: Json
    truncated: bool  # which may come together with `terminated`
    frame: Any


NONE = Extras({}, False, None)


def pack(env: gymnasium.Env[Any, Any], info: Json, truncated: bool) -> Json:
    frame = env.render() if env.render_mode in ("rgb_array", "ansi") else None
    if not (info or truncated) and frame is None:
        return {}
    entries = {}
    for key, value in info.items():
        with suppress(pickle.PicklingError, TypeError, AttributeError):  # a lock or a handle stays behind
            entries[key] = pickle.dumps(value)
    return {KEY: base64.b64encode(pickle.dumps((entries, bool(truncated), frame))).decode()}


def take(observation: Json) -> Extras:
    """Removes them from an observation of the `gym:` app. Never call it on any other env's."""
    if (packed := observation.get("metadata", {}).pop(KEY, None)) is None:
        return NONE
    entries, truncated, frame = pickle.loads(base64.b64decode(packed))
    return Extras({key: pickle.loads(value) for key, value in entries.items()}, truncated, frame)

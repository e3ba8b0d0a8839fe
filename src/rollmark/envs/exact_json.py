"""JSON that changes no value.

orjson writes NaN and the infinities as null, and reads an integer beyond 64 bits as a float. Here the former
are `NaN`, `Infinity` and `-Infinity`, as in Python's `json`, which OpenEnv's server reads requests with.
"""

import json
from typing import Any

import orjson
from pydantic_core import from_json, to_json, to_jsonable_python

__all__ = ["dumps", "dumps_any", "loads"]

loads = from_json  # raises ValueError
dumps = to_json  # for values in JSON's own types


def dumps_any(value: object) -> bytes:
    """For what users make, which may hold NumPy values and models. Raises TypeError or ValueError."""
    try:
        data = orjson.dumps(value, _unwrap, orjson.OPT_NON_STR_KEYS)
        if data.find(b"null") < 0:  # `in` is slower on bytes
            return data
    except TypeError:
        pass  # perhaps only a large integer
    try:
        return _encode_exactly(value).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unwrap(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else to_jsonable_python(value)


_encode_exactly = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_unwrap).encode

"""JSON that changes no value.

Integers keep every digit. Numbers that are not finite are `NaN`, `Infinity` and `-Infinity`, as in Python's
`json`, which OpenEnv's server reads requests with.
"""

import json
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

__all__ = ["dumps", "dumps_any", "loads"]

loads = from_json  # raises ValueError
dumps = to_json  # for values in JSON's own types


def dumps_any(value: object) -> bytes:
    """For what users make, which may hold NumPy values and models. Raises TypeError or ValueError."""
    try:
        return _encode(value).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _unwrap(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else to_jsonable_python(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_unwrap).encode

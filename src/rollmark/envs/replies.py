"""How an env's observations and exceptions are written, embedded and on the servers that we start.

It is OpenEnv's own way, with two losses fixed: its server sends NaN and the infinities as null, and says of
an exception neither its type nor its place. This also runs on an env's own interpreter, so it imports nothing
of Rollmark's.
"""

from __future__ import annotations

import math
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

_writer = TypeAdapter(dict[str, Any], config=ConfigDict(ser_json_inf_nan="constants")).serializer
_PLUMBING = ("/openenv/core/", "/pydantic/", f"{Path(__file__).parent}/", "/concurrent/futures/")

write_observation = _writer.to_json


def write_rest(parts: dict[str, Any]) -> bytes:
    """All that `serialize_observation` returns but the observation. Only this part may still hold models."""
    rest = parts.copy()
    del rest["observation"]
    written = _writer.to_json(rest)
    if b"null" in written:  # a model writes its own NaN as null
        written = _writer.to_json(_with_nans(_writer.to_python(rest, mode="json"), _writer.to_python(rest)))
    return written


def _with_nans(written: Any, original: Any) -> Any:
    if isinstance(written, dict) and isinstance(original, dict):
        return {key: _with_nans(item, original.get(key)) for key, item in written.items()}
    if isinstance(written, list) and isinstance(original, (list, tuple)) and len(written) == len(original):
        return list(map(_with_nans, written, original))
    is_lost = written is None and isinstance(original, float) and not math.isfinite(original)
    return original if is_lost else written


def describe_exception(error: BaseException, folder: str) -> str:
    """Such as `KeyError: 'door' (server/app.py:12)`."""
    if isinstance(error, ValidationError):
        what = f"the env built an invalid value: {describe_fields(error.errors())}"
    else:
        what = f"{type(error).__name__}: {error}"
    return what + place_in_env(traceback.extract_tb(error.__traceback__), folder)


def describe_fields(errors: Sequence[Any]) -> str:
    """Pydantic's complaints, on one line."""
    return "; ".join(f"{'.'.join(map(str, error.get('loc', ())))}: {error.get('msg')}" for error in errors)


def place_in_env(stack: Sequence[traceback.FrameSummary], folder: str) -> str:
    """The end of a message: the last line that the stack passes in the env's folder, or else in a library."""
    frames = [frame for frame in stack if not any(part in frame.filename for part in _PLUMBING)]
    for frame in reversed(frames):
        if folder and Path(frame.filename).is_relative_to(folder) and "site-packages" not in frame.filename:
            return f" ({os.path.relpath(frame.filename, folder)}:{frame.lineno})"
    return f" ({frames[-1].filename.rpartition('site-packages/')[2]}:{frames[-1].lineno})" if frames else ""


def patch_server(folder: str) -> None:
    """Makes this process's OpenEnv write as above. Raises ImportError on a release without `/ws`."""
    from openenv.core.env_server.types import WSErrorResponse, WSObservationResponse

    stock_error_json = WSErrorResponse.model_dump_json

    def observation_json(response: Any, **_: Any) -> str:
        observation, rest = write_observation(response.data["observation"]), write_rest(response.data)
        return (b'{"type":"observation","data":{"observation":%b,%b}' % (observation, rest[1:])).decode()

    def error_json(response: Any, **options: Any) -> str:
        """The server writes this while it handles the exception."""
        code, error = response.data.get("code"), sys.exc_info()[1]
        if code == "FACTORY_ERROR" and error and error.__cause__:
            response.data["message"] = describe_exception(error.__cause__, folder)
        elif error and code in ("EXECUTION_ERROR", "VALIDATION_ERROR") and not _is_refusal(error):
            response.data = {"code": "EXECUTION_ERROR", "message": describe_exception(error, folder)}
        return stock_error_json(response, **options)

    WSObservationResponse.model_dump_json = observation_json
    WSErrorResponse.model_dump_json = error_json


def _is_refusal(error: BaseException) -> bool:
    """Whether it is about the request, and not about a value that the env built."""
    functions = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    return isinstance(error, ValidationError) and (
        "deserialize_action" in functions or error.title in ("WSStepMessage", "WSResetMessage")
    )

"""OpenEnv's reply has no place for an error, so an env that fails without raising says so in a field."""

from collections.abc import Mapping
from typing import Any

_ERROR_FIELDS = ("error", "errors", "error_message", "error_msg", "last_error", "exception")
_FAILED = ("error", "failed", "failure")
_MAX_QUOTED = 1000


def reported_error(reply: Mapping[str, Any]) -> str | None:
    """The error in a reply's observation, metadata or info, in the env's own words."""
    observation = reply["observation"]
    nested = (observation.get(name) for name in ("metadata", "info", "observation"))
    for fields in (observation, reply.get("metadata"), *nested):
        if not isinstance(fields, dict):
            continue
        for name in _ERROR_FIELDS:
            if (error := fields.get(name)) and isinstance(error, str | list | dict):  # a number is a distance
                return str(error)[:_MAX_QUOTED]
        if fields.get("error") is True or str(fields.get("status")).lower() in _FAILED:
            return str(fields.get("message") or fields)[:_MAX_QUOTED]
    return None

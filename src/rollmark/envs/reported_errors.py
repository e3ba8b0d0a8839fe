"""OpenEnv's reply has no place for an error, so an env that fails without raising says so in a field."""

import re
from collections.abc import Mapping
from typing import Any

_ERROR_FIELDS = ("error", "errors", "error_message", "error_msg", "last_error", "exception")
_FAILED = ("error", "failed", "failure")
_ERROR_TEXT = re.compile(r"\[error\]|error:", re.IGNORECASE)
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


def failed_reset(reply: Mapping[str, Any]) -> str | None:
    """An error in the metadata, which no agent is shown. One in the observation may be the task itself."""
    for fields in (reply.get("metadata"), reply["observation"].get("metadata")):
        if isinstance(fields, dict) and isinstance(error := fields.get("error"), str) and error:
            return error[:_MAX_QUOTED]
    return None


def failed_step(reply: Mapping[str, Any]) -> str | None:
    """Also the ways in which an action is said to have failed. That is normal, unless every one does."""
    if error := reported_error(reply):
        return error
    observation = reply["observation"]
    for fields in (observation, observation.get("result")):
        if not isinstance(fields, dict):
            continue
        has_failed = fields.get("exit_code") or fields.get("success") is False
        if has_failed and (said := fields.get("stderr") or fields.get("exception")):
            return str(said)[-_MAX_QUOTED:]
        # Without such a word, a lack of success may be only a goal that is not reached yet.
        if has_failed and re.search(r"(?i)\bfail", message := str(fields.get("message"))):
            return message[:_MAX_QUOTED]
        for name, text in fields.items():
            if isinstance(text, str) and text and (name.endswith("_error") or _ERROR_TEXT.match(text)):
                return text[:_MAX_QUOTED]
    return None

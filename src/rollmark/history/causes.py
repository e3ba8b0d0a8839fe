"""Why a script failed, in its own words. An exit code explains nothing."""

import re
from collections.abc import Mapping
from typing import Any

from rollmark.files.logs import printable, shortened

MAX_CAUSE_LENGTH = 1000
_LAST_LINES = 10
_ERROR_LINE = re.compile(r"error: (.+)|([\w.]*(?:Error|Exception): .+)")


def with_cause(reason: str | None, result: Mapping[str, Any] | None, log: str) -> str | None:
    """The reason, led by the result's `failures`, or else by the last error at the end of the log."""
    failures = (result or {}).get("failures")
    said = [f"{name}: {text}" for name, text in failures.items()] if isinstance(failures, dict) else []
    if not said:
        errors = filter(
            None, map(_ERROR_LINE.match, map(printable, log.rstrip().splitlines()[-_LAST_LINES:]))
        )
        said = [found[1] or found[2] for found in errors][-1:]
    if not (cause := shortened("; ".join(said).strip(), MAX_CAUSE_LENGTH)) or cause in (reason or ""):
        return reason
    return f"{cause} ({reason})" if reason else cause

"""Why a script failed, in its own words. An exit code explains nothing."""

from collections.abc import Mapping
from typing import Any

from rollmark.files.logs import last_exception, printable, shortened

MAX_CAUSE_LENGTH = 1000
_LAST_LINES = 10


def with_cause(reason: str | None, result: Mapping[str, Any] | None, log: str) -> str | None:
    """The reason, led by the result's `failures`, or else by the last error at the end of the log."""
    failures = (result or {}).get("failures")
    if isinstance(failures, dict) and failures:
        said = "; ".join(f"{name}: {text}" for name, text in failures.items())
    else:
        said = _last_error(log)
    if not (cause := shortened(said.strip(), MAX_CAUSE_LENGTH)) or cause in (reason or ""):
        return reason
    return f"{cause} ({reason})" if reason else cause


def _last_error(log: str) -> str:
    for line in map(printable, reversed(log.rstrip().splitlines()[-_LAST_LINES:])):
        if line.startswith("error: "):
            return line.removeprefix("error: ")
        if exception := last_exception(line):
            return exception.line
    return ""

"""Why a script failed, in its own words. An exit code explains nothing."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from rollmark.files.logs import last_exception, printable, shortened, tracebacks
from rollmark.phrasing import count

MAX_CAUSE_LENGTH = 1000
MAX_LAST_LINE_LENGTH = 200
_LAST_LINES = 10
_LINES_AFTER_A_TRACEBACK = 100  # Ray and others go on printing while they shut down

_PYTEST_TOTALS = re.compile(r"\b\d+ (failed|errors?)\b.* in [\d.]+s\b|^FAILED \S+\.py::")
_PYTEST_FAILURE = re.compile(r"(?m)^(FAILED|ERROR) (\S+\.py\b[^\[\n]*?(?:\[.*?\])?)(?: - (.*))?$")
_PYTEST_EXPLANATION = re.compile(r"(?m)^E +(.*)(?:\nE(?: .*)?$)*")
_GROUP_MARGIN = re.compile(r"^ +[|+] (Exception Group )?")  # around the tracebacks of an ExceptionGroup
_FRAME = re.compile(r'(?m)^  File "(.*)", line (\d+).*\n(?:    (.*)\n)?')


def with_cause(reason: str | None, result: Mapping[str, Any] | None, log: str) -> str | None:
    """The reason, led by the result's `failures`, or else by the last error at the end of the log."""
    lines = [printable(line).rstrip() for line in log.rstrip().splitlines()]
    failures = (result or {}).get("failures")
    if isinstance(failures, dict) and failures:
        said = "; ".join(f"{name}: {text}" for name, text in failures.items())
    else:
        said = _pytest_failure(lines) or _last_error(lines)
    cause = shortened(said.strip(), MAX_CAUSE_LENGTH)
    if not cause and lines:
        return f"{reason}; its last line: {shortened(lines[-1].strip(), MAX_LAST_LINE_LENGTH)}"
    if not cause or cause in (reason or ""):
        return reason
    return f"{cause} ({reason})" if reason else cause


def _pytest_failure(lines: list[str]) -> str:
    if not any(_PYTEST_TOTALS.search(line) for line in lines[-_LAST_LINES:]):
        return ""
    log = "\n".join(lines)
    listed = _PYTEST_FAILURE.findall(log)
    explanations = _PYTEST_EXPLANATION.findall(log)
    if not listed:
        return explanations[-1] if explanations else ""
    # The summary cuts its messages to the terminal's width. The last explanation is the last failure's.
    failed = [one for one in listed if one[0] == "FAILED"] or listed
    _, test, message = failed[-1]
    if explanations:
        message = explanations[-1]
    cause = f"{test}: {message}" if message else f"{test} failed"
    return f"{cause}, and {count(len(listed) - 1, 'more failure')}" if len(listed) > 1 else cause


def _last_error(lines: list[str]) -> str:
    """The last traceback's error, unless the log's end names a later one."""
    lines = [_GROUP_MARGIN.sub("", line) for line in lines]
    start, error = max(len(lines) - _LAST_LINES, 0), ""
    for found in tracebacks(lines):
        if found.stop < len(lines) - _LINES_AFTER_A_TRACEBACK:
            continue
        start = max(start, found.stop)
        is_ignored = found.start > 0 and lines[found.start - 1].startswith("Exception ignored")
        if not is_ignored:
            error = _error_of(lines[found.start : found.stop], lines[found.stop :])
    for line in reversed(lines[start:]):
        if line.startswith("error: "):
            return line.removeprefix("error: ")
        if exception := last_exception(line):
            return exception.line
    return error


def _error_of(traceback: list[str], after: list[str]) -> str:
    """An error with no message, such as a bare `assert`'s, gets its place and its line of code."""
    error = traceback[-1]
    kind, colon, message = error.partition(":")
    if colon and not message:  # it begins on the next line, as NumPy's do
        return f"{error} {next(filter(None, after), '').strip()}".rstrip()
    frames = _FRAME.findall("\n".join(traceback))
    if message or not frames:
        return error
    file, number, code = frames[-1]
    place = f"{kind} at {PurePath(file).name}:{number}"
    return f"{place}: {code}" if code else place

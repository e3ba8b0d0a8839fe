"""What other programs print: the end of it, as text that is safe to show."""

import codecs
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import IO, NamedTuple

_CONTROL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TRACEBACK = "Traceback (most recent call last):\n"
_EXCEPTION = re.compile(r"(?m)^([\w.]*(?:Error|Exception))(?:(?:\(\w+\))?:.*)?\r?$")


class LoggedException(NamedTuple):
    kind: str
    line: str  # the kind and its message
    after: str  # the rest of the log


def end_of(log: IO[bytes], size: int | None = None) -> str:
    """Its last `size` bytes, or all. The file's position, which the writer may share, stays where it is."""
    length = os.fstat(log.fileno()).st_size
    start = 0 if size is None else max(0, length - size)
    return os.pread(log.fileno(), length - start, start).decode(errors="replace").strip()


def json_with_log(fields: Mapping[str, str], log: IO[bytes]) -> Iterator[str]:
    """The fields and a `log` as one JSON object, in pieces, since a log may not fit in memory."""
    yield json.dumps({**fields, "log": ""}, indent=2).removesuffix('"\n}')
    for text in codecs.iterdecode(iter(partial(log.read, 2**20), b""), "utf-8", "replace"):
        yield json.dumps(text)[1:-1]
    yield '"\n}\n'


def last_lines(text: object, count: int = 1) -> str:
    return "\n".join(str(text).strip().splitlines()[-count:])


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def without_traceback(text: str) -> str:
    """What leads up to the first traceback, and the error that ends the last. The frames are for a log."""
    if _TRACEBACK not in text:
        return text
    lead, frames = text.partition(_TRACEBACK)[0], text.rpartition(_TRACEBACK)[2]
    error = next((line for line in frames.splitlines() if line[:1].strip()), "")
    return f"{lead.strip()} {error}".strip()


def last_exception(log: str) -> LoggedException | None:
    if not (found := list(_EXCEPTION.finditer(log))):
        return None
    return LoggedException(found[-1][1], found[-1][0].strip(), log[found[-1].end() :])


def tracebacks(lines: Sequence[str]) -> Iterator[range]:
    """Where each stands among the lines, from its heading to the first line of its error."""
    start = None
    for position, line in enumerate(lines):
        if line.endswith(_TRACEBACK.rstrip()):  # a progress bar may have left its text in front
            start = position
        elif start is not None and line[:1].strip():
            yield range(start, position + 1)
            start = None


def printable(text: str | None) -> str:
    """Without the control codes by which a log could take over the terminal."""
    return _CONTROL_CODES.sub("", text or "")

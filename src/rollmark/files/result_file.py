"""Writes a script's result file so that one more metric costs the same, however many it has.

A file with many `perf_metrics` is laid out with spaces after each and at the list's end. An entry is then
replaced or added in place, and the file is whole JSON after every write. Writing it whole each time is
quadratic, and ten times as slow at 1,000 metrics.
"""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rollmark.files.atomic import write_atomically

FEW_ENTRIES = 32  # up to here the file is written whole, with no spaces
PAGE = 4096  # a kill can cut a write short only at a multiple of this, so no entry lies across one
WIDEST_FLOAT = 24
_START = b'{"last_update": '


class ResultFile:
    """Knows the layout of the file that it wrote last. Callers hold the file's lock."""

    def __init__(self) -> None:
        self._slots: dict[str, tuple[int, int]] = {}  # each entry's offset and width, by name
        self._free = self._end = 0  # the spaces at the end of the list
        self._stamp: tuple[Any, ...] | None = None

    def write(self, path: Path, result: dict[str, Any]) -> None:
        """With a fresh heartbeat."""
        self._stamp, self._slots = None, {}
        entries = result.get("perf_metrics")
        if not (isinstance(entries, list) and len(entries) > FEW_ENTRIES and all(map(_is_entry, entries))):
            return write_atomically(path, json.dumps(result | {"last_update": time.time()}).encode())
        others = {key: value for key, value in result.items() if key not in ("last_update", "perf_metrics")}
        data = bytearray(b"%b%b, " % (_START, _heartbeat()))
        data += json.dumps(others | {"perf_metrics": []}).encode()[1:-2]
        for number, entry in enumerate(entries):
            if number:
                data += b","
            text = _padded(entry)
            data += b" " * _to_fit(len(data), len(text))
            self._slots[entry["perf_metric_name"]] = len(data), len(text)
            data += text
        self._free = len(data)
        self._end = self._free + max(self._free // 4, PAGE)
        write_atomically(path, bytes(data.ljust(self._end)) + b"]}")
        with path.open("rb", buffering=0) as file:
            self._stamp = _stamp(file.fileno())

    def patch(self, path: Path, entries: Sequence[dict[str, Any]]) -> bool:
        """Adds or replaces entries. False if there is no room, or another writer has changed the file."""
        if not (self._stamp and path.is_file() and os.access(path, os.W_OK)):
            return False
        with path.open("r+b", buffering=0) as file:
            if _stamp(descriptor := file.fileno()) != self._stamp:
                return False
            self._stamp = None
            if not all(_is_entry(entry) and self._put(descriptor, entry) for entry in entries):
                return False
            os.pwrite(descriptor, _heartbeat(), len(_START))
            self._stamp = _stamp(descriptor)
        return True

    def _put(self, descriptor: int, entry: dict[str, Any]) -> bool:
        text, comma = _padded(entry), b""
        if slot := self._slots.get(entry["perf_metric_name"]):
            start, width = slot
        else:
            start, width, comma = self._free + _to_fit(self._free, len(text) + 1) + 1, len(text), b","
        if len(text.rstrip()) > width or width >= PAGE or start + width > self._end:
            return False
        os.pwrite(descriptor, comma + text.rstrip().ljust(width), start - len(comma))
        self._slots[entry["perf_metric_name"]] = start, width
        self._free = max(self._free, start + width)
        return True


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("perf_metric_name"), str)


def _padded(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b" " * (WIDEST_FLOAT - len(str(entry.get("perf_metric_value"))))


def _to_fit(offset: int, length: int) -> int:
    """How many bytes to skip, so that a text lies within one page."""
    room = -offset % PAGE
    return room if length > room else 0


def _heartbeat() -> bytes:
    return b"%18.7f" % time.time()


def _stamp(descriptor: int) -> tuple[Any, ...]:
    """With the heartbeat, since the file's own time is too coarse to show a write that follows at once."""
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns, os.pread(descriptor, len(_START) + 18, 0)

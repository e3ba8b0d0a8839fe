"""One test's runs in one file, so that a query need not read every record. It is only a cache."""

import gc
from contextlib import suppress
from typing import Any

import orjson

from rollmark.history.run import Run

FORMAT = 4  # raise it when Run changes: an index of another format is rebuilt


def collect_garbage_rarely() -> None:
    """For a process of our own that reads a whole store: runs are many small objects, and form no cycles."""
    gc.set_threshold(100_000)


def encode_index(runs_by_key: dict[str, list[Run]], stamps: dict[str, str]) -> bytes:
    """Each run holds only the fields in which it differs from the one before."""
    entries = []
    previous: dict[str, Any] = {}
    for key, runs in runs_by_key.items():
        changes = []
        for fields in map(vars, runs):
            changes.append(
                {name: value for name, value in fields.items() if previous.get(name, ...) != value}
            )
            previous = fields
        entries.append((key, stamps[key], changes))
    return orjson.dumps({"format": FORMAT, "entries": entries})


def decode_index(data: bytes | None, stamps: dict[str, str]) -> dict[str, list[Run]]:
    """The entries whose files are unchanged; none if the index is missing or damaged."""
    with suppress(ValueError, TypeError, KeyError):
        index = orjson.loads(data or b"")
        runs_by_key = {}
        fields: dict[str, Any] = {}
        for key, stamp, changes in index["entries"] if index["format"] == FORMAT else []:
            runs = [Run(**(fields := fields | change)) for change in changes]
            if stamps.get(key) == stamp:
                runs_by_key[key] = runs
        return runs_by_key
    return {}

"""Copies a test's files without their secrets, and without breaking any."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rollmark.runner.node.protocol import MAX_RESULT_BYTES
from rollmark.system.secrets import Redactor

CHUNK_BYTES = 2**20


class HoldsSecret(Exception):
    """A binary file holds the value of the variable that is its argument."""


def masked_json(data: bytes, redactor: Redactor) -> bytes:
    """The same bytes if they hold no secret. What is not JSON is masked as text."""
    try:
        if not isinstance(parsed := json.loads(data), dict | list):
            return redactor.whole(data)  # a file of one number is more likely a PIN than data
        masked = redactor.parsed(parsed)
        if masked == parsed and not redactor.find([data]):
            return data
        return json.dumps(masked, ensure_ascii=False).encode(errors="replace") + b"\n"
    except (ValueError, RecursionError):
        return redactor.whole(data)


def masked_file(path: Path, redactor: Redactor) -> Iterator[bytes]:
    """Its content, in pieces. Raises HoldsSecret at once for a binary file, which is never rewritten."""
    if not (name := redactor.find(_chunks(path))):
        return _chunks(path)
    if not _is_text(path):
        raise HoldsSecret(name)
    return _masked_text(path, redactor)


def _masked_text(path: Path, redactor: Redactor) -> Iterator[bytes]:
    if path.suffix in (".jsonl", ".ndjson"):
        with path.open("rb") as lines:
            yield from (masked_json(line, redactor) for line in lines)
    elif path.stat().st_size <= MAX_RESULT_BYTES:
        yield masked_json(path.read_bytes(), redactor)
    else:
        yield from map(redactor.feed, _chunks(path))
        yield redactor.feed(b"")


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _is_text(path: Path) -> bool:
    try:
        return not any("\0" in text for text in codecs.iterdecode(_chunks(path), "utf-8"))
    except UnicodeDecodeError:
        return False

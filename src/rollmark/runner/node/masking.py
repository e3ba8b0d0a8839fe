"""Copies a test's files without their secrets, and without breaking any."""

import bz2
import codecs
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rollmark.runner.node.protocol import MAX_RESULT_BYTES
from rollmark.system.secrets import Redactor

CHUNK_BYTES = 2**20
MAX_NESTING = 4  # of archives within archives

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# A file may be damaged or encrypted, or only begin like an archive.
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)


class HoldsSecret(Exception):
    """A binary file holds the value of the variable that is its argument."""


def masked_file(path: Path, redactor: Redactor) -> Iterator[bytes]:
    """Its content, in pieces. Raises HoldsSecret at once for a binary file, which is never rewritten."""
    if _is_text(path):
        return _masked_text(path, redactor)
    with path.open("rb") as file:
        if name := redactor.find(_with_unpacked(file, MAX_NESTING)):
            raise HoldsSecret(name)
    return _chunks(path)


def _masked_text(path: Path, redactor: Redactor) -> Iterator[bytes]:
    is_jsonl = path.suffix in (".jsonl", ".ndjson")
    if is_jsonl and not redactor.find(_chunks(path)):
        yield from _chunks(path)
    elif is_jsonl:
        with path.open("rb") as lines:
            yield from map(redactor.json, lines)
    elif path.stat().st_size <= MAX_RESULT_BYTES:
        yield redactor.json(path.read_bytes())
    else:
        yield from redactor.stream(_chunks(path))


def _with_unpacked(file: Any, depth: int) -> Iterator[bytes]:
    """The file's bytes, and then those that it holds in compressed form."""
    yield (start := file.read(CHUNK_BYTES))
    yield from iter(partial(file.read, CHUNK_BYTES), b"")
    with suppress(*_UNREADABLE):
        file.seek(0)
        if start.startswith(b"PAR1"):
            yield from _parquet_values(file)
        elif depth:
            for member in _members(file, start):
                with member, suppress(*_UNREADABLE):
                    yield from _with_unpacked(member, depth - 1)


def _members(file: Any, start: bytes) -> Iterator[Any]:
    if start.startswith(b"PK"):
        with zipfile.ZipFile(file) as archive:
            yield from map(archive.open, archive.infolist())
    elif start[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r:") as tar:
            yield from filter(None, (tar.extractfile(member) for member in tar if member.isfile()))
    yield from (unpack(file) for magic, unpack in _DECOMPRESSORS.items() if start.startswith(magic))


def _parquet_values(file: Any) -> Iterator[bytes]:
    with suppress(ImportError):  # a bare Ray lacks it
        import pyarrow.parquet

        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(1024):
            for column in batch.columns:
                values = getattr(column, "dictionary", column)
                yield from (buffer.to_pybytes() for buffer in values.buffers() if buffer)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _is_text(path: Path) -> bool:
    try:
        return not any("\0" in text for text in codecs.iterdecode(_chunks(path), "utf-8"))
    except UnicodeDecodeError:
        return False

"""One test's runs in one file, so that a query need not read every record. It is only a cache."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, groupby, repeat
from operator import attrgetter
from typing import Any

import orjson

from rollmark.history.run import Run

FORMAT = 5  # raise it when a field of Run changes its meaning: an index of another format is rebuilt
_FIELDS = [one.name for one in fields(Run) if one.init]
SMALL_RUNS = 100  # up to here an index is cheap to write
LAG_RUNS = 8  # past that, reading a few records again costs less than writing it each night


def _with_checksum(columns: object) -> bytes:
    """JSON after a checksum, since a changed digit would still be JSON."""
    data = orjson.dumps([[FORMAT, _FIELDS], columns])
    return b"%08x%b" % (zlib.crc32(data), data)


def _checked_columns(data: bytes | None) -> Any:
    """None if the index is missing, damaged or of another format."""
    if not data or len(data) <= 8 or data[:8] != b"%08x" % zlib.crc32(data[8:]):
        return None
    version, columns = orjson.loads(data[8:])
    return columns if version == [FORMAT, _FIELDS] else None


@dataclass
class Index:
    """Runs, each with the key of the file that it is from."""

    keys: list[str] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    @classmethod
    def decode(cls, data: bytes | None, stamps: Mapping[str, str]) -> "Index":
        """Only the runs whose files are unchanged."""
        if not (columns := _checked_columns(data)):
            return cls()
        keys, stamped, *cells = map(_expanded, columns)
        index = cls()
        for key, stamp, run in zip(keys, stamped, map(Run, *cells), strict=True):
            if stamps.get(key) == stamp:
                index.keys.append(key)
                index.runs.append(run)
        return index

    def encode(self, stamps: Mapping[str, str]) -> bytes:
        cells = (map(attrgetter(name), self.runs) for name in _FIELDS)
        columns = [self.keys, map(stamps.get, self.keys), *cells]
        return _with_checksum(list(map(_shortened, columns)))

    def add(self, files: Iterable[tuple[str, Sequence[Run]]]) -> None:
        """Keeps the order of the keys, so that it does not matter which files were indexed first."""
        known = len(self.keys)
        for key, runs in files:
            self.keys += [key] * len(runs)
            self.runs += runs
        if (latest := self.keys[max(known - 1, 0) :]) != sorted(latest):
            order = sorted(range(len(self.keys)), key=self.keys.__getitem__)
            self.keys, self.runs = [self.keys[at] for at in order], [self.runs[at] for at in order]


def is_due(test: str, indexed: int, total: int) -> bool:
    """Whether to write an index again. Each test has its own lag, so that no night pays for them all."""
    own_lag = LAG_RUNS // 2 + zlib.crc32(test.encode(errors="replace")) % LAG_RUNS
    return total - indexed >= (own_lag if indexed > SMALL_RUNS else 1)


def _shortened(column: Iterable[Any]) -> tuple[list[Any], list[int] | None]:
    """The values, and how many times in a row each stands. Runs come to share them, which saves memory."""
    stretches = [(value, len(list(same))) for value, same in groupby(column)]
    counts = [count for _, count in stretches]
    return [value for value, _ in stretches], counts if sum(counts) > len(counts) else None


def _expanded(column: tuple[list[Any], list[int] | None]) -> Iterable[Any]:
    values, counts = column
    return chain.from_iterable(map(repeat, values, counts)) if counts else values

"""Where the detector stood in each series, so that a new night does not replay the year. Only a cache.

A checkpoint holds a digest of all that the detector had been given up to it. Whatever changes the past (an
import, a decision, a lost record, a new `min_change`) changes that digest, so nothing has to invalidate it.
"""

import hashlib
import platform
import struct
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from rollmark import __version__
from rollmark.history.detection.detector import Detector
from rollmark.history.detection.findings import Findings, Reruns
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.store.index import decode_cache, encode_cache
from rollmark.metrics import Direction

# They are written again once more points than this would be spared, in all and for each series.
REPLAYED_POINTS, REPLAYED_PER_SERIES = 2000, 8


class Inputs(NamedTuple):
    """The arguments of `detect`."""

    values: Sequence[float]
    direction: Direction
    min_change: float
    accepted: Mapping[int, float | None]
    reruns: Reruns

    def before(self, end: int) -> "Inputs":
        reruns = Reruns(
            {at: drop for at, drop in self.reruns.confirmed.items() if at < end},
            {at for at in self.reruns.noise if at < end},
            {at for at in self.reruns.shared if at < end},
        )
        accepted = {at: level for at, level in self.accepted.items() if at < end}
        return Inputs(self.values[:end], self.direction, self.min_change, accepted, reruns)

    def digest(self) -> str:
        values, *others = self
        data = struct.pack(f"<{len(values)}d", *values) + repr(others).encode()
        return hashlib.sha256(data).hexdigest()[:32]


class Checkpoint(NamedTuple):
    length: int  # of the series when this was saved
    end: int  # how many of its points the state has judged; fewer than `length` under an open alarm
    digest: str
    state: Any


_NONE = Checkpoint(0, 0, "", None)


class Checkpoints:
    def __init__(self, data: bytes | None) -> None:
        self._saved = decode_cache(_code_version(), data) or {}
        self._asked: dict[str, tuple[Inputs, Checkpoint, Detector]] = {}
        self._replayed = 0

    def detect(self, name: str, inputs: Inputs) -> Findings:
        """As `detector.detect`, less old baselines. The name only says which checkpoint to try."""
        if len(inputs.values) < MIN_RUNS:
            return Findings()
        start = Checkpoint(*self._saved.get(name, _NONE))
        if start.state and start.digest != inputs.before(start.end).digest():
            start = _NONE
        detector = Detector(*inputs, start.state)
        self._asked[name] = inputs, start, detector
        self._replayed += abs(len(inputs.values) - start.length)
        return detector.run()

    @property
    def are_due(self) -> bool:
        return self._replayed > REPLAYED_POINTS + REPLAYED_PER_SERIES * len(self._asked)

    def encode(self) -> bytes:
        """Those of the series that were asked about."""
        return encode_cache(_code_version(), {name: [*_latest(*one)] for name, one in self._asked.items()})


def _latest(inputs: Inputs, start: Checkpoint, detector: Detector) -> Checkpoint:
    length = end = len(inputs.values)
    # An open alarm looks ahead for its recovery, so the detector can only stop before it.
    if detector.alarms and (end := detector.alarms[0].shift.first) >= max(start.end, MIN_RUNS):
        (detector := Detector(*inputs.before(end), start.state)).run()
    state = detector.state()
    if state is None or orjson.loads(orjson.dumps(state)) != state:  # JSON has no infinity
        return start._replace(length=length)
    return Checkpoint(length, end, inputs.before(end).digest(), state)


@cache
def _code_version() -> str:
    """Python and its C library count too: they do not all add and round alike."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    system = [__version__, sys.version, platform.machine(), platform.libc_ver()]
    return hashlib.sha256(b"".join(sources) + repr(system).encode()).hexdigest()

"""A rollout's Parquet files.

`steps/part-N` is written first and `episodes/part-N` commits it, so a kill at any moment loses only
episodes that a resumed run plays again.
"""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from rollmark.envs.ends import CRASHES, RETRIED
from rollmark.errors import InfraError, UsageError
from rollmark.files.atomic import atomic_path
from rollmark.system.notes import note
from rollmark.trajectories.batch import PART_BYTES, Batch, BatchTotals
from rollmark.trajectories.encoding import EncodedPart
from rollmark.trajectories.faults import (
    FailedAttempt,
    append_faults,
    drop_unfinished_fault,
    read_faults,
)
from rollmark.trajectories.manifest import recorded
from rollmark.trajectories.parts import count_steps, keep_only, read_episodes, write_part
from rollmark.trajectories.tables import EPISODES, STEPS, episode_tables, step_tables

MIN_PART_SECONDS, MAX_PART_SECONDS = 1, 60  # in between, a part spans a tenth of the run so far
WRITE_BYTES = 2**20
_COUNTED = ["episode", "steps", "score", "end", "error", "score_found"]


@dataclass(frozen=True)
class Summary:
    """Of the whole folder. `steps_per_s` and `recovered` are of this run alone."""

    episodes: int
    scored: int
    steps: int
    steps_per_s: float | None  # None if it had nothing to play
    score_mean: float | None
    ends: dict[str, int]
    errors: dict[str, str]  # the first cause of each kind of fault
    out: Path
    faults: dict[str, int] = field(default_factory=dict)  # the attempts that ended in each kind
    recovered: int = 0  # episodes that were scored only after the env had crashed in them
    score_missing: bool = False  # episodes ended, but the score never came as a number in any


class TrajectoryWriter:
    """Takes over the whole episodes that `out` holds. It changes nothing there until it has more to write."""

    def __init__(self, out: Path) -> None:
        self._out, self.run = out, recorded(out, "run")
        self._stored = bytearray()  # a flag for each episode number
        self._totals = BatchTotals()
        self._new_steps = self._next_part = 0
        self._unwritten: list[Batch] = []
        self._unwritten_bytes = 0
        self._played = self._has_logged = False
        self._leftovers: list[Path] = []
        self._to_trim: dict[str, set[int]] = {}  # the episodes that each part keeps
        self._dropped: Counter[str] = Counter()  # by cause
        self._faults: Counter[str] = Counter()  # by end
        self._first_causes: dict[str, str] = {}  # by end
        self._crashed: set[int] = set()  # episodes, in this run
        self._unplaced_crashes = 0  # in actors that held several episodes
        self._take_stock()
        self._opened_at = self._began_at = self._flushed_at = self._written_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def check_within(self, episodes: range) -> None:
        if len(self._stored) > episodes.stop:
            held = len(self._stored)
            raise UsageError(f"{self._out} already reaches {held} episodes, more than {episodes.stop}")

    def missing(self, episodes: range) -> Iterator[int]:
        """Those that the folder lacked when it was opened."""
        stored = self._stored
        return (number for number in episodes if number >= len(stored) or not stored[number])

    def start_clock(self) -> None:
        """As the first episode is handed out. The rate is by this machine's clock alone."""
        self._began_at = time.monotonic()

    def write(self, batch: Batch | EncodedPart) -> int:
        """Returns how many episodes it has. A small batch waits for others, to share a part with."""
        if isinstance(batch, EncodedPart):
            self._commit(partial(_store, batch.steps.data), partial(_store, batch.episodes.data))
            totals = batch.totals
        else:
            totals = batch.totals()
            if batch.episodes:
                self._unwritten.append(batch)
                self._unwritten_bytes += batch.size
        self._totals.add(totals)
        self._played |= bool(totals.ends)
        self._new_steps += totals.steps
        now = time.monotonic()
        span = min(max(MIN_PART_SECONDS, (now - self._opened_at) / 10), MAX_PART_SECONDS)
        if self._unwritten_bytes > PART_BYTES or now - self._flushed_at > span:
            self.flush()
        return totals.ends.total()

    def write_faults(self, faults: list[FailedAttempt]) -> None:
        with self._writing():
            if not self._has_logged:
                drop_unfinished_fault(self._out)
                self._has_logged = True
            append_faults(self._out, faults)
        for fault in faults:
            self._count_fault(fault)
            if fault.end not in CRASHES:
                continue
            if fault.episode is None:
                self._unplaced_crashes += 1
            else:
                self._crashed.add(fault.episode)

    def flush(self) -> None:
        if not self._unwritten:
            return
        batches, self._unwritten, self._unwritten_bytes = self._unwritten, [], 0
        self._commit(
            lambda path: write_part(path, STEPS, step_tables(batches), self.run),
            lambda path: write_part(path, EPISODES, episode_tables(batches), self.run),
        )
        self._flushed_at = self._written_at

    def summary(self) -> Summary:
        """Writes what is left first."""
        self.flush()
        self._repair()
        summary = self.so_far()
        if summary.scored and not self._totals.score_found:
            summary = replace(summary, scored=0, score_mean=None, score_missing=True)
        recovered = len(self._crashed.difference(self._totals.unscored)) + self._unplaced_crashes
        return replace(summary, recovered=min(recovered, summary.scored))

    def so_far(self) -> Summary:
        totals = self._totals
        until = time.monotonic() if self._unwritten else self._written_at
        return Summary(
            episodes=totals.ends.total(),
            scored=totals.scored,
            steps=totals.steps,
            steps_per_s=self._new_steps / max(until - self._began_at, 1e-6) if self._played else None,
            score_mean=totals.score_sum / totals.scored if totals.scored else None,
            ends=dict(totals.ends.most_common()),
            errors=self._first_causes | totals.errors,
            out=self._out,
            faults=dict(self._faults.most_common()),
        )

    def note_replays(self) -> None:
        if self._dropped:
            causes = ", ".join(f"{count:,} × {cause}" for cause, count in self._dropped.most_common())
            note(f"some episodes in {self._out} are played again: {causes}")

    def _count_fault(self, fault: FailedAttempt) -> None:
        self._faults[fault.end] += 1
        self._first_causes.setdefault(fault.end, fault.error)

    def _commit(
        self, write_steps: Callable[[Path], object], write_episodes: Callable[[Path], object]
    ) -> None:
        name, self._next_part = f"part-{self._next_part:06}.parquet", self._next_part + 1
        self._repair()
        with self._writing():
            for table, write in (("steps", write_steps), ("episodes", write_episodes)):
                with atomic_path(self._out / table / name) as draft:
                    write(draft)
        self._written_at = time.monotonic()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InfraError(f"{self._out}: cannot be written: {error}") from None

    def _take_stock(self) -> None:
        committed = {path.name for path in self._out.glob("episodes/part-*.parquet")}
        uncommitted = [path for path in self._out.glob("steps/part-*.parquet") if path.name not in committed]
        drafts = [path for folder in ("steps", "episodes") for path in self._out.glob(f"{folder}/.*.tmp")]
        self._leftovers = [*uncommitted, *drafts]
        for name in sorted(committed, key=lambda name: (len(name), name)):
            if not (number := re.fullmatch(r"part-(\d+)\.parquet", name)):
                raise UsageError(f"{self._out / 'episodes' / name}: no rollout wrote it; move it away")
            self._next_part = max(self._next_part, int(number[1]) + 1)
            self._take_over(name)
        for fault in read_faults(self._out, damage=[]):
            self._count_fault(fault)

    def _take_over(self, name: str) -> None:
        episodes = read_episodes(self._out / "episodes" / name, _COUNTED, self.run)
        found = count_steps(self._out / "steps" / name, self.run)
        kept: set[int] = set()
        for number, steps, score, end, error, score_found in zip(*episodes.to_pydict().values(), strict=True):
            self._stored.extend(bytes(max(0, number + 1 - len(self._stored))))
            if self._stored[number]:
                continue  # the part is a copy
            if end in RETRIED:
                self._dropped[end] += 1
            elif found is None or found[number] != steps:
                self._dropped["steps missing or damaged"] += 1
            else:
                kept.add(number)
                self._stored[number] = 1
                self._totals.count(number, steps, score, end, error, score_found is not False)
        if len(kept) < len(episodes) or (found or {}).keys() - kept:
            self._to_trim[name] = kept

    def _repair(self) -> None:
        """`episodes` goes first: the next run drops any steps that a kill leaves without their episode."""
        with self._writing():
            while self._leftovers:
                self._leftovers.pop().unlink(missing_ok=True)
            while self._to_trim:
                name, kept = self._to_trim.popitem()
                for path in (self._out / "episodes" / name, self._out / "steps" / name):
                    if kept:
                        keep_only(path, kept)
                    else:
                        path.unlink(missing_ok=True)


def _store(data: memoryview, path: Path) -> None:
    """The advice starts the disk early, and frees cache pages for reuse. Fresh ones are slow on a VM."""
    with path.open("wb") as file:
        for start in range(0, len(data), WRITE_BYTES):
            file.write(data[start : start + WRITE_BYTES])
            if sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

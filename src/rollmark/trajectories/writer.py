"""A rollout's Parquet files.

`steps/part-N` is written first and `episodes/part-N` commits it, so a kill at any moment loses only
episodes that a resumed run plays again.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rollmark.envs.ends import RETRIED, End
from rollmark.errors import InfraError, UsageError
from rollmark.files.atomic import atomic_path
from rollmark.system.notes import note
from rollmark.trajectories.batch import Batch
from rollmark.trajectories.manifest import recorded
from rollmark.trajectories.parts import RUN_KEY, count_steps, keep_only, part_writer, read_episodes
from rollmark.trajectories.trajectory import Steps

PART_BYTES = 8 * 2**20
MIN_PART_SECONDS, MAX_PART_SECONDS = 1, 60  # in between, a part spans a tenth of the run so far

TIMINGS = ("reset_s", "step_s", "policy_s")  # parts that release 0.1.0 wrote lack these columns
EPISODES = pa.schema(
    {
        "episode": pa.int64(),
        "task": pa.string(),
        "seed": pa.int64(),
        "steps": pa.int64(),
        "score": pa.float64(),
        "end": pa.string(),
        "attempts": pa.int32(),
        "error": pa.string(),
        "final_observation": pa.string(),
        **dict.fromkeys(TIMINGS, pa.float64()),
    }
)
STEPS = pa.schema(
    {
        "episode": pa.int64(),
        "step": pa.int32(),
        "observation": pa.string(),
        "action": pa.string(),
        "reward": pa.float64(),
        "env_reward": pa.string(),
        "done": pa.bool_(),
    }
)


@dataclass(frozen=True)
class Summary:
    """Of the whole folder. `steps_per_s` is of this run alone, and None if it had nothing to play."""

    episodes: int
    scored: int
    steps: int
    steps_per_s: float | None
    score_mean: float | None
    ends: dict[str, int]
    errors: dict[str, str]  # the first cause of each kind of fault
    out: Path


class TrajectoryWriter:
    """Takes over the whole episodes that `out` holds. It changes nothing there until it has more to write."""

    def __init__(self, out: Path) -> None:
        self._out, self._run = out, recorded(out, "run")
        self.before_part: Callable[[], None] = lambda: None
        self._stored = bytearray()  # a flag for each episode number
        self._ends: Counter[str] = Counter()
        self._errors: dict[str, str] = {}
        self._scored = self._steps = self._new_steps = self._next_part = 0
        self._score_sum = 0.0
        self._unwritten: list[Batch] = []
        self._unwritten_bytes = 0
        self._played = False
        self._leftovers: list[Path] = []
        self._to_trim: dict[str, set[int]] = {}  # the episodes that each part keeps
        self._dropped: Counter[str] = Counter()  # by cause
        self._take_stock()
        pa.array([0])  # its first call imports pandas, which must not count against the run's rate
        self._opened_at = self._began_at = self._written_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def missing(self, total: int) -> Iterator[int]:
        if len(self._stored) > total:
            raise UsageError(f"{self._out} already reaches {len(self._stored)} episodes, more than {total}")
        stored = bytes(self._stored)
        return chain((n for n, flag in enumerate(stored) if not flag), range(len(stored), total))

    def start_clock(self) -> None:
        """As the first episode is handed out. The rate is by this machine's clock alone."""
        self._began_at = time.monotonic()

    def write(self, batch: Batch) -> None:
        if batch.episodes:
            self._played = True
            self._unwritten.append(batch)
            self._unwritten_bytes += sum(steps.size for steps in (*batch.pieces, batch.tail))
            for row in batch.episodes:
                self._count(row.episode, row.steps, row.score, row.end, row.error and row.error.decode())
                self._new_steps += row.steps
                self._unwritten_bytes += len(row.task) + len(row.final_observation or "")
        now = time.monotonic()
        span = min(max(MIN_PART_SECONDS, (now - self._opened_at) / 10), MAX_PART_SECONDS)
        if self._unwritten_bytes > PART_BYTES or now - self._written_at > span:
            self.flush()

    def flush(self) -> None:
        if not self._unwritten:
            return
        batches, name = self._unwritten, f"part-{self._next_part:06}.parquet"
        self._unwritten, self._unwritten_bytes, self._next_part = [], 0, self._next_part + 1
        columns = zip(*(row for batch in batches for row in batch.episodes), strict=True)
        episodes = pa.table(list(map(list, columns)), schema=EPISODES)
        pieces = [steps for batch in batches for steps in (*batch.pieces, batch.tail) if steps.rewards]
        self._repair()
        with self._writing():
            self.before_part()
            self._write_part(self._out / "steps" / name, STEPS, _row_groups(episodes, pieces))
            self._write_part(self._out / "episodes" / name, EPISODES, [episodes])
        self._written_at = time.monotonic()

    def summary(self) -> Summary:
        """Writes what is left first."""
        self.flush()
        self._repair()
        return self.so_far()

    def so_far(self) -> Summary:
        until = time.monotonic() if self._unwritten else self._written_at
        return Summary(
            episodes=self._ends.total(),
            scored=self._scored,
            steps=self._steps,
            steps_per_s=self._new_steps / max(until - self._began_at, 1e-6) if self._played else None,
            score_mean=self._score_sum / self._scored if self._scored else None,
            ends=dict(self._ends.most_common()),
            errors=dict(self._errors),
            out=self._out,
        )

    def note_replays(self) -> None:
        if self._dropped:
            causes = ", ".join(f"{count:,} × {cause}" for cause, count in self._dropped.most_common())
            note(f"some episodes in {self._out} are played again: {causes}")

    def _write_part(self, path: Path, schema: pa.Schema, row_groups: Iterable[pa.Table]) -> None:
        stamped = schema.with_metadata({RUN_KEY: self._run}) if self._run else schema
        with atomic_path(path) as draft, part_writer(draft, stamped) as writer:
            for table in row_groups:
                writer.write_table(table)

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

    def _take_over(self, name: str) -> None:
        episodes = read_episodes(self._out / "episodes" / name, _COUNTED, self._run)
        found = count_steps(self._out / "steps" / name, self._run)
        kept: set[int] = set()
        for number, steps, score, end, error in zip(*episodes.to_pydict().values(), strict=True):
            self._stored.extend(bytes(max(0, number + 1 - len(self._stored))))
            if self._stored[number]:
                continue  # the part is a copy
            if end in RETRIED:
                self._dropped[end] += 1
            elif found is None or found[number] != steps:
                self._dropped["steps missing or damaged"] += 1
            else:
                kept.add(number)
                self._count(number, steps, score, end, error)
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

    def _count(self, number: int, steps: int, score: float | None, end: str, error: Any) -> None:
        self._stored.extend(bytes(max(0, number + 1 - len(self._stored))))
        self._stored[number] = 1
        self._ends[end] += 1
        self._steps += steps
        if score is None:
            self._errors.setdefault(end, error or end)
        else:
            self._scored += 1
            self._score_sum += score


_COUNTED = ["episode", "steps", "score", "end", "error"]


def _row_groups(episodes: pa.Table, pieces: list[Steps]) -> Iterator[pa.Table]:
    """The table of steps, made a few megabytes at a time."""
    lengths = episodes["steps"].to_numpy()
    ends = lengths.cumsum()
    numbers, done = episodes["episode"].to_numpy(), episodes["end"].to_numpy() == End.DONE.value
    tables: list[pa.Table] = []
    first = size = 0
    for piece in pieces:
        rows = np.arange(first, first := first + len(piece.rewards))
        owner = np.searchsorted(ends, rows, side="right")
        columns = [
            numbers[owner],
            rows - (ends - lengths)[owner],
            _lines(piece.observations),
            _lines(piece.actions),
            np.frombuffer(piece.rewards),
            _lines(piece.env_rewards),
            done[owner] & (rows == ends[owner] - 1),
        ]
        tables.append(pa.table(columns, schema=STEPS))
        if (size := size + piece.size) > PART_BYTES or piece is pieces[-1]:
            yield pa.concat_tables(tables)
            tables, size = [], 0


def _lines(text: bytes) -> pa.Array:
    return pa.array(text.split(b"\n"), pa.binary()).view(pa.string())

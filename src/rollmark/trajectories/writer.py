"""A rollout's Parquet files.

`steps/part-N` is written first and `episodes/part-N` commits it, so a kill at any moment loses only
episodes that a resumed run plays again.
"""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rollmark.envs.ends import End
from rollmark.errors import InfraError, UsageError
from rollmark.files.atomic import atomic_path
from rollmark.trajectories.batch import Batch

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
    def __init__(self, out: Path) -> None:
        self._out = out
        self._stored = bytearray()  # a flag for each episode number
        self._ends: Counter[str] = Counter()
        self._errors: dict[str, str] = {}
        self._scored = self._steps = self._new_steps = self._next_part = 0
        self._score_sum = 0.0
        self._unwritten: list[tuple[pa.Table, pa.Table]] = []
        self._first_reset: float | None = None
        self._opened_at = self._written_at = time.time()
        self._recover()
        pa.array([0])  # its first call imports pandas, which must not count against the run's rate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()

    def missing(self, total: int) -> Iterator[int]:
        if len(self._stored) > total:
            raise UsageError(f"{self._out} already reaches {len(self._stored)} episodes, more than {total}")
        stored = bytes(self._stored)
        return chain((n for n, flag in enumerate(stored) if not flag), range(len(stored), total))

    def write(self, batch: Batch) -> None:
        if batch.episodes:
            episodes, steps = _tables(batch)
            self._unwritten.append((episodes, steps))
            self._count(episodes)
            self._new_steps += len(steps)
            self._first_reset = min(self._first_reset or np.inf, batch.started)
        now = time.time()
        span = min(max(MIN_PART_SECONDS, (now - self._opened_at) / 10), MAX_PART_SECONDS)
        size = sum(table.nbytes for tables in self._unwritten for table in tables) if batch.episodes else 0
        if size > PART_BYTES or now - self._written_at > span:
            self.flush()

    def flush(self) -> None:
        if not self._unwritten:
            return
        episodes, steps = zip(*self._unwritten, strict=True)
        name = f"part-{self._next_part:06}.parquet"
        self._unwritten, self._next_part = [], self._next_part + 1
        try:
            for folder, tables in (("steps", steps), ("episodes", episodes)):
                with atomic_path(self._out / folder / name) as draft:
                    pq.write_table(pa.concat_tables(tables), draft, use_dictionary=_REPEATING)
        except OSError as error:
            raise InfraError(f"{self._out}: cannot be written: {error}") from None
        self._written_at = time.time()

    def summary(self) -> Summary:
        """Writes what is left first."""
        self.flush()
        return self.so_far()

    def so_far(self) -> Summary:
        until = time.time() if self._unwritten else self._written_at
        return Summary(
            episodes=self._ends.total(),
            scored=self._scored,
            steps=self._steps,
            steps_per_s=self._first_reset and self._new_steps / max(until - self._first_reset, 1e-6),
            score_mean=self._score_sum / self._scored if self._scored else None,
            ends=dict(self._ends.most_common()),
            errors=dict(self._errors),
            out=self._out,
        )

    def _recover(self) -> None:
        committed = {path.name for path in self._out.glob("episodes/part-*.parquet")}
        uncommitted = [path for path in self._out.glob("steps/part-*.parquet") if path.name not in committed]
        drafts = [path for folder in ("steps", "episodes") for path in self._out.glob(f"{folder}/.*.tmp")]
        for path in (*uncommitted, *drafts):
            path.unlink()
        for name in sorted(committed):
            path = self._out / "episodes" / name
            try:
                self._count(pq.ParquetFile(path).read(_COUNTED))
                self._next_part = max(self._next_part, int(path.stem.removeprefix("part-")) + 1)
            except (OSError, ValueError, KeyError) as error:
                raise UsageError(f"{path}: damaged ({error}); delete it to play its episodes again") from None

    def _count(self, episodes: pa.Table) -> None:
        for number, steps, score, end, error in zip(
            *(episodes[name].to_pylist() for name in _COUNTED), strict=True
        ):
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
_REPEATING = ["task", "end", "action", "reward", "env_reward"]


def _tables(batch: Batch) -> tuple[pa.Table, pa.Table]:
    episodes = pa.table(list(map(list, zip(*batch.episodes, strict=True))), schema=EPISODES)
    if not batch.rewards:
        return episodes, STEPS.empty_table()
    lengths = episodes["steps"].to_numpy()
    step = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    ended = np.repeat([row.end == End.DONE for row in batch.episodes], lengths)
    columns = [
        np.repeat(episodes["episode"].to_numpy(), lengths),
        step,
        _lines(batch.observations),
        _lines(batch.actions),
        np.frombuffer(batch.rewards),
        _lines(batch.env_rewards),
        ended & (step == np.repeat(lengths - 1, lengths)),
    ]
    return episodes, pa.table(columns, schema=STEPS)


def _lines(text: str) -> pa.Array:
    return pa.array(text.split("\n"), pa.string())

"""Batches as the two tables of a part.

Columns are made from buffers. `pa.array` would import pandas, which takes longer than a small rollout.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rollmark.envs.ends import End
from rollmark.trajectories.batch import PART_BYTES, Batch

TIMINGS = ("reset_s", "step_s", "policy_s")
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
        # Older parts lack some of these.
        **dict.fromkeys(TIMINGS, pa.float64()),
        "failed_action": pa.string(),
        "score_found": pa.bool_(),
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
_DTYPES = {pa.int64(): np.int64, pa.int32(): np.int32, pa.float64(): np.float64}


def episode_tables(batches: Sequence[Batch]) -> Iterator[pa.Table]:
    columns = zip(*(row for batch in batches for row in batch.episodes), strict=True)
    yield pa.Table.from_arrays(list(map(_column, columns, EPISODES.types)), schema=EPISODES)


def step_tables(batches: Sequence[Batch]) -> Iterator[pa.Table]:
    """Made a few megabytes at a time."""
    episodes = [(row.episode, row.steps, row.end == End.DONE) for batch in batches for row in batch.episodes]
    numbers, lengths, done = np.array(episodes, np.int64).T
    pieces = [steps for batch in batches for steps in (*batch.pieces, batch.tail) if steps.rewards]
    ends = lengths.cumsum()
    starts = ends - lengths
    tables: list[pa.Table] = []
    first = size = 0
    for piece in pieces:
        rows = first + np.arange(len(piece.rewards))
        first += len(rows)
        owner = np.searchsorted(ends, rows, side="right")
        is_done = done[owner] & (rows == ends[owner] - 1)
        columns = [
            _array(pa.int64(), len(rows), None, numbers[owner]),
            _array(pa.int32(), len(rows), None, (rows - starts[owner]).astype(np.int32)),
            _lines(piece.observations),
            _lines(piece.actions),
            _array(pa.float64(), len(rows), None, piece.rewards),
            _lines(piece.env_rewards),
            _array(pa.bool_(), len(rows), None, np.packbits(is_done, bitorder="little")),
        ]
        tables.append(pa.Table.from_arrays(columns, schema=STEPS))
        if (size := size + piece.size) > PART_BYTES or piece is pieces[-1]:
            yield pa.concat_tables(tables)
            tables, size = [], 0


def _column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    present = np.packbits([value is not None for value in values], bitorder="little")
    if kind == pa.bool_():
        return _array(kind, len(values), present, np.packbits(values, bitorder="little"))
    if kind != pa.string():
        numbers = [0 if value is None else value for value in values]
        return _array(kind, len(values), present, np.array(numbers, _DTYPES[kind]))
    texts = [value.encode() if isinstance(value, str) else value or b"" for value in values]
    return _strings(b"".join(texts), np.cumsum([0, *map(len, texts)]), present)


def _lines(text: bytes) -> pa.Array:
    breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))
    joined = text.replace(b"\n", b"")
    return _strings(joined, np.concatenate([[0], breaks - np.arange(len(breaks)), [len(joined)]]), None)


def _strings(joined: bytes, offsets: np.ndarray, present: np.ndarray | None) -> pa.Array:
    if len(joined) < 2**31:
        return _array(pa.string(), len(offsets) - 1, present, offsets.astype(np.int32), joined)
    whole = _array(pa.large_string(), len(offsets) - 1, present, offsets, joined)
    return pa.array(whole.to_pylist(), pa.string())  # which cuts it into chunks


def _array(kind: pa.DataType, length: int, *buffers: Any) -> pa.Array:
    return pa.Array.from_buffers(
        kind, length, [None if one is None else pa.py_buffer(one) for one in buffers]
    )

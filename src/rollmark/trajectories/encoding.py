"""A part that an actor has encoded itself, so that the driver only stores it."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollmark.trajectories.batch import Batch, BatchTotals
from rollmark.trajectories.parts import write_part
from rollmark.trajectories.tables import EPISODES, STEPS, episode_tables, step_tables


class EncodedPart(NamedTuple):
    """The bytes of its two files, as arrays, which Ray hands to the driver without a copy."""

    steps: np.ndarray
    episodes: np.ndarray
    totals: BatchTotals


def encode_part(batch: Batch, run: str | None) -> EncodedPart:
    def encoded(schema: pa.Schema, tables: Any) -> np.ndarray:
        write_part(sink := pa.BufferOutputStream(), schema, tables([batch]), run)
        return np.frombuffer(sink.getvalue(), np.uint8)

    return EncodedPart(encoded(STEPS, step_tables), encoded(EPISODES, episode_tables), batch.totals())

"""Decides who encodes a batch as Parquet. Nodes share no disk, so the driver stores every part."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rollmark.trajectories.batch import PART_BYTES, Batch, pack
from rollmark.trajectories.trajectory import Trajectory

if TYPE_CHECKING:
    from rollmark.trajectories.encoding import EncodedPart

DRIVERS_SHARE = 2 * PART_BYTES  # the most that it encodes of one batch from each actor


class Shipping(NamedTuple):
    """An actor encodes a large batch as a part of its own. The driver gathers small ones, to save files."""

    run: str | None
    actors: int

    def pack(self, trajectories: Sequence[Trajectory]) -> "Batch | EncodedPart":
        batch = pack(trajectories)
        # A large episode crosses in pieces instead, so that it is never held twice.
        if batch.size * self.actors < DRIVERS_SHARE or any(one.pieces for one in trajectories):
            return batch
        from rollmark.trajectories.encoding import encode_part  # most actors never need Arrow

        return encode_part(batch, self.run)

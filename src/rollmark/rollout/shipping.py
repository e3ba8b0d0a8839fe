"""Decides who encodes a batch as Parquet. Nodes share no disk, so the driver stores every part."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rollmark.trajectories.batch import PART_BYTES, Batch, pack
from rollmark.trajectories.trajectory import Trajectory

if TYPE_CHECKING:
    from rollmark.trajectories.encoding import EncodedPart

DRIVERS_SHARE = 2 * PART_BYTES  # the most that it encodes of one batch from each actor
LIGHT_STEP_BYTES = 2048  # of one step from each actor; the driver keeps up with any number of such steps


class Shipping(NamedTuple):
    """An actor encodes a large batch as a part of its own. The driver gathers small ones, to save files."""

    run: str | None
    actors: int

    def pack(self, trajectories: Sequence[Trajectory]) -> "Batch | EncodedPart":
        batch = pack(trajectories).masked()
        # A large episode crosses in pieces instead, so that it is never held twice.
        if any(one.pieces for one in trajectories) or self._suits_the_driver(batch):
            return batch
        from rollmark.trajectories.encoding import encode_part  # most actors never need Arrow

        return encode_part(batch, self.run)

    def _suits_the_driver(self, batch: Batch) -> bool:
        """Encoding costs an actor about 65 MB, which a few actors with small steps need never pay."""
        size, steps = batch.size * self.actors, sum(row.steps for row in batch.episodes)
        return size < DRIVERS_SHARE or size < LIGHT_STEP_BYTES * steps

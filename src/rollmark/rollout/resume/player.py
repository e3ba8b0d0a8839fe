"""A policy on an env, for a folder: with its episodes it sends the files that they came from."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from rollmark.envs.spec import EnvSpec, Placement
from rollmark.rollout.env_player import EnvPlayer
from rollmark.rollout.policies import Policy
from rollmark.rollout.resume.files import Folders, named_weights
from rollmark.rollout.resume.sources import Earlier
from rollmark.rollout.resume.watch import FileWatch, Reading
from rollmark.rollout.shipping import Shipping
from rollmark.trajectories.batch import Batch
from rollmark.trajectories.trajectory import Steps, Trajectory

if TYPE_CHECKING:
    from rollmark.trajectories.encoding import EncodedPart


class Provenance(NamedTuple):
    folders: Folders
    texts: Collection[str]  # in the policy's code
    earlier: Earlier | None


class SourcedBatch(NamedTuple):
    batch: "Batch | EncodedPart"
    readings: list[Reading]

    @property
    def pieces(self) -> list[Steps]:
        return self.batch.pieces if isinstance(self.batch, Batch) else []


class WatchedPlayer(EnvPlayer):
    def __init__(
        self, spec: EnvSpec, policy: Policy, placement: Placement | None, seed: int, provenance: Provenance
    ) -> None:
        super().__init__(spec, policy, placement, seed)
        self._provenance = provenance
        self.shipping = Shipping(run=None, actors=1)  # replaced once the actors are counted
        self._watch: FileWatch | None = None  # the driver packs too, and has none

    def open(self) -> None:
        self._provenance.folders.find_here()
        self._watch = FileWatch(self._provenance.folders, self._is_deciding)
        super().open()

    def load(self) -> None:
        folders, texts, earlier = self._provenance
        assert self._watch
        of_env = len(self._watch.readings)
        for path in named_weights(texts, {os.getcwd(), *folders.paths.values()}):
            self._watch.add(str(path))
        self._watch.policy_is_loading = True
        super().load()
        self._watch.policy_is_loading = False
        if earlier:
            loaded = list(self._watch.readings)[of_env:]
            earlier.check(folders, [reading for reading in loaded if not reading[0].endswith(".py")])

    def pack(self, results: list[Trajectory]) -> Any:
        return SourcedBatch(
            self.shipping.pack(results), self._watch.take() if results and self._watch else []
        )

"""What an actor runs for a rollout that goes into a folder."""

from typing import Any

from rollmark.rollout.env_player import EnvPlayer
from rollmark.rollout.shipping import Shipping
from rollmark.trajectories.trajectory import Trajectory


class RecordingPlayer(EnvPlayer):
    shipping = Shipping(run=None, actors=1)  # replaced once the actors are counted

    def pack(self, results: list[Trajectory]) -> Any:
        return self.shipping.pack(results)

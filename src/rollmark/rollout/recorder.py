"""What an actor runs for a rollout that goes into a folder."""

from typing import Any

from rollmark.envs.spec import EnvSpec, Placement
from rollmark.rollout.env_player import EnvPlayer
from rollmark.rollout.policies import Policy
from rollmark.rollout.shipping import Shipping
from rollmark.trajectories.trajectory import Trajectory


class RecordingPlayer(EnvPlayer):
    def __init__(
        self, spec: EnvSpec, policy: Policy, placement: Placement | None, seed: int, shipping: Shipping
    ) -> None:
        super().__init__(spec, policy, placement, seed)
        self._shipping = shipping

    def pack(self, results: list[Trajectory]) -> Any:
        return self._shipping.pack(results)

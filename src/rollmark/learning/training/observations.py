"""The connectors that turn an env's observations into a network's inputs."""

import uuid
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2

CLIP = 10.0  # in deviations, as RLlib's own filter
EPSILON = 1e-6


def is_image(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def is_float_vector(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.low.dtype.kind == "f"


def can_encode(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict):
        return all(map(can_encode, space.values()))
    if isinstance(space, spaces.Tuple):
        return all(map(can_encode, space))
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


class Encode(ConnectorV2):
    """Flattens all but images. RLlib's own connector takes every Discrete space to start at 0."""

    def recompute_output_observation_space(self, observations: Any, actions: Any) -> spaces.Box:
        shape = observations.shape if is_image(observations) else (spaces.flatdim(observations),)
        self._pixel_range = None
        if is_image(observations) and observations.dtype == np.uint8:
            self._pixel_range = float(observations.low.min()), float(observations.high.max())
        return spaces.Box(-np.inf, np.inf, shape, np.float32)

    def __call__(self, *, batch: Any, episodes: list[Any], **_: Any) -> Any:
        encoded = [self._encode(episode.get_observations(-1)) for episode in episodes]
        for episode, observation in zip(episodes, self.adjust(encoded), strict=True):
            episode.observation_space = self.observation_space
            episode.set_observations(at_indices=-1, new_data=observation)
        return batch

    def adjust(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        return observations

    def _encode(self, observation: Any) -> np.ndarray:
        if self._pixel_range:
            low, high = self._pixel_range
            return (observation.astype(np.float32) - (low + high) / 2) * (2 / max(high - low, 1))
        if not is_image(self.input_observation_space):
            observation = spaces.flatten(self.input_observation_space, observation)
        return np.asarray(observation, np.float32)


@dataclass(frozen=True)
class Moments:
    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0  # the sum of squared distances from the mean

    @classmethod
    def of(cls, rows: np.ndarray) -> "Moments":
        mean = rows.mean(0)
        return cls(len(rows), mean, np.square(rows - mean).sum(0))

    @property
    def deviation(self) -> Any:
        return np.sqrt(self.squares / max(self.count - 1, 1))

    def merged(self, other: "Moments") -> "Moments":
        """Chan's formula."""
        if not other.count:
            return self
        count, distance = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + np.square(distance) * (self.count * other.count / count)
        return Moments(count, self.mean + distance * (other.count / count), squares)


class Normalize(Encode):
    """`observation_filter: MeanStdFilter`. RLlib's own merges the statistics of env runners wrongly.

    Each runner reports the moments of all that it has seen itself, so a report that comes late or twice does
    no harm. It must be the first connector, since RLlib pairs states with connectors by position, and skips
    those that have none. That is why it also encodes.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.moments = Moments()  # what it normalises by
        self.frozen = False
        self._id, self._own = uuid.uuid4().hex, Moments()
        self._reports: dict[str, Moments] = {}  # by runner, on the one that merges

    def adjust(self, observations: list[np.ndarray]) -> list[np.ndarray]:
        rows = np.array(observations, np.float64)
        if not self.frozen:
            new = Moments.of(rows)
            self.moments, self._own = self.moments.merged(new), self._own.merged(new)
        scaled = (rows - self.moments.mean) / (self.moments.deviation + EPSILON)
        return list(scaled.clip(-CLIP, CLIP).astype(np.float32))

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {"moments": vars(self.moments), "id": self._id, "own": vars(self._own)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.moments = Moments(**state["moments"])
        self.frozen = state.get("frozen", self.frozen)

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        self._reports.setdefault("restored", self.moments)  # from a checkpoint, if any
        for state in states:
            self._reports[state["id"]] = Moments(**state["own"])
        self.moments = reduce(Moments.merged, self._reports.values())
        return {"moments": vars(self.moments)}

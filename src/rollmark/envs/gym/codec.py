"""Translates between an env's JSON and Gymnasium's spaces."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from random import Random
from typing import Any

import numpy as np
from gymnasium import spaces

from rollmark.envs.actions import Actions
from rollmark.envs.episode import Episode
from rollmark.envs.gym import values as gym_values
from rollmark.envs.gym.action_spaces import OneOf, action_code
from rollmark.envs.gym.observation_spaces import ObservationCode
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault, TimedSession
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.envs.threads import GuardedSession
from rollmark.errors import RollmarkError

PROBED_TASKS = 8
PROBED_STEPS = 12
QUICK_STEP = 0.001


class Codec(ABC):
    """Picklable, so that one probe serves every process."""

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    has_mask = False
    quick = False  # whether most steps of the probe took under QUICK_STEP

    @abstractmethod
    def observation(self, observation: Json) -> Any: ...

    @abstractmethod
    def action(self, value: Any) -> Json: ...

    @abstractmethod
    def unaction(self, action: Json) -> Any: ...

    def mask(self, observation: Json) -> np.ndarray | None:
        return None


class GymCodec(Codec):
    def __init__(self, spec: EnvSpec) -> None:
        with gym_values.make_gym(str(spec.gym), spec.kwargs) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
        self._is_box = isinstance(self.observation_space, spaces.Box)
        self._listed = OneOf(spec.actions) if spec.actions else None
        if self._listed:
            self.action_space = self._listed.space

    def observation(self, observation: Json) -> Any:
        if self._is_box and type(value := observation["observation"]) is list:
            return np.array(value, self.observation_space.dtype)  # the common case, kept short
        return gym_values.from_json(self.observation_space, observation["observation"])

    def action(self, value: Any) -> Json:
        return self._listed.to_json(value) if self._listed else {"action": gym_values.to_json(value)}

    def unaction(self, action: Json) -> Any:
        if self._listed:
            return self._listed.from_json(action)
        return gym_values.from_json(self.action_space, action["action"])


class SchemaCodec(Codec):
    def __init__(self, spec: EnvSpec, schema: Json, observations: Sequence[Json]) -> None:
        self._actions = Actions(spec, schema)
        self._action_code = action_code(spec.name, self._actions, observations)
        self._observation_code = ObservationCode(spec, schema, observations)
        self.action_space = self._action_code.space
        self.observation_space = self._observation_code.space
        self.has_mask = bool(self._actions.mask_field) and isinstance(self._action_code, OneOf)

    def observation(self, observation: Json) -> np.ndarray:
        return self._observation_code.encode(observation)

    def action(self, value: Any) -> Json:
        return self._action_code.to_json(value)

    def unaction(self, action: Json) -> Any:
        return self._action_code.from_json(action)

    def mask(self, observation: Json) -> np.ndarray | None:
        if not (self.has_mask and isinstance(self._action_code, OneOf)):
            return None
        return np.array(self._actions.mask(self._action_code.values, observation), np.int8)


def describe(spec: EnvSpec, placement: Placement | None = None) -> Codec:
    with open_host(spec, placement) as host:
        return describe_on(host)


def describe_on(host: EnvHost) -> Codec:
    spec, schema = host.spec, host.schema()
    observations, step_seconds = _probe(host, Actions(spec, schema))
    codec = GymCodec(spec) if spec.gym else SchemaCodec(spec, schema, observations)
    codec.quick = bool(step_seconds and np.percentile(step_seconds, 75) < QUICK_STEP)
    return codec


def _probe(host: EnvHost, actions: Actions) -> tuple[list[Json], Sequence[float]]:
    """The observations of a few random steps, and the seconds that each step took."""
    spec, timed, last_fault = host.spec, TimedSession(host.connect), None
    observations = []
    episodes = max(3, min(len(spec.all_tasks), PROBED_TASKS))
    with closing(GuardedSession(timed)) as session:
        for number in range(episodes):
            act = actions.random_player(Random(number))
            try:
                first = session.reset(spec.reset_arguments(number, 0))
                episode = Episode(spec, first, scored=False, at_most=PROBED_STEPS)
                observations.append(episode.observation)
                while not episode.end:
                    episode.advance(session.step(act(episode.observation)))
                    observations.append(episode.observation)
            except Fault as fault:
                last_fault = fault
            if spec.gym and timed.step_seconds:
                break  # its spaces are known; only its pace was wanted
    if not observations:
        raise RollmarkError(f"{spec.name}: every reset fails: {last_fault}")
    return observations, timed.step_seconds

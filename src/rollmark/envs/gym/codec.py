"""Translates between an env's JSON and Gymnasium's spaces."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing, suppress
from random import Random
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rollmark.envs.actions import Actions
from rollmark.envs.episode import Episode
from rollmark.envs.gym.action_spaces import OneOf, action_code
from rollmark.envs.gym.observation_spaces import ObservationCode
from rollmark.envs.hosts.gym_app import values as gym_values
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.masks import FLAGS_FIELD
from rollmark.envs.scoring import Tally
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.envs.trainer_faults import MAX_STEPS_CHARGED, FaultPenalty
from rollmark.errors import RollmarkError, UsageError
from rollmark.phrasing import count
from rollmark.system.notes import note

PROBED_TASKS = 8
PROBED_STEPS = 12
_SIMULATORS = ("ale_py.", "gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")


class Codec(ABC):
    """Picklable, so that one probe serves every process."""

    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]
    penalty = FaultPenalty(MAX_STEPS_CHARGED)  # the probe replaces it; earlier checkpoints hold none
    has_mask = False
    unused_mask = ""  # why a mask that the env sends cannot be applied to the action space
    metadata: Json = {"render_modes": []}
    render_mode: str | None = None
    only_computes = False  # whether it is known to be a library's env that waits for nothing

    @abstractmethod
    def observation(self, observation: Json) -> Any: ...

    @abstractmethod
    def action(self, value: Any) -> Json: ...

    @abstractmethod
    def unaction(self, action: Json) -> Any: ...

    def mask(self, observation: Json) -> np.ndarray | None:
        return None


class GymCodec(Codec):
    def __init__(self, spec: EnvSpec, observations: Sequence[Json] = ()) -> None:
        with gym_values.make_gym(str(spec.gym), spec.kwargs) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.metadata, self.render_mode = dict(env.metadata), env.render_mode
            self.only_computes = _only_computes(env)
        masks = [observation[FLAGS_FIELD] for observation in observations if FLAGS_FIELD in observation]
        self.has_mask = any(masks)
        if masks and not isinstance(self.action_space, spaces.Discrete):
            self.unused_mask = _not_discrete(self.action_space)
        elif masks and not self.has_mask:
            self.unused_mask = "the env's mask is neither a flag for each action nor a list of actions"
        self._first = int(getattr(self.action_space, "start", 0)) if self.has_mask else 0
        self._is_box = isinstance(self.observation_space, spaces.Box)
        self._listed = OneOf(spec.listed_actions) if spec.listed_actions else None
        if self._listed:
            self.action_space = self._listed.space

    def observation(self, observation: Json) -> Any:
        value = observation["observation"]
        if self._is_box and type(value) is not dict:
            return np.asarray(value, self.observation_space.dtype)  # the common case, kept short
        return gym_values.from_json(self.observation_space, value)

    def action(self, value: Any) -> Json:
        return self._listed.to_json(value) if self._listed else {"action": gym_values.to_json(value)}

    def unaction(self, action: Json) -> Any:
        if self._listed:
            return self._listed.from_json(action)
        return gym_values.from_json(self.action_space, action["action"])

    def mask(self, observation: Json) -> np.ndarray | None:
        if not self.has_mask:
            return None
        mask = np.array(observation.get(FLAGS_FIELD) or (), np.int8)
        if self._listed and mask.size:
            mask = mask[[action["action"] - self._first for action in self._listed.values]]
        return mask if mask.any() else np.ones(self.action_space.n, np.int8)  # type: ignore[attr-defined]


class SchemaCodec(Codec):
    _warned = False

    def __init__(self, spec: EnvSpec, schema: Json, observations: Sequence[Json]) -> None:
        self._actions = Actions(spec, schema)
        self._action_code = action_code(spec.name, self._actions, observations)
        self._observation_code = ObservationCode(spec, schema, observations)
        self.action_space = self._action_code.space
        self.observation_space = self._observation_code.space
        self.has_mask = bool(self._actions.mask_field) and isinstance(self._action_code, OneOf)
        if self._actions.mask_field:
            self.unused_mask = self._obstacle_to_masks(observations)

    def _obstacle_to_masks(self, observations: Sequence[Json]) -> str:
        actions = self._actions
        if not isinstance(code := self._action_code, OneOf):
            return f"{_not_discrete(code.space)}. {actions.how_to_list()}"
        sent = [values for values in map(actions.allowed_values, observations) if values]
        if sent and not any(any(actions.matches(code.values, values)) for values in sent):
            return f"{actions.mask_field} holds {sent[0][0]!r}, which is no value of {actions.main_field}"
        return ""

    def observation(self, observation: Json) -> np.ndarray:
        return self._observation_code.encode(observation)

    def action(self, value: Any) -> Json:
        return self._action_code.to_json(value)

    def unaction(self, action: Json) -> Any:
        return self._action_code.from_json(action)

    def mask(self, observation: Json) -> np.ndarray | None:
        if not (self.has_mask and isinstance(self._action_code, OneOf)):
            return None
        actions, listed = self._actions, self._action_code.values
        allowed = actions.allowed_values(observation)
        mask = np.array(actions.matches(listed, allowed), np.int8)
        if not (actions.listed or self._warned) and np.count_nonzero(mask) < len(allowed):
            self._warned = True
            known = count(len(listed), "action")
            found = f"{actions.mask_field} goes beyond the {known} that a few random steps showed"
            note(f"{found}, and the others are never taken. {actions.how_to_list()}")
        return mask if mask.any() else np.ones_like(mask)  # as at an episode's end


def _only_computes(env: gymnasium.Env[Any, Any]) -> bool:
    if env.spec is None or env.spec.additional_wrappers or env.render_mode:
        return False
    return isinstance(env.spec.entry_point, str) and env.spec.entry_point.startswith(_SIMULATORS)


def _not_discrete(space: spaces.Space[Any]) -> str:
    return f"a mask needs Discrete actions, and these are {type(space).__name__}"


def describe(spec: EnvSpec, placement: Placement | None = None) -> Codec:
    with open_host(spec, placement) as host:
        return describe_on(host)


def describe_on(host: EnvHost) -> Codec:
    spec, schema = host.spec, host.schema()
    penalty = FaultPenalty(spec.max_steps)
    observations = _probe(host, Actions(spec, schema), penalty)
    codec = GymCodec(spec, observations) if spec.gym else SchemaCodec(spec, schema, observations)
    codec.penalty = penalty
    return codec


def _probe(host: EnvHost, actions: Actions, penalty: FaultPenalty) -> list[Json]:
    """The observations of a few random steps."""
    spec, last_fault = host.spec, None
    observations = []
    episodes = max(3, min(len(spec.all_tasks), PROBED_TASKS))
    with closing(host.session()) as session:
        for number in range(episodes):
            act = actions.random_player(Random(number))
            replies: list[Reply] = []
            try:
                first = session.reset(spec.reset_arguments(number, 0))
                episode = Episode(spec, first, scored=False, at_most=PROBED_STEPS)
                observations.append(episode.observation)
                while not episode.end:
                    replies.append(session.step(act(episode.observation)))
                    episode.advance(replies[-1])
                    observations.append(episode.observation)
            except Fault as fault:
                last_fault = fault
            with suppress(Fault, UsageError):  # a bad score is reported by the step that needs it
                tally = Tally(spec.score)
                rewards = [tally.add(reply) for reply in replies]
                penalty.observe([*rewards, tally.finish()], finished=False)
            if spec.gym and replies:
                break  # its spaces are known
    if not observations:
        raise RollmarkError(f"{spec.name}: every reset fails: {last_fault}")
    return observations

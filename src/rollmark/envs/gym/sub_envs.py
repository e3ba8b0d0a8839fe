"""What the Gymnasium Env and VectorEnv share: sessions that speak in spaces and survive faults."""

import copy
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from rollmark import phrasing
from rollmark.envs.actions import MAX_LISTED_ACTIONS
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.gym.codec import Codec, describe_on
from rollmark.envs.hosts.embedded import EmbeddedHost
from rollmark.envs.hosts.gym_app import extras
from rollmark.envs.hosts.gym_app.values import with_arrays
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.hosts.wire import allow_sockets
from rollmark.envs.session import Fault, Reply, Session, encode
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.envs.threads import Call, SessionGroup, UnguardedGroup
from rollmark.envs.trainer_faults import FaultCounter, FaultPenalty
from rollmark.envs.variables import OwnVariables
from rollmark.errors import RollmarkError, UsageError

RESET_ATTEMPTS = 3
RAW_OBSERVATION = "raw_observation"  # its key in `info`

Transition = tuple[Any, float, bool, bool, Json]


class SubEnv:
    """One env's series of episodes, in the codec's spaces."""

    def __init__(
        self,
        spec: EnvSpec,
        codec: Codec,
        number: int,
        mask_observations: bool,
        training: bool,
        penalty: FaultPenalty,
        faults: FaultCounter,
    ) -> None:
        self._penalty, self._faults = penalty, faults  # shared by the envs of one vector env
        self._rewards: list[float] = []
        self._spec, self._codec, self._mask_observations = spec, codec, mask_observations
        self._training = training
        self._request = {extras.KEY: True} if spec.gym and not training else {}
        self._extras = extras.NONE
        self._number = number - 1
        self._needs_seed = not spec.gym  # Gymnasium envs carry their generator on, and some are slow to seed
        self._random = np.random.default_rng()
        self.playing = self.over_at_reset = False
        self.observation: Any = None
        self.mask: np.ndarray | None = None

    @property
    def frame(self) -> Any:
        return self._extras.frame

    def next_arguments(self, seed: int | None = None, options: Json | None = None) -> Json:
        """A seed fixes this episode's task and seed, and those of all that follow."""
        if seed is None:
            self._number += 1
            seed = int(self._random.integers(2**31)) if self._needs_seed else None
        else:
            self._random, _ = seeding.np_random(seed)
            self._number = seed
        self._needs_seed = not self._spec.gym
        return {"seed": seed, **self._spec.task(self._number), **(options or {}), **self._request}

    def begin(self, reply: Reply) -> Transition:
        info = self._see(reply)
        self._episode, self.playing = Episode(self._spec, reply), True
        self.over_at_reset = self._episode.end is not None
        self._rewards = []
        return self.observation, 0.0, False, False, info

    def advance(self, reply: Reply | Fault) -> Transition:
        if isinstance(reply, Fault):
            return self._cut_short(reply)
        try:
            if self.over_at_reset:  # Gymnasium's reset can neither end an episode nor pay
                info, reward = self._see(self._episode.reply), self._episode.score
            else:
                info, reward = self._see(reply), self._episode.advance(reply)
        except Fault as fault:
            return self._cut_short(fault)
        self._rewards.append(reward)
        if (end := self._episode.end) is None:
            return self.observation, reward, False, False, info
        self.playing = False
        self._penalty.observe(self._rewards, finished=True)
        self._faults.add_scored()
        info.update(end=str(end), score=self._episode.score)
        return self.observation, reward, end is End.DONE, end is not End.DONE or self._extras.truncated, info

    def _cut_short(self, fault: Fault) -> Transition:
        self.playing = False
        self._needs_seed = True  # the env that replaces this one has no generator to carry on
        self.observation = copy.deepcopy(self.observation)  # the caller may have kept the last one
        info: Json = {} if self.mask is None else {"action_mask": self.mask.copy()}
        info |= {"end": str(fault.end), "error": fault.cause}
        self._faults.add_fault(fault.cause)
        self._penalty.observe(self._rewards, finished=False)
        return self.observation, self._penalty.reward, False, True, info

    def _see(self, reply: Reply) -> Json:
        raw = reply["observation"]
        self.observation = self._codec.observation(raw)
        if self._request:
            self._extras = extras.take(raw)
            if raw["observation"] is not self.observation:
                raw["observation"] = with_arrays(raw["observation"], self.observation)
        info = {} if self._training else {**self._extras.info, RAW_OBSERVATION: raw}
        if self._codec.has_mask and (mask := self._codec.mask(raw)) is not None:
            self.mask = mask
            keeps_own_mask = "action_mask" in info and not (self._spec.listed_actions or self._spec.mask)
            if not keeps_own_mask:
                info["action_mask"] = mask.copy()
            if self._mask_observations:
                self.observation = {"action_mask": mask.astype(np.float32), "observations": self.observation}
        return info


class SubEnvs:
    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        placement: Placement | None,
        *,
        codec: Codec | None = None,
        mask_observations: bool = False,
        training: bool = False,
    ) -> None:
        """With `training`, `info` holds only what a learner reads, and the process is taken to be ours.

        Embedded envs then keep their variables set.
        """
        if count < 1:
            raise UsageError(f"num_envs must be at least 1, not {count}")
        self._name, self._closed = spec.name, False
        self._known_calls: dict[Any, Call] = {}
        variables = OwnVariables(spec)
        with nullcontext() if training else variables.learned(), ExitStack() as on_error:
            host = open_host(spec, placement)
            self._close_host = on_error.callback(weakref.finalize(self, host.close))
            self.codec = codec or describe_on(host)
            if isinstance(host, UrlHost):
                host.queues = False
                if count > 1 and (free := host.room(count)) < count:
                    raise UsageError(
                        f"{host.url} has room for {phrasing.count(free, 'session')}, not for num_envs={count}"
                    )
            on_error.pop_all()
        self._variables = variables if variables.values and host.placement == "embedded" else None
        penalty, self._faults = copy.copy(self.codec.penalty), FaultCounter(spec.name)
        self.envs = [
            SubEnv(host.spec, self.codec, number, mask_observations, training, penalty, self._faults)
            for number in range(count)
        ]
        self._group = _group_for(host, self.codec, count, training)
        weakref.finalize(self, self._group.stop)
        self.action_space, self.observation_space = self.codec.action_space, self.codec.observation_space
        if mask_observations and isinstance(self.action_space, spaces.Discrete) and self.codec.has_mask:
            mask_space = spaces.Box(0, 1, (int(self.action_space.n),), np.float32)
            self.observation_space = spaces.Dict(action_mask=mask_space, observations=self.observation_space)

    def reset(self, seeds: Mapping[int, int | None], options: Json | None) -> dict[int, Transition]:
        """Resets the sub-envs whose numbers are in `seeds`."""
        calls = [
            (Session.reset, env.next_arguments(seeds[number], options)) if number in seeds else None
            for number, env in enumerate(self.envs)
        ]
        replies = self._call(calls)
        return {number: self._begin(self.envs[number], calls[number], replies[number]) for number in seeds}

    def step(self, actions: Sequence[Any]) -> list[Transition]:
        """A sub-env whose episode has ended starts the next one instead."""
        # Every action first, so that a bad one leaves all the sub-envs as they were.
        calls = list(map(self._step_call, self.envs, actions))
        if None not in calls:
            return list(map(SubEnv.advance, self.envs, self._call(calls)))
        calls = [
            call if env.playing else (Session.reset, env.next_arguments())
            for env, call in zip(self.envs, calls, strict=True)
        ]
        return [
            self._begin(env, call, reply) if call and call[0] is Session.reset else env.advance(reply)
            for env, call, reply in zip(self.envs, calls, self._call(calls), strict=True)
        ]

    def masks(self) -> np.ndarray:
        if not isinstance(self.action_space, spaces.Discrete):
            raise UsageError(f"{self._name}: masks need a Discrete action space, not {self.action_space}")
        everything = np.ones(int(self.action_space.n), np.bool_)
        return np.array([everything if env.mask is None else env.mask for env in self.envs], bool)

    def close(self) -> None:
        self._closed = True
        with ExitStack() as cleanup:
            if self._variables:
                cleanup.enter_context(self._variables.applied())
            cleanup.callback(self._close_host)
            self._group.close()

    def _step_call(self, env: SubEnv, action: Any) -> Call | None:
        """A numbered action is written as JSON only once."""
        if not env.playing:
            return None
        is_number = type(action) is int or type(action) is np.int64
        if not (is_number and (call := self._known_calls.get(action))):
            call = Session.step, self.codec.action(action)
            if is_number and len(self._known_calls) < MAX_LISTED_ACTIONS:
                with suppress(Fault):  # the session will name it
                    self._known_calls[action] = Session.step, encode(call[1])
        return None if env.over_at_reset else call

    def _call(self, calls: Sequence[Call | None]) -> list[Any]:
        if self._closed:
            raise gymnasium.error.ClosedEnvironmentError(f"{self._name} was closed")
        if self._variables is None:
            return self._group.call(calls)
        with self._variables.applied():
            return self._group.call(calls)

    def _begin(self, env: SubEnv, call: Call | None, reply: Reply | Fault) -> Transition:
        for attempt in range(RESET_ATTEMPTS):
            if attempt:
                calls = [call if other is env else None for other in self.envs]
                reply = self._call(calls)[self.envs.index(env)]
            try:
                if not isinstance(reply, Fault):
                    return env.begin(reply)
            except Fault as fault:
                reply = fault
            self._faults.add_fault(f"reset failed: {reply}")
        env.playing = False
        raise RollmarkError(f"{self._name}: reset failed {RESET_ATTEMPTS} times: {reply}")


def _group_for(host: EnvHost, codec: Codec, count: int, training: bool) -> SessionGroup | UnguardedGroup:
    allow_sockets(count)
    sessions = [Session(host.connect) for _ in range(count)]
    if isinstance(host, EmbeddedHost) and host.spec.gym:
        from rollmark.envs.gym.direct import direct_factory  # imports OpenEnv

        host.factory = direct_factory(host.spec, training)
        if codec.only_computes:
            return UnguardedGroup(sessions)
    return host.group(sessions)

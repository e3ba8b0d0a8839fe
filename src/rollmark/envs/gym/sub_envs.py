"""What the Gymnasium Env and VectorEnv share: sessions that speak in spaces and survive faults."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.gym.codec import Codec, describe_on
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.session import Call, Fault, Reply, Session
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.envs.threads import SessionGroup, skip
from rollmark.errors import RollmarkError, UsageError

RESET_ATTEMPTS = 3

Transition = tuple[Any, float, bool, bool, Json]


class SubEnv:
    """One env's series of episodes, in the codec's spaces."""

    def __init__(self, spec: EnvSpec, codec: Codec, number: int, mask_observations: bool) -> None:
        self._spec, self._codec, self._mask_observations = spec, codec, mask_observations
        self._number = number - 1
        self._random = np.random.default_rng()
        self.playing = self.over_at_reset = False
        self.mask: np.ndarray | None = None

    def next_arguments(self, seed: int | None = None, options: Json | None = None) -> Json:
        """A seed fixes this episode's task and seed, and those of all that follow."""
        self._number = self._number + 1 if seed is None else seed
        if seed is not None:
            self._random, _ = seeding.np_random(seed)
        elif not self._spec.gym:  # Gymnasium envs carry their generator on, and some are slow to seed
            seed = int(self._random.integers(2**31))
        return {"seed": seed, **self._spec.task(self._number), **(options or {})}

    def begin(self, reply: Reply) -> Transition:
        info = self._see(reply)
        self._episode, self.playing = Episode(self._spec, reply), True
        self.over_at_reset = self._episode.end is not None
        return self._observation, 0.0, False, False, info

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
        if (end := self._episode.end) is None:
            return self._observation, reward, False, False, info
        self.playing = False
        info.update(end=str(end), score=self._episode.score)
        return self._observation, reward, end is End.DONE, end is not End.DONE, info

    def _cut_short(self, fault: Fault) -> Transition:
        self.playing = False
        info = {} if self.mask is None else {"action_mask": self.mask}
        return self._observation, 0.0, False, True, {**info, "end": str(fault.end), "error": fault.cause}

    def _see(self, reply: Reply) -> Json:
        self._observation = self._codec.observation(reply["observation"])
        if not self._codec.has_mask:
            return {}
        self.mask = mask = self._codec.mask(reply["observation"])
        if self._mask_observations and mask is not None:
            self._observation = {"action_mask": mask.astype(np.float32), "observations": self._observation}
        return {"action_mask": mask}


class SubEnvs:
    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        placement: Placement | None,
        *,
        codec: Codec | None = None,
        mask_observations: bool = False,
        inline: bool = False,
    ) -> None:
        """With `inline`, quick embedded envs run on the calling thread: see MainThread."""
        if count < 1:
            raise UsageError(f"num_envs must be at least 1, not {count}")
        self._name = spec.name
        host = open_host(spec, placement)
        self._close_host = weakref.finalize(self, host.close)
        self.codec = codec or describe_on(host)
        if isinstance(host, UrlHost):
            host.queues = False
            if count > 1 and (free := host.room(count)) < count:
                raise UsageError(f"{host.url} has room for {free} session(s), not for num_envs={count}")
        self.envs = [SubEnv(spec, self.codec, number, mask_observations) for number in range(count)]
        share_thread = self.codec.quick and host.placement == "embedded" and host.room(count) == count
        sessions = [Session(host.connect) for _ in range(count)]
        self._group = SessionGroup(sessions, share_thread=share_thread, inline=inline)
        weakref.finalize(self, self._group.stop)
        self.action_space, self.observation_space = self.codec.action_space, self.codec.observation_space
        if mask_observations and isinstance(self.action_space, spaces.Discrete) and self.codec.has_mask:
            mask_space = spaces.Box(0, 1, (int(self.action_space.n),), np.float32)
            self.observation_space = spaces.Dict(action_mask=mask_space, observations=self.observation_space)

    def reset(self, seeds: Sequence[int | None], options: Json | None) -> list[Transition]:
        pairs = zip(self.envs, seeds, strict=True)
        return self._play([(Session.reset, env.next_arguments(seed, options)) for env, seed in pairs])

    def step(self, actions: Sequence[Any]) -> list[Transition]:
        """A sub-env whose episode has ended starts the next one instead."""
        encode = self.codec.action
        return self._play(
            [
                (skip if env.over_at_reset else Session.step, encode(action))
                if env.playing
                else (Session.reset, env.next_arguments())
                for env, action in zip(self.envs, actions, strict=True)
            ]
        )

    def masks(self) -> np.ndarray:
        if not isinstance(self.action_space, spaces.Discrete):
            raise UsageError(f"{self._name}: masks need a Discrete action space, not {self.action_space}")
        everything = np.ones(int(self.action_space.n), np.bool_)
        return np.array([everything if env.mask is None else env.mask for env in self.envs], bool)

    def close(self) -> None:
        self._group.close()
        self._close_host()

    def _play(self, calls: list[Call]) -> list[Transition]:
        replies = self._group.call(calls)
        return [
            self._begin(env, call, reply) if call[0] is Session.reset else env.advance(reply)
            for env, call, reply in zip(self.envs, calls, replies, strict=True)
        ]

    def _begin(self, env: SubEnv, call: Call, reply: Reply | Fault) -> Transition:
        for attempt in range(RESET_ATTEMPTS):
            if attempt:
                calls = [call if other is env else (skip, None) for other in self.envs]
                reply = self._group.call(calls)[self.envs.index(env)]
            try:
                if not isinstance(reply, Fault):
                    return env.begin(reply)
            except Fault as fault:
                reply = fault
        raise RollmarkError(f"{self._name}: reset failed {RESET_ATTEMPTS} times: {reply}")

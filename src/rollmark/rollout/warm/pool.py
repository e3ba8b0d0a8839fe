"""Turns each call of `play` into a request, and keeps count of the tasks and seeds that are used up."""

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray

from rollmark.envs.exact_json import loads
from rollmark.envs.session import Fault, encode
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.errors import UsageError
from rollmark.rollout.actors.cluster_watch import reaching_the_cluster
from rollmark.rollout.actors.pool import SLOTS_PER_ACTOR, actors_for, check_counts
from rollmark.rollout.env_player import check_seed, fit_to_url
from rollmark.rollout.policies import Policy, pickled
from rollmark.rollout.snapshot import snapshot
from rollmark.rollout.warm.calls import Call, Dispatcher
from rollmark.rollout.warm.player import MAX_EPISODES, Request, WarmPlayer
from rollmark.rollout.warm.stream import EpisodeStream
from rollmark.system.notes import note_once


class WarmPool:
    """Needs a Ray driver."""

    def __init__(
        self,
        spec: EnvSpec,
        seed: int,
        placement: Placement | None,
        concurrency: int | None,
        actors: int | None,
    ) -> None:
        self._spec, self._seed = spec, seed
        self._calls = self._groups = self._episodes = 0
        self._next_tasks: dict[bytes, int] = {}  # by the digest of a list that is partly played
        self._counting = threading.Lock()
        if spec.url:
            concurrency, actors = fit_to_url(spec, concurrency or SLOTS_PER_ACTOR, actors)
        player = WarmPlayer(spec, placement)
        self._dispatcher = Dispatcher(player, actors or actors_for(player.cpus, concurrency), concurrency)

    def wait_for_actors(self) -> None:
        self._dispatcher.wait_for_actors()

    def play(
        self,
        policy: Policy,
        episodes: int,
        group_size: int,
        tasks: Sequence[Mapping[str, Any]] | None,
        seed: int | None,
    ) -> EpisodeStream:
        self._dispatcher.check()
        check_counts(episodes=episodes, group_size=group_size)
        if episodes > MAX_EPISODES:
            raise UsageError(f"a call plays at most {MAX_EPISODES:,} episodes")
        if episodes % group_size:
            raise UsageError(f"episodes ({episodes}) must be a multiple of group_size ({group_size})")
        if seed is not None:
            check_seed(seed)
        episodes, group_size = int(episodes), int(group_size)
        own_tasks = None if tasks is None else _checked(tasks)
        with reaching_the_cluster():
            payload = ray.put(_payload(own_tasks, policy))
        with self._counting:
            number, self._calls = self._calls, self._calls + 1
            if seed is None:
                first_task = self._take_tasks(own_tasks, episodes // group_size)
                first_seed, first_policy_seed = self._seed + self._groups, self._seed + self._episodes
                self._groups += episodes // group_size
                self._episodes += episodes
            else:
                first_task, first_seed, first_policy_seed = 0, int(seed), int(seed)
        request = Request(number, group_size, first_task, first_seed, first_policy_seed, payload)
        call = Call(request, own_tasks or self._spec.all_tasks, episodes)
        self._dispatcher.submit(call)
        return EpisodeStream(call, self._dispatcher.wake)

    def close(self) -> None:
        self._dispatcher.close()

    def _take_tasks(self, own_tasks: list[Json] | None, groups: int) -> int:
        """The index of the first. Each list keeps its own place, so that calls with another skip nothing."""
        digest = hashlib.sha256(json.dumps(own_tasks, sort_keys=True).encode()).digest()
        first = self._next_tasks.pop(digest, 0)
        if following := (first + groups) % (len(own_tasks or self._spec.all_tasks) or 1):
            self._next_tasks[digest] = following
        return first


def _payload(tasks: list[Json] | None, policy: Policy) -> bytes:
    try:
        return snapshot((tasks, policy))
    except Exception as error:  # its module may hold what cannot be pickled, such as a client
        payload = pickled((tasks, policy))
        note_once(
            f"the policy {policy.identity} uses a module that cannot be copied ({type(error).__name__}: "
            f"{error}). Each actor imports it once, and sees no later change to its globals or class "
            "attributes. Pass weights as arguments, with functools.partial"
        )
        return payload


def _checked(tasks: Sequence[Mapping[str, Any]]) -> list[Json]:
    """A copy, in JSON's types."""
    listed = list(tasks) if isinstance(tasks, Iterable) else []
    if not listed or not all(isinstance(task, Mapping) for task in listed):
        raise UsageError(
            f"tasks must be a list of arguments for reset, such as [{{'level': 1}}], not {tasks!r:.80}"
        )
    try:
        return [loads(encode(dict(task))) for task in listed]
    except Fault as fault:
        raise UsageError(fault.cause.replace("the action", "a task")) from None

"""Plays numbered episodes on Ray actors, so that each ends in exactly one result.

The driver hands out episode numbers and takes in batches. It sees no single step.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import ray

from rollmark.envs.ends import End
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import last_lines
from rollmark.rollout.actors.actor import ActorUpdate, EnvActor
from rollmark.rollout.actors.player import ATTEMPTS, Player
from rollmark.rollout.actors.schedule import Assignment, Schedule

BACKLOG_SECONDS = 1  # of queued work, so that an actor never waits for the driver
MIN_BACKLOG = 8  # slower episodes are handed out singly, to whichever slot frees first
SLOTS_PER_ACTOR = 64  # that one core keeps up with, where episodes mostly wait for a server or a model
RATE_SECONDS = 0.4
MAX_FAILED_STARTS = 5
START_TIMEOUT = 2400  # covers a node's launch, and installing requirements
CLOSE_TIMEOUT = 60


def run_episodes(
    player: Player,
    episodes: Iterable[int],
    sink: Callable[[Any], None],
    *,
    concurrency: int | None = None,
    actors: int | None = None,
) -> None:
    """`concurrency` caps the episodes in flight across the cluster.

    `sink` gets each packed batch on the driver. Batches come several times a second, and may be empty.
    """
    for name, number in {"concurrency": concurrency, "actors": actors}.items():
        if number is not None and number < 1:
            raise UsageError(f"{name} must be at least 1, not {number}")
    schedule = Schedule(episodes, ATTEMPTS)
    count = schedule.count(up_to=actors or _actors_for(player, concurrency or 1))
    count = min(count, concurrency or count)
    shares = [concurrency and len(range(number, concurrency, count)) for number in range(count)]
    with closing(ActorPool(player, schedule, sink)) as pool:
        for slots in shares:
            pool.add_actor(slots)
        pool.run()


def _actors_for(player: Player, concurrency: int) -> int:
    if not player.cpus:
        return max(sum(node["Alive"] for node in ray.nodes()), math.ceil(concurrency / SLOTS_PER_ACTOR))
    return max(1, int(ray.cluster_resources().get("CPU", 0) / player.cpus))


@dataclass(eq=False)
class _ActorState:
    handle: Any
    fixed_slots: int | None
    failed_starts: int
    slots: int = 0  # none until it has opened
    held: dict[int, Assignment] = field(default_factory=dict)
    asked_at: float = field(default_factory=time.monotonic)
    episodes_per_second: float = 0
    retiring: bool = False

    def note_progress(self, episodes: int) -> None:
        """A moving average over time, so that one quick answer counts for little."""
        seconds = time.monotonic() - self.asked_at
        weight = 1 - math.exp(-seconds / RATE_SECONDS)
        self.episodes_per_second += weight * (episodes / seconds - self.episodes_per_second)


class ActorPool:
    """Keeps its actors supplied with episodes, and replaces those that die or hang."""

    def __init__(self, player: Player, schedule: Schedule, sink: Callable[[Any], None]) -> None:
        self._player, self._schedule, self._sink = player, schedule, sink
        self._actor_class = ray.remote(num_cpus=player.cpus, scheduling_strategy="SPREAD")(EnvActor)
        self._actors: list[_ActorState] = []
        self._calls: dict[Any, _ActorState] = {}

    def add_actor(self, slots: int | None, failed_starts: int = 0) -> None:
        actor = _ActorState(self._actor_class.remote(self._player, slots), slots, failed_starts)
        self._actors.append(actor)
        self._calls[actor.handle.open.remote()] = actor

    def run(self) -> None:
        while self._schedule.count(up_to=1) or any(actor.held for actor in self._actors):
            answered, _ = ray.wait(list(self._calls), timeout=1)
            for call in answered:
                actor = self._calls.pop(call)
                try:
                    update = ray.get(call)
                except ray.exceptions.RayTaskError:
                    raise  # our bug, not a death
                except ray.exceptions.RayError as error:
                    self._replace(actor, End.LOST, f"its actor died: {last_lines(error):.300}")
                else:
                    self._take_in(actor, update)
                    self._hand_out(actor)
            self._replace_the_silent()

    def close(self) -> None:
        try:
            if calls := [actor.handle.close.remote() for actor in self._actors if actor.slots]:
                ray.wait(calls, num_returns=len(calls), timeout=CLOSE_TIMEOUT)
        finally:
            for actor in self._actors:
                ray.kill(actor.handle)

    def _take_in(self, actor: _ActorState, update: ActorUpdate) -> None:
        if actor.slots:
            self._sink(update.batch)
            actor.note_progress(len(update.settled))
        if update.failure:
            actor.slots = update.slots
            raise update.failure
        for episode in update.settled:
            del actor.held[episode]
        for episode in update.faulted:
            self._schedule.retry(actor.held.pop(episode))
        for episode in update.unplayed:
            self._schedule.put_back(actor.held.pop(episode))
        actor.slots, actor.retiring = update.slots, update.retiring

    def _hand_out(self, actor: _ActorState) -> None:
        if actor.retiring and not actor.held:
            return self._replace(actor, End.TIMEOUT, "its env hung")
        assignments = []
        if not actor.retiring:
            room = actor.slots + self._backlog(actor) - len(actor.held)
            assignments = self._schedule.take(room, actor.held.values())
            actor.held.update((assignment.episode, assignment) for assignment in assignments)
        actor.asked_at = time.monotonic()
        self._calls[actor.handle.exchange.remote(assignments)] = actor

    def _backlog(self, actor: _ActorState) -> int:
        """Near the end no actor takes more than its share."""
        wanted = int(actor.episodes_per_second * BACKLOG_SECONDS)
        if wanted < MIN_BACKLOG:
            return 0
        return self._schedule.count(up_to=wanted * len(self._actors)) // len(self._actors)

    def _replace_the_silent(self) -> None:
        """An env that hangs while holding the interpreter's lock stops its whole actor."""
        now, limit = time.monotonic(), self._player.max_silence
        if not any(actor.slots or now - actor.asked_at < START_TIMEOUT for actor in self._actors):
            raise InfraError(f"no env actor was ready after {START_TIMEOUT} s; has the cluster a free CPU?")
        for call, actor in list(self._calls.items()):
            if limit and actor.slots and now - actor.asked_at > limit and not ray.wait([call], timeout=0)[0]:
                del self._calls[call]
                self._replace(actor, End.TIMEOUT, f"its actor did not answer for {limit:g} s")

    def _replace(self, actor: _ActorState, end: End, cause: str) -> None:
        ray.kill(actor.handle)
        self._actors.remove(actor)
        failed_starts = 0 if actor.slots else actor.failed_starts + 1
        if failed_starts == MAX_FAILED_STARTS:
            raise RollmarkError(f"the env could not be started, {failed_starts} times in a row: {cause}")
        for last in self._schedule.after_death(actor.held.values()):
            self._sink(self._player.pack([self._player.give_up(last.episode, last.attempt, end, cause)]))
        self.add_actor(actor.fixed_slots, failed_starts)

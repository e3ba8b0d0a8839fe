"""Plays numbered episodes on Ray actors, so that each ends in exactly one result.

The driver hands out episode numbers and takes in batches. It sees no single step.
"""

import math
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import ray

from rollmark.envs.ends import End
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import last_lines
from rollmark.rollout.actors.actor import ActorUpdate, EnvActor, Supply
from rollmark.rollout.actors.cluster_watch import ClusterWatch, reaching_the_cluster
from rollmark.rollout.actors.player import ATTEMPTS, Player
from rollmark.rollout.actors.schedule import Assignments, Schedule
from rollmark.system.deadline import Deadline
from rollmark.system.notes import note
from rollmark.trajectories.faults import FailedAttempt

POLL_SECONDS = 0.5
MAX_POLLS_PER_SECOND = 100  # of all actors together; each may bring a part, which costs two syncs
BACKLOG_POLLS = 2  # of queued work, so that an actor never waits for the driver
MIN_BACKLOG = 8  # slower episodes are handed out singly, to whichever slot frees first
SLOTS_PER_ACTOR = 64  # that one core keeps up with, where episodes mostly wait for a server or a model
FEW_ACTORS = 8
RATE_SECONDS = 0.4
MAX_FAILED_STARTS = 5
NODE_TIMEOUT = 2400  # covers a node's launch, and installing requirements
CLOSE_TIMEOUT = 60
_NEXT_STAGE = {"arrive": "open", "open": "load"}

OnFaults = Callable[[list[FailedAttempt]], None]


def run_episodes(
    player: Player,
    episodes: Iterable[int],
    sink: Callable[[Any], None],
    *,
    concurrency: int | None = None,
    actors: int | None = None,
    on_start: Callable[[], None] = lambda: None,
    on_faults: OnFaults = lambda faults: None,
) -> None:
    """`concurrency` caps the episodes in flight across the cluster.

    `sink` gets each packed batch on the driver. Batches come at each poll, and may be empty.
    `on_start` is called as the first episode is handed out, and `on_faults` with the attempts that failed.
    """
    check_counts(concurrency=concurrency, actors=actors)
    schedule = Schedule(episodes, ATTEMPTS)
    count = schedule.count(up_to=actors or actors_for(player.cpus, concurrency))
    poll = max(POLL_SECONDS, min(count, concurrency or count) / MAX_POLLS_PER_SECOND)
    pace = {"poll_seconds": poll, "backlog_seconds": BACKLOG_POLLS * poll}
    with closing(ActorPool(player, schedule, sink, on_start=on_start, on_faults=on_faults, **pace)) as pool:
        pool.add_actors(count, concurrency)
        while pool.has_work():
            pool.advance(1)


def check_counts(**counts: int | None) -> None:
    for name, number in counts.items():
        if number is not None and (not isinstance(number, Integral) or number < 1):
            raise UsageError(f"{name} must be a whole number, at least 1, not {number!r}")


def actors_for(cpus_each: float, concurrency: int | None) -> int:
    if not cpus_each:
        nodes = sum(node["Alive"] for node in ray.nodes())
        return max(nodes, math.ceil((concurrency or 1) / SLOTS_PER_ACTOR))
    return max(1, int(ray.cluster_resources().get("CPU", 0) / cpus_each))


@dataclass(eq=False)
class _ActorState:
    handle: Any
    fixed_slots: int | None
    failed_starts: int
    stage: str = "arrive"  # the method of EnvActor that was called last
    slots: int = 0  # none until it has loaded
    held: Assignments = field(default_factory=dict)
    known: set[int] = field(default_factory=set)  # for `Schedule.news`
    update: ActorUpdate = field(default_factory=lambda: ActorUpdate(notes=[]))  # its last
    asked_at: float = field(default_factory=time.monotonic)
    supplied_at: float = 0  # when its last exchange began
    episodes_per_second: float = 0
    retiring: bool = False

    def note_progress(self, episodes: int) -> None:
        """A moving average over time, so that one quick answer counts for little."""
        seconds = time.monotonic() - self.supplied_at
        weight = 1 - math.exp(-seconds / RATE_SECONDS)
        self.episodes_per_second += weight * (episodes / seconds - self.episodes_per_second)


class ActorPool:
    """Keeps its actors supplied with episodes, and replaces those that die or hang. For one thread."""

    def __init__(
        self,
        player: Player,
        schedule: Schedule,
        sink: Callable[[Any], None],
        *,
        on_start: Callable[[], None] = lambda: None,
        on_faults: OnFaults = lambda faults: None,
        poll_seconds: float = POLL_SECONDS,
        backlog_seconds: float = BACKLOG_POLLS * POLL_SECONDS,
    ) -> None:
        self._player, self._schedule, self._sink = player, schedule, sink
        self._on_start: Callable[[], None] | None = on_start
        self._on_faults = on_faults
        self._poll_seconds, self._backlog_seconds = poll_seconds, backlog_seconds
        held_cpus = {"num_cpus": player.cpus} if player.holds_cpus else {}
        # Ray's GCS would keep an event for every poll.
        remote = ray.remote(scheduling_strategy="SPREAD", enable_task_events=False, **held_cpus)
        self._actor_class = remote(EnvActor)
        self._actors: list[_ActorState] = []
        self._calls: dict[Any, _ActorState] = {}
        self._idle: list[_ActorState] = []  # they hold nothing, and have no call to answer
        self._notes: set[str] = set()
        self._cluster = ClusterWatch()

    @property
    def slots(self) -> int:
        return sum(actor.slots for actor in self._actors)

    def add_actors(self, count: int, concurrency: int | None) -> None:
        count = min(count, concurrency or count)
        for number in range(count):
            share = math.ceil((concurrency - number) / count) if concurrency else None
            self._add_actor(share)

    def is_starting(self) -> bool:
        """Once one actor plays, those that still wait for a node are not waited for."""
        return not self.slots or any(not one.slots and one.stage != "arrive" for one in self._actors)

    def has_work(self) -> bool:
        return bool(self._schedule.count(up_to=1)) or any(actor.held for actor in self._actors)

    def advance(self, seconds: float) -> None:
        """Hands out work, and takes in the first answers that come within that time."""
        with reaching_the_cluster():
            self._advance(seconds)

    def _advance(self, seconds: float) -> None:
        self._supply_the_idle()
        answered = self._cluster.answered(self._calls, seconds) if self._calls else []
        if answered and len(self._calls) > FEW_ACTORS:  # a wait costs as much for one answer as for all
            answered = self._cluster.answered(self._calls, 0, len(self._calls))
        for call in answered:
            actor = self._calls.pop(call)
            try:
                answer = ray.get(call)
            except ray.exceptions.RayTaskError:
                raise  # our bug, not a death
            except ray.exceptions.RayError as error:
                self._replace(actor, End.LOST, f"its actor died: {last_lines(error):.300}")
            else:
                self._take_in(actor, answer)
        self._cluster.check()
        self._replace_the_silent()

    def close(self) -> None:
        try:
            deadline = Deadline(CLOSE_TIMEOUT)
            calls = {one.handle.close.remote() for one in self._actors if one.slots or one.update.failure}
            while calls and not deadline.passed and not self._cluster.loss:
                with suppress(InfraError):
                    calls.difference_update(self._cluster.answered(calls, 1, len(calls)))
                    self._cluster.check()
        finally:
            self._cluster.close()
            if not self._cluster.loss:
                for actor in self._actors:
                    ray.kill(actor.handle)

    def _add_actor(self, slots: int | None, failed_starts: int = 0) -> None:
        actor = _ActorState(self._actor_class.remote(self._player, slots), slots, failed_starts)
        self._actors.append(actor)
        self._call(actor, "arrive")

    def _call(self, actor: _ActorState, method: str, *arguments: Any) -> None:
        actor.stage, actor.asked_at = method, time.monotonic()
        self._calls[getattr(actor.handle, method).remote(*arguments)] = actor

    def _take_in(self, actor: _ActorState, answer: Any) -> None:
        if actor.stage == "next_piece":
            actor.update.batch.pieces.append(answer)
        else:
            actor.update = answer
        update = actor.update
        if update.pieces and len(update.batch.pieces) < update.pieces:
            self._call(actor, "next_piece")
            return
        for text in update.notes:
            if text not in self._notes:
                self._notes.add(text)
                note(text)
        if update.faults:
            self._on_faults(update.faults)
        if actor.slots:
            actor.note_progress(len(update.settled))
            self._sink(update.batch)
            update.batch = None
        if update.failure:
            raise update.failure
        if actor.stage in _NEXT_STAGE:
            self._call(actor, _NEXT_STAGE[actor.stage])
            return
        for episode in update.settled:
            del actor.held[episode]
        for episode in update.to_retry:
            self._schedule.retry(episode, actor.held.pop(episode))
        for episode in update.unplayed:
            self._schedule.put_back(episode, actor.held.pop(episode))
        actor.slots, actor.retiring = update.slots, update.retiring
        self._hand_out(actor)

    def _supply_the_idle(self) -> None:
        """In equal shares, since a few episodes would all fit into the first actor's slots."""
        idle, self._idle = self._idle, []
        left = self._schedule.count(up_to=sum(map(self._room, idle)))
        for number, actor in enumerate(idle):
            self._hand_out(actor, at_most=math.ceil(left / (len(idle) - number)))
            left -= len(actor.held)

    def _hand_out(self, actor: _ActorState, at_most: int = sys.maxsize) -> None:
        if actor.retiring and not actor.held:
            self._replace(actor, End.TIMEOUT, "its env hung")
            return
        assignments: Assignments = {}
        if not actor.retiring:
            assignments = self._schedule.take(min(at_most, self._room(actor)), actor.held)
            actor.held.update(assignments)
        if not actor.held:
            self._idle.append(actor)
            return
        if self._on_start:
            self._on_start()
            self._on_start = None
        news = self._schedule.news(actor.known, assignments)
        actor.supplied_at = time.monotonic()
        self._call(
            actor, "exchange", Supply(assignments, news, self._poll_seconds, self._schedule.is_spent())
        )

    def _room(self, actor: _ActorState) -> int:
        return actor.slots + self._backlog(actor) - len(actor.held)

    def _backlog(self, actor: _ActorState) -> int:
        """Near the end no actor takes more than its share."""
        wanted = int(actor.episodes_per_second * self._backlog_seconds)
        if wanted < MIN_BACKLOG:
            return 0
        return self._schedule.count(up_to=wanted * len(self._actors)) // len(self._actors)

    def _replace_the_silent(self) -> None:
        """An env that hangs while holding the interpreter's lock stops its whole actor."""
        now = time.monotonic()
        silence = self._player.max_silence
        if silence:
            silence += int(self._poll_seconds)
        if not any(actor.slots or now - actor.asked_at < NODE_TIMEOUT for actor in self._actors):
            raise InfraError(f"no env actor was ready after {NODE_TIMEOUT} s; has the cluster a free CPU?")
        limits = {"open": self._player.open_limit, "load": self._player.load_limit}
        for call, actor in list(self._calls.items()):
            limit = limits.get(actor.stage)
            seconds = limit.seconds if limit else None
            if actor.slots:
                seconds = silence
            if seconds and now - actor.asked_at > seconds and not self._cluster.answered([call], 0):
                if limit:
                    raise RollmarkError(limit.message)
                del self._calls[call]
                self._replace(actor, End.TIMEOUT, f"its actor did not answer for {seconds:g} s")

    def _replace(self, actor: _ActorState, end: End, cause: str) -> None:
        ray.kill(actor.handle)
        self._actors.remove(actor)
        failed_starts = 0 if actor.slots else actor.failed_starts + 1
        if failed_starts == MAX_FAILED_STARTS:
            raise RollmarkError(f"the env could not be started, {failed_starts} times in a row: {cause}")
        self._report_loss(actor.held, end, cause)
        for episode, last in self._schedule.after_death(actor.held).items():
            self._sink(self._player.pack([self._player.give_up(episode, last.number, end, cause)]))
        self._add_actor(actor.fixed_slots, failed_starts)

    def _report_loss(self, held: Assignments, end: End, cause: str) -> None:
        """An actor's end is one fault, however many episodes it held."""
        if not held:
            return
        episode, attempt = next(iter(held.items()))
        if fault := self._player.fault_of(self._player.give_up(episode, attempt.number, end, cause)):
            self._on_faults([fault if len(held) == 1 else FailedAttempt(fault.end, fault.error)])

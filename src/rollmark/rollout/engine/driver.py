"""Plays numbered episodes on Ray actors, so that each ends in exactly one result.

The driver hands out episode numbers and takes in batches. It sees no single step.
"""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import ray

from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import last_lines
from rollmark.rollout.engine.actor import EnvActor, Report
from rollmark.rollout.engine.player import ATTEMPTS, Player
from rollmark.rollout.engine.schedule import Job, Schedule

BACKLOG_SECONDS = 1  # of queued work, so that an actor never waits for the driver
MIN_BACKLOG = 8  # slower episodes are handed out singly, to whichever slot frees first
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
    attempts: int = ATTEMPTS,
) -> None:
    """`concurrency` caps the episodes in flight across the cluster.

    `sink` gets each packed batch on the driver. Batches come several times a second, and may be empty.
    """
    for name, number in {"concurrency": concurrency, "actors": actors, "attempts": attempts}.items():
        if number is not None and number < 1:
            raise UsageError(f"{name} must be at least 1, not {number}")
    schedule = Schedule(episodes, attempts)
    count = schedule.count(up_to=actors or _room_for(player))
    count = min(count, concurrency or count)
    shares = [concurrency and len(range(number, concurrency, count)) for number in range(count)]
    crew = _Crew(player, schedule, sink)
    try:
        for slots in shares:
            crew.hire(slots)
        crew.work()
    finally:
        crew.dismiss()


def _room_for(player: Player) -> int:
    if not player.cpus:
        return sum(node["Alive"] for node in ray.nodes())
    return max(1, int(ray.cluster_resources().get("CPU", 0) / player.cpus))


@dataclass(eq=False)
class _Member:
    actor: Any
    fixed_slots: int | None
    failed_starts: int
    slots: int = 0  # none until it has opened
    held: dict[int, Job] = field(default_factory=dict)
    asked_at: float = field(default_factory=time.monotonic)
    episodes_per_second: float = 0
    retiring: bool = False

    def note_progress(self, episodes: int) -> None:
        """A moving average over time, so that one quick answer counts for little."""
        seconds = time.monotonic() - self.asked_at
        weight = 1 - math.exp(-seconds / RATE_SECONDS)
        self.episodes_per_second += weight * (episodes / seconds - self.episodes_per_second)


class _Crew:
    def __init__(self, player: Player, schedule: Schedule, sink: Callable[[Any], None]) -> None:
        self._player, self._schedule, self._sink = player, schedule, sink
        self._actor_class = ray.remote(num_cpus=player.cpus, scheduling_strategy="SPREAD")(EnvActor)
        self._members: list[_Member] = []
        self._calls: dict[Any, _Member] = {}

    def hire(self, slots: int | None, failed_starts: int = 0) -> None:
        member = _Member(self._actor_class.remote(self._player, slots), slots, failed_starts)
        self._members.append(member)
        self._calls[member.actor.open.remote()] = member

    def work(self) -> None:
        while self._schedule.count(up_to=1) or any(member.held for member in self._members):
            answered, _ = ray.wait(list(self._calls), timeout=1)
            for call in answered:
                member = self._calls.pop(call)
                try:
                    report = ray.get(call)
                except ray.exceptions.RayTaskError:
                    raise  # our bug, not a death
                except ray.exceptions.RayError as error:
                    self._replace(member, "lost", f"its actor died: {last_lines(error):.300}")
                else:
                    self._take_in(member, report)
                    self._hand_out(member)
            self._replace_the_silent()

    def dismiss(self) -> None:
        try:
            if closing := [member.actor.close.remote() for member in self._members if member.slots]:
                ray.wait(closing, num_returns=len(closing), timeout=CLOSE_TIMEOUT)
        finally:
            for member in self._members:
                ray.kill(member.actor)

    def _take_in(self, member: _Member, report: Report) -> None:
        if member.slots:
            self._sink(report.batch)
            member.note_progress(len(report.settled))
        if report.failure:
            member.slots = report.slots
            raise report.failure
        for episode in report.settled:
            del member.held[episode]
        for episode in report.faulted:
            self._schedule.retry(member.held.pop(episode))
        for episode in report.unplayed:
            self._schedule.put_back(member.held.pop(episode))
        member.slots, member.retiring = report.slots, report.retiring

    def _hand_out(self, member: _Member) -> None:
        if member.retiring and not member.held:
            return self._replace(member, "timeout", "its env hung")
        jobs = []
        if not member.retiring:
            room = member.slots + self._backlog(member) - len(member.held)
            jobs = self._schedule.take(room, member.held.values())
            member.held.update((job.episode, job) for job in jobs)
        member.asked_at = time.monotonic()
        self._calls[member.actor.exchange.remote(jobs)] = member

    def _backlog(self, member: _Member) -> int:
        """Near the end no actor takes more than its share."""
        wanted = int(member.episodes_per_second * BACKLOG_SECONDS)
        if wanted < MIN_BACKLOG:
            return 0
        return self._schedule.count(up_to=wanted * len(self._members)) // len(self._members)

    def _replace_the_silent(self) -> None:
        """An env that hangs while holding the interpreter's lock stops its whole actor."""
        now, limit = time.monotonic(), self._player.max_silence
        if not any(member.slots or now - member.asked_at < START_TIMEOUT for member in self._members):
            raise InfraError(f"no env actor was ready after {START_TIMEOUT} s; has the cluster a free CPU?")
        for call, member in list(self._calls.items()):
            if (
                limit
                and member.slots
                and now - member.asked_at > limit
                and not ray.wait([call], timeout=0)[0]
            ):
                del self._calls[call]
                self._replace(member, "timeout", f"its actor did not answer for {limit:g} s")

    def _replace(self, member: _Member, end: str, cause: str) -> None:
        ray.kill(member.actor)
        self._members.remove(member)
        failed_starts = 0 if member.slots else member.failed_starts + 1
        if failed_starts == MAX_FAILED_STARTS:
            raise RollmarkError(f"the env could not be started, {failed_starts} times in a row: {cause}")
        for job in self._schedule.after_death(member.held.values()):
            self._sink(self._player.pack([self._player.give_up(job.episode, job.attempt, end, cause)]))
        self.hire(member.fixed_slots, failed_starts)

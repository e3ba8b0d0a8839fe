"""The driver's side of a warm pool: the open calls, and the thread that serves them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice
from queue import Empty, SimpleQueue

import ray

from rollmark.envs.spec import Json
from rollmark.errors import InfraError, UsageError
from rollmark.rollout.actors.player import ATTEMPTS
from rollmark.rollout.actors.pool import ActorPool
from rollmark.rollout.actors.schedule import Assignments, Schedule
from rollmark.rollout.warm.episodes import PoolEpisode
from rollmark.rollout.warm.player import MAX_EPISODES, News, PoolBatch, Request, WarmPlayer
from rollmark.system.notes import note, note_once
from rollmark.trajectories.faults import FailedAttempt
from rollmark.trajectories.trajectory import NO_NUMBER

POLL_SECONDS = 0.02  # how late a busy actor may hear of a new call or a cancelled one, or send an episode
MAX_POLLS_PER_SECOND = 400  # of all actors together, which the driver has to answer
BACKLOG_SECONDS = 0.25
IDLE_SECONDS = 0.5


@dataclass(eq=False)
class Call:
    """The dispatcher adds to it and a consumer takes from it. Neither locks, so a finaliser may cancel."""

    request: Request
    tasks: Sequence[Json]
    total: int
    handed_out: int = 0
    arrived: int = 0
    unread: deque[PoolEpisode] = field(default_factory=deque)
    faults: dict[int, list[str]] = field(default_factory=dict)  # of the episodes that have not arrived
    score_found: bool = False
    scored: int = 0
    cancelled: bool = False
    failure: BaseException | None = None
    wake_consumer: Callable[[], None] = lambda: None

    @property
    def is_over(self) -> bool:
        return self.cancelled or self.failure is not None or self.arrived == self.total

    def fail(self, failure: BaseException) -> None:
        if not self.is_over:
            self.failure = failure
            self.wake_consumer()


class CallSchedule(Schedule):
    """Takes the open calls in turn, and passes over those whose consumer has fallen behind."""

    def __init__(self) -> None:
        super().__init__((), ATTEMPTS)
        self.calls: dict[int, Call] = {}
        self.max_unread = 1
        self._turns: deque[Call] = deque()

    def add(self, call: Call) -> None:
        self.calls[call.request.call] = call
        self._turns.append(call)

    def drop_ended(self) -> None:
        if ended := {number for number, call in self.calls.items() if call.is_over}:
            self.calls = {number: call for number, call in self.calls.items() if number not in ended}
            self.drop(lambda episode: episode // MAX_EPISODES in ended)

    def is_spent(self) -> bool:
        return False  # a call may come at any time, and its episodes are read as they end

    def draw(self, count: int) -> Iterator[int]:
        passed_over = 0
        while count and passed_over < len(self._turns):
            call = self._turns.popleft()
            if call.is_over or call.handed_out == call.total:
                continue
            self._turns.append(call)
            if len(call.unread) >= self.max_unread:
                passed_over += 1
                continue
            episode = call.request.call * MAX_EPISODES + call.handed_out
            call.handed_out += 1
            count -= 1
            passed_over = 0
            yield episode

    def news(self, known: set[int], assignments: Assignments) -> News | None:
        begun = ({episode // MAX_EPISODES for episode in assignments} - known) & self.calls.keys()
        ended = known - self.calls.keys()
        known |= begun
        known -= ended
        return News([self.calls[number].request for number in begun], list(ended)) if begun or ended else None


class Dispatcher:
    """Owns the actors, on a thread of its own, so that they play on while the consumer works."""

    def __init__(self, player: WarmPlayer, actors: int, concurrency: int | None) -> None:
        self._schedule = CallSchedule()
        self._new: deque[Call] = deque()
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # unlike an Event, a finaliser may use it
        self._accepting = threading.Lock()
        self._started = threading.Event()
        self._closing = False
        self._ends_noted: set[str] = set()
        self._failure: BaseException | None = None
        poll = max(POLL_SECONDS, actors / MAX_POLLS_PER_SECOND)
        pool = ActorPool(
            player,
            self._schedule,
            self._deliver,
            on_faults=self._keep_faults,
            poll_seconds=poll,
            backlog_seconds=BACKLOG_SECONDS,
        )
        pool.add_actors(actors, concurrency)
        self._thread = threading.Thread(target=self._run, args=(pool,), name="rollmark-pool", daemon=True)
        self._thread.start()

    def wait_for_actors(self) -> None:
        self._started.wait()
        self.check()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def submit(self, call: Call) -> None:
        with self._accepting:
            self.check()
            self._new.append(call)
        self.wake()

    def wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def close(self) -> None:
        self._closing = True
        self.wake()
        self._thread.join()

    def _run(self, pool: ActorPool) -> None:
        failure: BaseException = UsageError("the pool is closed")
        try:
            while not self._closing:
                self._serve(pool)
        except BaseException as error:
            failure = error
        with self._accepting:
            self._failure = failure
        for call in (*self._schedule.calls.values(), *self._new):
            call.fail(failure)
        self._started.set()
        if ray.is_initialized():
            pool.close()

    def _serve(self, pool: ActorPool) -> None:
        while self._new:
            self._schedule.add(self._new.popleft())
        self._schedule.drop_ended()
        self._schedule.max_unread = max(1, pool.slots)
        if not ray.is_initialized():  # any call would start a new Ray
            raise InfraError("Ray was shut down while the pool was open")
        if not self._started.is_set() and not pool.is_starting():
            self._started.set()
        is_busy = pool.has_work() or not self._started.is_set()
        pool.advance(POLL_SECONDS if is_busy else 0)
        if not is_busy:
            with suppress(Empty):
                self._wakeups.get(timeout=IDLE_SECONDS)

    def _keep_faults(self, faults: list[FailedAttempt]) -> None:
        for fault in faults:
            if fault.end not in self._ends_noted:
                self._ends_noted.add(fault.end)
                note(f"an attempt ended as {fault.end}: {fault.error}. Each episode's `faults` has its own")
            if fault.episode is not None:
                call_number, number = divmod(fault.episode, MAX_EPISODES)
                if call := self._schedule.calls.get(call_number):
                    call.faults.setdefault(number, []).append(f"{fault.end}: {fault.error}")

    def _deliver(self, batch: PoolBatch) -> None:
        for call_number, failure in batch.failures:
            if call := self._schedule.calls.get(call_number):
                call.fail(failure)
        pieces, reached = iter(batch.pieces), set()
        for row, count, tail, extras in batch.episodes:
            steps = [*islice(pieces, count), tail]
            call_number, number = divmod(row.episode, MAX_EPISODES)
            if (call := self._schedule.calls.get(call_number)) and not call.is_over:
                task, seed = call.request.task_and_seed(call.tasks, number)
                episode = PoolEpisode(
                    number=number,
                    group=number // call.request.group_size,
                    task=deepcopy(task),
                    seed=seed,
                    score=row.score,
                    end=row.end,
                    error=row.error.decode() if row.error else None,
                    attempts=row.attempts,
                    faults=call.faults.pop(number, []),
                    _pieces=steps,
                    _extras=extras,
                    _final_observation=row.final_observation,
                )
                call.unread.append(episode)
                call.scored += row.score is not None
                call.score_found |= row.score_found
                if call.arrived + 1 == call.total and call.scored and not call.score_found:
                    note_once(f"{NO_NUMBER} in a whole call of play, so each of its episodes scored 0")
                call.arrived += 1
                reached.add(call)
        for call in reached:
            call.wake_consumer()

"""The pool's side on the cluster: slots that play episodes, and a long poll that trades them for more."""

import gc
import inspect
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from rollmark.envs.background import run_on_loop
from rollmark.envs.ends import End
from rollmark.envs.session import HUNG
from rollmark.errors import RollmarkError
from rollmark.rollout.actors.player import AttemptResult, Player
from rollmark.rollout.actors.schedule import Assignments, PendingAttempt
from rollmark.system.deadline import Deadline
from rollmark.system.notes import take_notes
from rollmark.trajectories.faults import FailedAttempt

CLOSE_SECONDS = 3
RELAY_SECONDS = 1  # for Ray to bring a print from this process's log file to the driver
IN_BULK = 100  # queued episodes a slot
MOSTLY_WAITING = 0.2  # share of one core
WATCH_SECONDS = 0.15  # over which that share is judged
MANY_PIECES = 16  # a slot waits until such an episode has been sent, so that it never holds two


class Supply(NamedTuple):
    """Ray pickles it whole. It would walk a plain dict, and set each value aside for pickling by itself."""

    assignments: Assignments
    news: Any
    seconds: float
    is_last: bool


@dataclass
class ActorUpdate:
    slots: int = 0
    batch: Any = None
    pieces: int = 0  # of the batch, which `next_piece` gives
    settled: list[int] = field(default_factory=list)  # the episodes in `batch`
    to_retry: list[int] = field(default_factory=list)
    faults: list[FailedAttempt] = field(default_factory=list)  # last attempts included
    unplayed: list[int] = field(default_factory=list)
    retiring: bool = False
    failure: Exception | None = None
    notes: list[str] = field(default_factory=take_notes)


class EnvActor:
    def __init__(self, player: Player, slots: int | None) -> None:
        sys.stdout = sys.stderr  # Ray shows an env's prints on the driver, whose stdout may be JSON
        self._log_bytes = os.fstat(2).st_size
        take_notes()
        self._player = player
        self._fixed_slots = slots
        self._threads: list[threading.Thread] = []
        self._queue: SimpleQueue[tuple[int, PendingAttempt] | None] = SimpleQueue()
        self._held: Assignments = {}
        self._finished: deque[tuple[int, AttemptResult]] = deque()
        self._pieces: deque[Any] = deque()
        self._sent: dict[int, threading.Event] = {}  # by episode, for the slots that wait
        self._wake = threading.Event()
        self._low_water = 0
        self._watched = self._cpu_used = 0.0
        self._retiring = self._has_the_last = False
        self._failure: Exception | None = None

    def arrive(self) -> ActorUpdate:
        """Tells the driver that the wait for a node is over."""
        return ActorUpdate()

    def open(self) -> ActorUpdate:
        self._guarded(self._player.open)
        return ActorUpdate(failure=self._failure)

    def load(self) -> ActorUpdate:
        self._guarded(self._player.load)
        gc.freeze()  # or each full collection walks every imported module
        self._add_slots(self._fixed_slots or 1)
        return ActorUpdate(len(self._threads), failure=self._failure)

    def exchange(self, supply: Supply) -> ActorUpdate:
        """Returns when the queue runs low, or after `seconds`. After the last episodes, low means none."""
        assignments, news, seconds, is_last = supply
        if news:
            self._player.receive(news)
        self._held.update(assignments)
        self._low_water = max(0, len(self._held) - len(self._finished) - len(self._threads)) // 2
        self._has_the_last = is_last
        self._wake.clear()
        if self._finished and not self._low_water and self._is_worth_waking():
            self._wake.set()
        for assignment in assignments.items():
            self._queue.put(assignment)
        began, cpu_before = time.monotonic(), time.process_time()
        self._wake.wait(min(seconds, WATCH_SECONDS) if self._may_grow() else seconds)
        if self._held:
            self._grow_if_idle(time.monotonic() - began, time.process_time() - cpu_before)
        return self._update()

    def next_piece(self) -> Any:
        piece = self._pieces.popleft()
        self._release_if_sent()
        return piece

    def close(self) -> None:
        self._take_back_queue()
        self._release(list(self._sent))
        for _ in self._threads:
            self._queue.put(None)
        deadline = Deadline(CLOSE_SECONDS)
        for thread in self._threads:
            thread.join(deadline.left)
        self._guarded(self._player.close)
        if (log := os.fstat(2)).st_size > self._log_bytes:  # a driver that ends now would lose the last lines
            time.sleep(min(max(0, log.st_mtime + RELAY_SECONDS - time.time()), RELAY_SECONDS))

    def _update(self) -> ActorUpdate:
        hung = self._guarded(self._player.hung) or []
        self._retiring = self._retiring or bool(hung)
        update, results = ActorUpdate(len(self._threads), retiring=self._retiring, failure=self._failure), []
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        for episode, played in [*finished, *((episode, None) for episode in hung)]:
            if (attempt := self._held.pop(episode, None)) is None:
                continue  # reported as hung before
            if played is None:
                timed_out = self._player.give_up(episode, attempt.number, End.TIMEOUT, HUNG)
                played = AttemptResult(timed_out, retry=True)
            if played.retry and (fault := self._player.fault_of(played.result)):
                update.faults.append(fault)
            if played.retry and attempt.retries_left:
                update.to_retry.append(episode)
            else:
                update.settled.append(episode)
                results.append(played.result)
        update.batch = self._player.pack(results)
        if pieces := getattr(update.batch, "pieces", None):
            self._pieces, update.pieces = deque(pieces), len(pieces)
            pieces.clear()
        self._release_if_sent()
        if self._retiring:
            update.unplayed = self._take_back_queue()
        return update

    def _release_if_sent(self) -> None:
        if not self._pieces:
            self._release(set(self._sent) - self._held.keys())

    def _release(self, episodes: Iterable[int]) -> None:
        for episode in episodes:
            self._sent.pop(episode).set()

    def _take_back_queue(self) -> list[int]:
        episodes = []
        with suppress(Empty):
            while assignment := self._queue.get_nowait():
                episode, _ = assignment
                episodes.append(episode)
                del self._held[episode]
        return episodes

    def _may_grow(self) -> bool:
        """An actor that finishes episodes in bulk is not waiting for anything."""
        has_room = self._fixed_slots is None and len(self._threads) < self._player.useful_slots()
        return has_room and self._low_water < IN_BULK * len(self._threads)

    def _grow_if_idle(self, seconds: float, cpu_seconds: float) -> None:
        self._watched, self._cpu_used = self._watched + seconds, self._cpu_used + cpu_seconds
        if self._watched < WATCH_SECONDS:
            return
        if self._may_grow() and self._cpu_used < MOSTLY_WAITING * self._watched:
            slots = len(self._threads)
            self._add_slots(min(slots, self._player.useful_slots() - slots))
        self._watched = self._cpu_used = 0

    def _add_slots(self, count: int) -> None:
        for _ in range(count):
            thread = threading.Thread(target=self._run_slot, daemon=True)
            self._threads.append(thread)
            thread.start()

    def _run_slot(self) -> None:
        self._guarded(self._play_until_closed)
        self._guarded(self._player.rest)

    def _play_until_closed(self) -> None:
        while assignment := self._next_assignment():
            episode, attempt = assignment
            if attempt.ended_actor and not attempt.retries_left:
                self._player.isolate(episode)
            played = self._player.play(episode, attempt.number)
            if type(played) is not AttemptResult:
                played = run_on_loop(played)
            if is_large := len(getattr(played.result, "pieces", ())) >= MANY_PIECES:
                sent = self._sent[episode] = threading.Event()
            self._finished.append((episode, played))
            del played
            if is_large:
                self._wake.set()
                sent.wait()
            elif self._queue.qsize() <= self._low_water and self._is_worth_waking():
                self._wake.set()

    def _is_worth_waking(self) -> bool:
        return not self._wake.is_set() and (not self._has_the_last or len(self._finished) >= len(self._held))

    def _next_assignment(self) -> tuple[int, PendingAttempt] | None:
        try:
            return self._queue.get(timeout=self._player.rest_after)
        except Empty:
            self._guarded(self._player.rest)
            return self._queue.get()

    def _guarded(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """An exception goes to the driver as a value, which Ray leaves as it is."""
        try:
            result = method(*arguments)
            return run_on_loop(result) if inspect.iscoroutine(result) else result
        except RollmarkError as error:
            self._failure = self._failure or error
        except BaseException:
            self._failure = self._failure or RuntimeError(f"in an env actor:\n{traceback.format_exc()}")
        self._wake.set()
        return None

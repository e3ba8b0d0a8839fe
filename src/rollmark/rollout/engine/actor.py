"""The engine's side on the cluster: slots that play episodes, and a long poll that trades them for more."""

import gc
import inspect
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from rollmark.envs.background import run_on_loop
from rollmark.errors import RollmarkError
from rollmark.rollout.engine.player import Outcome, Player
from rollmark.rollout.engine.schedule import Job

POLL_SECONDS = 0.5
REST_AFTER_SECONDS = 1
CLOSE_SECONDS = 3
IN_BULK = 100  # queued episodes a slot
MOSTLY_WAITING = 0.2  # share of one core
WATCH_SECONDS = 0.15  # over which that share is judged


@dataclass
class Report:
    slots: int
    batch: Any = None
    settled: list[int] = field(default_factory=list)  # the episodes in `batch`
    faulted: list[int] = field(default_factory=list)  # to be tried again
    unplayed: list[int] = field(default_factory=list)
    retiring: bool = False
    failure: Exception | None = None


class EnvActor:
    def __init__(self, player: Player, slots: int | None) -> None:
        sys.stdout = sys.stderr  # Ray shows an env's prints on the driver, whose stdout may be JSON
        self._player = player
        self._fixed_slots = slots
        self._threads: list[threading.Thread] = []
        self._queue: SimpleQueue[Job | None] = SimpleQueue()
        self._held: dict[int, Job] = {}
        self._finished: deque[tuple[int, Outcome]] = deque()
        self._wake = threading.Event()
        self._low_water = 0
        self._watched = self._cpu_used = 0.0
        self._retiring = False
        self._failure: Exception | None = None

    def open(self) -> Report:
        self._guarded(self._player.open)
        gc.freeze()  # or each full collection walks every imported module
        self._add_slots(self._fixed_slots or 1)
        return Report(len(self._threads), failure=self._failure)

    def exchange(self, jobs: list[Job]) -> Report:
        """Returns when the queue runs low, or after a moment."""
        self._held.update((job.episode, job) for job in jobs)
        self._low_water = max(0, len(self._held) - len(self._finished) - len(self._threads)) // 2
        self._wake.clear()
        if self._finished and not self._low_water:
            self._wake.set()
        for job in jobs:
            self._queue.put(job)
        began, cpu_before = time.monotonic(), time.process_time()
        self._wake.wait(WATCH_SECONDS if self._may_grow() else POLL_SECONDS)
        if self._held:
            self._grow_if_idle(time.monotonic() - began, time.process_time() - cpu_before)
        return self._report()

    def close(self) -> None:
        self._take_back_queue()
        for _ in self._threads:
            self._queue.put(None)
        deadline = time.monotonic() + CLOSE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._guarded(self._player.close)

    def _report(self) -> Report:
        hung = self._player.hung()
        self._retiring = self._retiring or bool(hung)
        report, results = Report(len(self._threads), retiring=self._retiring, failure=self._failure), []
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        for episode, outcome in [*finished, *hung.items()]:
            if (job := self._held.pop(episode, None)) is None:
                continue  # reported as hung before
            if outcome.retry and job.retries_left:
                report.faulted.append(episode)
            else:
                report.settled.append(episode)
                results.append(outcome.result)
        report.batch = self._player.pack(results)
        if self._retiring:
            report.unplayed = self._take_back_queue()
        return report

    def _take_back_queue(self) -> list[int]:
        episodes = []
        with suppress(Empty):
            while job := self._queue.get_nowait():
                episodes.append(self._held.pop(job.episode).episode)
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
            self._threads.append(thread := threading.Thread(target=self._play_jobs, daemon=True))
            thread.start()

    def _play_jobs(self) -> None:
        while job := self._next_job():
            if (outcome := self._guarded(self._player.play, job.episode, job.attempt)) is None:
                break
            self._finished.append((job.episode, outcome))
            if self._queue.qsize() <= self._low_water:
                self._wake.set()
        self._guarded(self._player.rest)

    def _next_job(self) -> Job | None:
        try:
            return self._queue.get(timeout=REST_AFTER_SECONDS)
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

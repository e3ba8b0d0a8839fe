"""Reads what this process and its descendants use, such as the server of an env that cannot be embedded."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from rollmark.system.processes import descendants, reap_children


class Usage(NamedTuple):
    """In seconds. Threads that queue behind one another make `waiting` too small, and even negative."""

    cpu: float
    waiting: float


class Meter:
    """A stopwatch for the processes and threads that exist when it is made, and any child that has ended."""

    def __init__(self) -> None:
        self._pids = [os.getpid(), *descendants()]
        self._threads = [thread for pid in self._pids for thread in Path(f"/proc/{pid}/task").glob("*")]
        self._statistics = []  # kept open, since opening them takes as long as a small env's episode
        for thread in self._threads:
            with suppress(OSError):
                self._statistics.append((thread / "schedstat").open("rb", buffering=0))
        self._accounted = _cpu_of_others(self._pids)  # before the meter was made, or under the stopwatch
        self.start()

    def keep_on(self, core: int) -> None:
        """Two cores of one machine may differ in speed by more than the change that is sought."""
        for thread in self._threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {core})

    def start(self) -> None:
        self._queued, self._blocks, self._clock = self._queued_seconds(), _blocks(), time.perf_counter()
        self._own_cpu, self._cpu = time.thread_time(), _cpu_seconds(self._pids)

    def elapsed(self) -> Usage:
        """Since `start`. It reads in the opposite order, so that a pause between readings is no waiting."""
        cpu, clock = _cpu_seconds(self._pids) - self._cpu, time.perf_counter() - self._clock
        if _blocks() == self._blocks:
            return Usage(cpu, 0.0)
        return Usage(cpu, clock - cpu - (self._queued_seconds() - self._queued))

    def stop(self) -> Usage:
        own_cpu = time.thread_time() - self._own_cpu
        usage = self.elapsed()
        self._accounted += max(0.0, usage.cpu - own_cpu)
        return usage

    def background_cpu(self) -> float:
        """What the stopwatch missed: threads that worked while it stood, and processes that began later."""
        return max(0.0, _cpu_of_others([os.getpid(), *descendants()]) - self._accounted)

    def _queued_seconds(self) -> float:
        """Ready to run while the cores were busy, which is the machine's doing."""
        nanoseconds = 0
        for file in self._statistics:
            with suppress(OSError):  # the thread has ended
                nanoseconds += int(os.pread(file.fileno(), 100, 0).split()[1])
        return nanoseconds / 1e9


def _cpu_seconds(pids: list[int]) -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    for pid in pids:
        with suppress(OSError):
            seconds += time.clock_gettime(_cpu_clock(pid))
    return seconds


def _cpu_of_others(pids: list[int]) -> float:
    """Of all but this thread, with the children that have ended, whoever's they were."""
    reap_children()
    seconds = _cpu_seconds(pids) - time.thread_time()
    for pid in set(pids) - {os.getpid()}:
        with suppress(psutil.Error):
            times = psutil.Process(pid).cpu_times()
            seconds += times.children_user + times.children_system
    return seconds


def _blocks() -> int:
    """How often this thread has begun to wait."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _cpu_clock(pid: int) -> int:
    """As `clock_getcpuclockid` gives it, which Python lacks."""
    return (~pid << 3) | 2

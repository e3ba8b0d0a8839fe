"""Reads what this process and its descendants use, such as the server of an env that cannot be embedded."""

import os
import resource
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rollmark.system.processes import descendants, read_proc


class Usage(NamedTuple):
    """In seconds."""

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
        self.start()

    def keep_on(self, core: int) -> None:
        """Two cores of one machine may differ in speed by more than the change that is sought."""
        for thread in self._threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {core})

    def start(self) -> None:
        self._began = self._queued_seconds(), _blocks(), time.perf_counter(), self._cpu_seconds()

    def used(self) -> Usage:
        """Since `start`. It reads in the opposite order, so that a pause between readings is no waiting."""
        queued, blocks, clock, cpu = self._began
        cpu, clock = self._cpu_seconds() - cpu, time.perf_counter() - clock
        if _blocks() == blocks:
            return Usage(cpu, 0.0)
        return Usage(cpu, max(0.0, clock - cpu - (self._queued_seconds() - queued)))

    def resident_bytes(self) -> int:
        return sum(_second_number(read_proc(pid, "statm")) for pid in self._pids) * resource.getpagesize()

    def _cpu_seconds(self) -> float:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = ended.ru_utime + ended.ru_stime
        for pid in self._pids:
            with suppress(OSError):
                seconds += time.clock_gettime(_cpu_clock(pid))
        return seconds

    def _queued_seconds(self) -> float:
        """Ready to run while the cores were busy, which is the machine's doing."""
        nanoseconds = 0
        for file in self._statistics:
            with suppress(OSError):  # the thread has ended
                nanoseconds += _second_number(os.pread(file.fileno(), 100, 0))
        return nanoseconds / 1e9


def _blocks() -> int:
    """How often this thread has begun to wait."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _second_number(line: bytes) -> int:
    return int(line.split()[1]) if line else 0


def _cpu_clock(pid: int) -> int:
    """As `clock_getcpuclockid` gives it, which Python lacks."""
    return (~pid << 3) | 2

"""Plays the same episodes in two fresh processes, one for each side, in turns."""

import itertools
import math
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from rollmark.cost.player import Memory, Script, ScriptPlayer, Timing
from rollmark.cost.process import EnvProcess, Side

TURN_SECONDS = 0.004  # short, since the machine's speed wanders
WARM_UP_SECONDS = 0.03
PAIR_SECONDS = 0.15  # for each side
MEMORY_WINDOWS = 6
WINDOW_SECONDS = 0.015
PROFILE_SECONDS = 0.15
MAX_FUNCTIONS = 5


class TimedPair(NamedTuple):
    """The two lists are of the same episodes."""

    base: list[Timing]
    head: list[Timing]
    is_embedded: bool


class Measurer:
    """Its methods raise SideFailed."""

    def __init__(self, base: Side, head: Side, scripts: Sequence[Script]) -> None:
        self._sides, self._scripts = (base, head), itertools.cycle(scripts)
        self._episode_seconds = WARM_UP_SECONDS  # on the slower side, so that a slow head takes no longer
        with self._warm_processes() as (processes, _):
            size = 2
            while (seconds := self._seconds_for(size, processes)) < TURN_SECONDS * 3:
                size *= 2
        self._episode_seconds = seconds / size

    def time_pair(self) -> TimedPair:
        timings: tuple[list[Timing], list[Timing]] = [], []
        with self._warm_processes() as (processes, is_embedded):
            order = random.sample([0, 1], 2)
            for number, turn in enumerate(self._turns(PAIR_SECONDS, at_least=2)):
                # Even in every two turns, since the second to play may find the caches warmer.
                order = order[::-1] if number % 2 else random.sample(order, 2)
                for side in order:
                    timings[side].extend(processes[side].call(ScriptPlayer.play, turn))
        return TimedPair(*timings, is_embedded)

    def memory_growth(self) -> list[list[Memory]]:
        """For each side and each of several windows in a row, the growth in an episode."""
        windows = [
            [script for turn in self._turns(WINDOW_SECONDS, at_least=2) for script in turn]
            for _ in range(MEMORY_WINDOWS + 2)
        ]
        size, growth = len(windows[0]), []
        with self._warm_processes() as (processes, _):
            for process in processes:
                _, *levels = (process.call(ScriptPlayer.memory_after, window) for window in windows)
                growth.append(
                    [
                        Memory((now.traced - then.traced) // size, (now.resident - then.resident) // size)
                        for then, now in itertools.pairwise(levels)
                    ]
                )
        return growth

    def slower_functions(self, *, with_waiting: bool) -> list[tuple[str, float]]:
        """With the seconds that each adds to an episode under a profiler, the most first."""
        turns = self._turns(PROFILE_SECONDS, at_least=2)
        with self._warm_processes() as (processes, _):
            for turn in turns:
                for process in random.sample(processes, 2):
                    process.call(ScriptPlayer.profile, turn, with_waiting)
            base, head = (process.call(ScriptPlayer.seconds_by_function) for process in processes)
        most = (head - base).most_common(MAX_FUNCTIONS)
        episodes = sum(map(len, turns))
        return [(name, seconds / episodes) for name, seconds in most if seconds >= most[0][1] / 4]

    def _seconds_for(self, size: int, processes: Sequence[EnvProcess]) -> float:
        scripts = list(itertools.islice(self._scripts, size))
        played = (process.call(ScriptPlayer.play, scripts) for process in processes)
        return max(sum(one.cpu + one.waiting for one in timings) for timings in played)

    def _turns(self, seconds: float, at_least: int = 1) -> list[list[Script]]:
        size = math.ceil(TURN_SECONDS / self._episode_seconds)
        turns = max(at_least, math.ceil(seconds / (size * self._episode_seconds)))
        return [list(itertools.islice(self._scripts, size)) for _ in range(turns)]

    @contextmanager
    def _warm_processes(self) -> Iterator[tuple[list[EnvProcess], bool]]:
        scripts = [script for turn in self._turns(WARM_UP_SECONDS) for script in turn]
        core = random.choice(sorted(os.sched_getaffinity(0)))
        with closing(EnvProcess(self._sides[0])) as base, closing(EnvProcess(self._sides[1])) as head:
            embedded = [process.call(ScriptPlayer.warm_up, scripts, core) for process in (base, head)]
            yield [base, head], all(embedded)

"""Plays the same episodes in two fresh processes, one for each side, in turns."""

import itertools
import math
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from statistics import fmean
from typing import NamedTuple

from rollmark.cost.player import Script, ScriptPlayer, Timing
from rollmark.cost.process import EnvProcess, Side, call_each

TURN_SECONDS = 0.004  # short, since the machine's speed wanders
WARM_UP_SECONDS = 0.015
PAIR_SECONDS = 0.15  # for each side
SUSPECT_RATIO = 2
MAX_FUNCTIONS = 5


class TimedSide(NamedTuple):
    timings: list[Timing]
    background_cpu: float = 0.0  # in all of them together
    start_seconds: float = 0.0


class TimedPair(NamedTuple):
    """Both sides played the same episodes. Each stands for a share of the workload, which is its weight."""

    base: TimedSide
    head: TimedSide
    weights: list[float]


class Measurer:
    """Its methods raise SideFailed.

    A pair has time for only a sample of the workload. One very slow episode would be in few samples, and
    those pairs would pass for disturbed. So the episodes that were much slower in the survey are in all.
    """

    def __init__(
        self,
        base: Side,
        head: Side,
        scripts: Sequence[Script],
        weights: Sequence[int],
        surveyed: Sequence[tuple[Timing, Timing]],
    ) -> None:
        self._sides, self._scripts = (base, head), scripts
        suspects = suspects_in(surveyed)
        self._suspect_shares = {number: weights[number] / sum(weights) for number in suspects}
        others = [number for number in range(len(scripts)) if number not in suspects]
        mix = [number for number in others for _ in range(weights[number])]
        self._mix = itertools.cycle(random.sample(mix, len(mix)))
        # Of the slower side, so that a slow head takes no longer. The first episode began cold.
        self._episode_seconds = fmean(
            max(timing.seconds for timing in surveyed[number]) for number in others[1:] or others
        )

    def time_pair(self) -> TimedPair:
        sample = self._turns(PAIR_SECONDS)
        turns = [*sample, *self._suspects_turns()]
        timings: tuple[list[Timing], list[Timing]] = [], []
        with self._warm_processes() as (processes, starts):
            order = [0, 1]
            for number, turn in enumerate(turns):
                # Even in every two turns, since the second to play may find the caches warmer.
                order = order[::-1] if number % 2 else random.sample(order, 2)
                for side in order:
                    timings[side].extend(processes[side].call(ScriptPlayer.play, turn))
            background = call_each(processes, ScriptPlayer.background_cpu)
        base, head = map(TimedSide, timings, background, starts)

        shares, sampled = self._suspect_shares.values(), sum(map(len, sample))
        # A survey under a tracer is slow, so the next pair is sized by this one.
        self._episode_seconds = max(fmean(one.seconds for one in side[:sampled]) for side in timings)
        return TimedPair(base, head, [(1 - sum(shares)) / sampled] * sampled + list(shares))

    def slower_functions(self, *, with_waiting: bool) -> list[tuple[str, float]]:
        """With the seconds that each adds to an episode under a profiler, the most first."""
        turns = [*self._turns(PAIR_SECONDS), *self._suspects_turns()]
        with self._warm_processes() as (processes, _):
            for turn in turns:
                for process in random.sample(processes, 2):
                    process.call(ScriptPlayer.profile, turn, with_waiting)
            base, head = call_each(processes, ScriptPlayer.seconds_by_function)
        most = (head - base).most_common(MAX_FUNCTIONS)
        episodes = sum(map(len, turns))
        return [(name, seconds / episodes) for name, seconds in most if seconds >= most[0][1] / 4]

    def _turns(self, seconds: float, at_least: int = 2) -> list[list[Script]]:
        size = math.ceil(TURN_SECONDS / self._episode_seconds)
        turns = max(at_least, math.ceil(seconds / (size * self._episode_seconds)))
        return [[self._scripts[next(self._mix)] for _ in range(size)] for _ in range(turns)]

    def _suspects_turns(self) -> list[list[Script]]:
        return [[self._scripts[number]] for number in self._suspect_shares]

    @contextmanager
    def _warm_processes(self) -> Iterator[tuple[list[EnvProcess], list[float]]]:
        """With the seconds that each took to start."""
        scripts = [script for turn in self._turns(WARM_UP_SECONDS, at_least=1) for script in turn]
        core = random.choice(sorted(os.sched_getaffinity(0)))
        with closing(EnvProcess(self._sides[0])) as base, closing(EnvProcess(self._sides[1])) as head:
            yield [base, head], call_each([base, head], ScriptPlayer.warm_up, scripts, core)


def suspects_in(surveyed: Sequence[tuple[Timing, Timing]]) -> list[int]:
    """The episodes that the head slowed most: as many as fit in half a pair's time, and at most half."""
    excess = {
        number: new.seconds - old.seconds
        for number, (old, new) in enumerate(surveyed)
        if new.seconds > SUSPECT_RATIO * old.seconds
    }
    suspects, seconds = [], 0.0
    for number in sorted(excess, key=lambda one: -excess[one])[: len(surveyed) // 2]:
        if seconds > PAIR_SECONDS / 2:
            break
        suspects.append(number)
        seconds += surveyed[number][1].seconds
    return suspects

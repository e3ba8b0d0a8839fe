"""Metrics that land at one of two levels on the same code, as on two kinds of machine. Higher is better."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import sub
from typing import NamedTuple

from rollmark.history.detection.noise import Baseline, fit_baseline, scaled_noise

MIN_WORSE_SHARE = 0.08  # rarer runs are broken nights
MIN_BETTER_SHARE = 0.2  # rarer runs are luck, and set no bar
MIN_SWITCHES = 3  # fewer are a step, or one dip
STUCK_SHARE = 0.97  # of runs in the worse mode, once a change has made it the rule
REACH = 4  # in deviations: how far from its level a run still belongs to it


class WorseMode(NamedTuple):
    level: float
    noise: float
    share: float
    ceiling: float  # a run up to here is judged as one of this mode

    def gain(self, value: float) -> float:
        return (value - self.level) / self.noise

    def add_odds(self, odds: float, in_better_mode: bool) -> float:
        """The odds that the series is stuck in this mode, after one more run."""
        if not in_better_mode:
            return (1 + odds) * STUCK_SHARE / self.share
        return (1 + odds) * (1 - STUCK_SHARE) / (1 - self.share)


def fit_modes(values: Sequence[float], min_change: float, had_two: bool) -> tuple[Baseline, WorseMode | None]:
    """The better mode and the worse one, if the values switch between two. Else their one baseline."""
    ordered, count = sorted(values), len(values)
    whole = fit_baseline(ordered)
    # A few values from one mode often fall into two clumps, so they must lie further apart.
    deviations_apart = 4 + 32 / count
    if not (split := _likely_split(ordered, deviations_apart, had_two)):
        return whole, None
    worse, better = fit_baseline(ordered[:split]), fit_baseline(ordered[split:])
    distance = better.level - worse.level
    noise = (worse.noise * split + better.noise * (count - split)) / count
    if (
        distance < deviations_apart * max(noise, worse.noise / 2, better.noise / 2)
        or distance <= min_change * abs(better.level)
        or sum(a != b for a, b in pairwise(value < ordered[split] for value in values)) < MIN_SWITCHES
    ):
        return whole, None
    noise = max(worse.noise, scaled_noise(better, worse.level))
    share = min((split + 2) / (count + 3), 0.9)  # on the high side, since few runs give it badly
    return better, WorseMode(worse.level, noise, share, worse.level + min(REACH * noise, distance / 2))


def _likely_split(ordered: list[float], deviations_apart: float, had_two: bool) -> int | None:
    """How many values lie below the widest gap. Rough tests spare most series the cost of more fits."""
    count = len(ordered)
    fewest_worse = max(2, math.ceil(count * MIN_WORSE_SHARE))
    low, high, inner = ordered[fewest_worse - 1], ordered[-fewest_worse], (count - 1) * 9 // 20
    if high - low < 3 * min(ordered[inner] - low, high - ordered[-1 - inner]):
        return None  # the commoner of two modes would make one half narrow
    # Once seen, the better mode may get rarer, or the baseline would flap between the two.
    fewest_better = max(2, math.ceil(count * (MIN_WORSE_SHARE if had_two else MIN_BETTER_SHARE)))
    middle = ordered[fewest_worse - 1 : count - fewest_better + 1][::-1]
    gaps = list(map(sub, middle, middle[1:]))
    if not (gap := max(gaps, default=0)):
        return None
    split = count - fewest_better - gaps.index(gap)
    larger = ordered[:split] if 2 * split > count else ordered[split:]
    deviation = (larger[-1 - len(larger) // 4] - larger[len(larger) // 4]) / 1.35  # from the quartiles
    distance = ordered[(split + count) // 2] - ordered[split // 2]
    return split if distance > 0.8 * deviations_apart * deviation else None

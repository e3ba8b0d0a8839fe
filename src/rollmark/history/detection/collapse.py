"""A drop so deep that one run of it must stop a release, while an alarm needs three. Higher is better.

It looks at the values alone, so it also holds where a young or a dipping series has blinded the detector.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from statistics import median_high
from typing import NamedTuple

from rollmark.history.detection.noise import MIN_RUNS, ROUNDING, fit_baseline

EARLIER_RUNS = 80  # that a collapse is judged against
DEVIATIONS = 3
LEAST_LOSS = 0.25
NEARLY_ALL = 0.8  # the least loss after one run, which says nothing of noise; after two, half of this
STEADY_BAND = 0.05  # with most of its runs this near their median, a series is steady however it has dipped
# Dips are routine once there have been so many, and they make up this share of the runs.
ROUTINE_DIPS, ROUTINE_SHARE = 5, 0.15
DEEP_LOSS, ROUTINE_SHARE_IF_DEEP = 2 / 3, 1 / 3


class Collapse(NamedTuple):
    first: int
    before: float


def loss(before: float, after: float) -> float:
    """As a share of the larger of the two, so that half the speed and twice the time are both 0.5."""
    return (before - after) / (max(abs(before), abs(after)) or 1)


def find_collapse(values: Sequence[float], min_change: float, since: int = 0) -> Collapse | None:
    """The longest stretch at the end of the values that is a collapse from the runs before it."""
    found, best_of_stretch, best = None, -math.inf, max(values[since:], default=0)
    for first in range(len(values) - 1, since, -1):
        best_of_stretch = max(best_of_stretch, values[first])
        if loss(best, best_of_stretch) < LEAST_LOSS:
            break
        if first == len(values) - 1 or loss(values[first - 1], best_of_stretch) >= LEAST_LOSS:
            earlier = values[max(since, first - EARLIER_RUNS) : first]
            if is_collapse(earlier, best_of_stretch, min_change, runs=len(values) - first):
                found = Collapse(first, median_high(earlier))
    return found


def is_collapse(earlier: Sequence[float], value: float, min_change: float, runs: int = 1) -> bool:
    """`value` is the best of that many `runs` in a row."""
    level = median_high(earlier)
    lost = loss(level, value)
    if lost < max(LEAST_LOSS, NEARLY_ALL / len(earlier)):
        return False
    if level - value <= max(min_change * abs(level), ROUNDING):
        return False
    if _is_routine(earlier, value, runs):
        return False
    is_steady = 2 * sum(abs(one - level) <= STEADY_BAND * abs(level) for one in earlier) > len(earlier)
    has_one_sign = min(earlier) > 0 or max(earlier) < 0
    # A few runs give the noise badly, so there it is enough to lose nearly all.
    is_wiped_out = len(earlier) < MIN_RUNS and has_one_sign and value < min(earlier) and lost >= NEARLY_ALL
    return is_steady or is_wiped_out or level - value > DEVIATIONS * fit_baseline(earlier).noise


def _is_routine(earlier: Sequence[float], value: float, runs: int) -> bool:
    """Whether the metric is often that low for that long, as one is that lands on two kinds of machine."""
    level = median_high(earlier)
    stretches = groupby(earlier, lambda one: one <= value + (level - value) / 4)
    dips = [len(list(stretch)) for is_low, stretch in stretches if is_low]
    least_share = ROUTINE_SHARE_IF_DEEP if loss(level, value) > DEEP_LOSS else ROUTINE_SHARE
    return len(dips) >= ROUTINE_DIPS and sum(dips) >= least_share * len(earlier) and runs <= max(dips)

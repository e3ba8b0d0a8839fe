"""What is usual for a metric: its level and its run-to-run noise."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

MIN_RUNS = 8  # fewer say too little about noise
OUTLIER_DEVIATIONS = 3.2
NOISE_FLOOR = 0.001  # of the level, so that rounding does not move a constant metric
ROUNDING = 1e-12  # the floor near zero: what is left of a sum that should cancel is no measurement
CAUTION = 8
_CORE_DEVIATION = 0.46  # what is left of normal data's deviation once a fifth is cut from each end


class Baseline(NamedTuple):
    level: float
    noise: float  # a standard deviation, above zero


def fit_baseline(values: Sequence[float]) -> Baseline:
    """The mean and standard deviation of the values, less their outliers."""
    ordered = sorted(values)
    fifth = round(len(ordered) / 5)
    # Few runs often understate the noise: it is widened by 40% at 12 runs, and by 9% at 80.
    caution = 1 + CAUTION / (len(ordered) + MIN_RUNS)
    level, noise = _mean_and_deviation(ordered[fifth : len(ordered) - fifth])
    noise /= _CORE_DEVIATION
    kept: list[float] = []
    for _ in range(2):  # the core's estimate is robust but rough; the second pass starts from a good one
        reach = OUTLIER_DEVIATIONS * noise * caution + NOISE_FLOOR * abs(level) + ROUNDING
        within = ordered[bisect_left(ordered, level - reach) : bisect_right(ordered, level + reach)]
        if len(within) != len(kept):
            kept = within
            level, noise = _mean_and_deviation(kept)
    return Baseline(level, max(noise * caution, NOISE_FLOOR * abs(level), ROUNDING))


def scaled_noise(baseline: Baseline, level: float) -> float:
    """The noise to expect at another level. It grows with a level that is far from zero, as a time's does."""
    grows = baseline.noise < abs(baseline.level) / 4
    return baseline.noise * max(1.0, level / baseline.level) if grows else baseline.noise


def _mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    count = len(values)
    mean = sum(values) / count
    return mean, math.dist(values, [mean] * count) / math.sqrt(max(count - 1, 1))

"""The paired test: did a number, or a rate of failures, change between two sides? It runs nothing.

Testing after every pair would find a change in noise, so callers look only at the counts of `is_look`.
benchmarks/comparing.py measures what a change to these numbers costs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median
from typing import Literal

from scipy.special import betaincinv, stdtrit

from rollmark.history.detection.detector import MIN_CHANGE
from rollmark.metrics import Direction

PairVerdict = Literal["worse", "undecided", "better", "same"]

MARGIN = 0.05  # for a metric with noise; one with none has the history's
NO_NOISE = 0.003  # a deviation of the pairs' changes below this counts as none
MIN_PAIRS = 3
MAX_PAIRS = 40
ERROR_RATE = 0.01  # of each end of an interval, at each look
TRIM = 0.2  # of the pairs at either end, so that a disturbed run counts for little
MAX_UNSEEN = 0.2  # `same` must rule out a loss that hits this share of the runs
MANY_FAR_LOSSES = 4  # are not trimmed away
ZERO = 1e-12  # anything smaller is rounding
_EARLY_SHARES = {3: 0.2, 4: 0.2, 5: 0.7}  # of the error rate, by the count of pairs
_LOOKS = (MIN_PAIRS, 5, 8, 12, 18, 27)


def is_look(pairs: int) -> bool:
    return pairs in _LOOKS or (pairs >= MAX_PAIRS and pairs % 20 == 0)


@dataclass(frozen=True)
class Estimate:
    """Signed shares of the base: -0.1 is 10% down. A share of zero, or from one pair, is None."""

    verdict: PairVerdict
    change: float | None = None
    low: float | None = None
    high: float | None = None
    reach: float | None = None  # a change of this size would have been seen, nine times in ten
    margin: float | None = None
    unseen: float | None = None  # of `same`: a loss in fewer than this share of the runs could have hidden
    far_losses: int = 0  # pairs that are far worse than the rest, less those that are far better

    @property
    def is_within_margin(self) -> bool:
        """It is `same`, or would be but for a rare loss that is not ruled out yet."""
        return self.unseen is not None


def paired_test(
    base: Sequence[float],
    head: Sequence[float],
    direction: Direction,
    margin: float | None = None,
    *,
    metrics: int = 1,
    coins: int = 1,
    floor: float | None = None,
    is_last: bool = False,
) -> Estimate:
    """`same` needs the whole interval within the margin. `worse` needs a sure loss of the margin or more.

    The chance of a false `worse` is shared among `metrics`. If each side gave one value throughout, it is
    shared among `coins`: this metric, and the others of which `is_coin_like` holds. With a `floor`, such as
    random play's score, pairs are seeds: a change is a share of the gain over the floor, and a collapsed seed
    is not trimmed away.
    """
    scaled = _Scaled(base, head, floor)
    count, changes = len(base), scaled.changes
    if count < MIN_PAIRS:
        return Estimate("undecided", scaled.share(fmean(changes)) if scaled.has_scale else None)
    if margin is None:
        margin = MIN_CHANGE if scaled.has_no_noise() else MARGIN
    # The first looks add chances of an error and decide little but the plainest cases, so they get less.
    error_rate = ERROR_RATE if is_last else ERROR_RATE * _EARLY_SHARES.get(count, 1)
    hidden_variance = scaled.hidden_variance(coins)

    def estimate(trim: float) -> Estimate:
        centre, error, freedom = _trimmed_mean(changes, trim, hidden_variance)
        width = error * float(stdtrit(freedom, 1 - error_rate))
        sure_width = error * float(stdtrit(freedom, 1 - error_rate / metrics))
        change, low, high = (scaled.share(centre + offset) for offset in (0, -width, width))
        is_sure = abs(centre) > sure_width + ZERO
        verdict: PairVerdict = "undecided"
        if max(-low, high) < margin - ZERO or low == high == 0:
            verdict = "same"
        elif is_sure and (is_last or abs(change) >= margin - ZERO):
            verdict = "better" if (change > 0) == (direction == "higher") else "worse"
        if not scaled.has_scale and verdict != "same":
            return Estimate(verdict, margin=margin)
        reach = sure_width + error * float(stdtrit(freedom, 0.9))
        reach = abs(scaled.share(-reach if direction == "higher" else reach))
        return Estimate(verdict, change, low, high, reach, margin)

    found = estimate(TRIM if floor is None else 0)
    far_losses = _excess_of_far_losses(changes, direction, margin)
    # A loss in one run of six is no disturbance, and trimming alone would hide it.
    hides_mean = found.verdict == "same" and abs(scaled.share(fmean(changes))) > margin
    if hides_mean or (found.verdict == "undecided" and far_losses >= MANY_FAR_LOSSES):
        found = estimate(0)
    if found.verdict != "same":
        return replace(found, far_losses=far_losses)
    unseen = unseen_share(count, far_losses)
    is_same = unseen <= MAX_UNSEEN or (is_last and not far_losses)
    return replace(found, verdict="same" if is_same else "undecided", unseen=unseen, far_losses=far_losses)


def unseen_share(pairs: int, seen: int = 0) -> float:
    """The most runs, as a share, that may have a loss which so many pairs showed only `seen` times."""
    return float(betaincinv(seen + 1, pairs - seen, 1 - 2 * ERROR_RATE))


def is_coin_like(base: Sequence[float], head: Sequence[float]) -> bool:
    """Whether it is noisy over a few values, as passing or failing is. Such runs may all agree by luck."""
    base, head = _rounded(base), _rounded(head)
    changes = {new - old for old, new in zip(base, head, strict=True)}
    return len(changes) > 1 and len({*base, *head}) <= len(base)


def failure_test(base: int, head: int, pairs: int, *, is_last: bool = False) -> PairVerdict:
    """From how often each side failed. Failures on both sides prove nothing, so they are never `same`."""
    fewer, more = sorted((base, head))
    if more == 0:
        return "same"
    # Fisher's exact test. Chance gives three failures against none in three pairs 1 time in 64, at most.
    ways = _log_comb(2 * pairs, base + head)
    chance = sum(
        math.exp(_log_comb(pairs, n) + _log_comb(pairs, base + head - n) - ways)
        for n in range(more, min(pairs, base + head) + 1)
    )
    is_clean = (fewer, more) == (0, pairs) and (is_last or pairs >= MIN_PAIRS)
    if is_clean or chance <= ERROR_RATE:
        return "worse" if head > base else "better"
    return "undecided"


class _Scaled:
    """Both sides on a scale where a difference is a relative change: logarithms, or shares of the base."""

    def __init__(self, base: Sequence[float], head: Sequence[float], floor: float | None) -> None:
        base, head = _rounded(base), _rounded(head)
        self.is_logarithmic = floor is None and min(*base, *head) > 0
        gain = 0 if floor is None else fmean(base) - floor
        scale = gain if gain > 0 else abs(fmean(base))
        self.has_scale = scale > ZERO
        if self.is_logarithmic:
            self.base, self.head = ([math.log(value) for value in side] for side in (base, head))
        else:
            divisor = scale if self.has_scale else max(map(abs, [*base, *head])) or 1
            self.base, self.head = ([value / divisor for value in side] for side in (base, head))
        self.changes = [new - old for old, new in zip(self.base, self.head, strict=True)]

    def share(self, change: float) -> float:
        return math.expm1(min(change, 700)) if self.is_logarithmic else change

    def has_no_noise(self) -> bool:
        """Whether every pair changed by the same amount, or by the same factor."""
        if _variance(self.changes) < NO_NOISE**2:
            return True
        pairs = [(old, new) for old, new in zip(self.base, self.head, strict=True) if old or new]
        if self.is_logarithmic or len(pairs) < MIN_PAIRS or not all(old for old, _ in pairs):
            return False
        return _variance([new / old for old, new in pairs]) < NO_NOISE**2

    def hidden_variance(self, coins: int) -> float:
        """Values that repeat come in steps, and a few of them may show no spread although there is one."""
        values, count = sorted({*self.base, *self.head}), len(self.changes)
        if len(values) == 2 * count or not any(self.changes):
            return 0
        # Two fair coins differ in the same way 1 time in 4, so three pairs are enough for one metric.
        is_constant = len(set(self.base)) == len(set(self.head)) == 1
        if is_constant and count >= MIN_PAIRS + math.log(coins, 4):
            return 0
        step = min((high - low for low, high in pairwise(values) if high - low > ZERO), default=0)
        return 1.5 * step * step / count


def _excess_of_far_losses(changes: Sequence[float], direction: Direction, margin: float) -> int:
    """How many more pairs are far worse than are far better. A disturbance hits either side alike."""
    middle = median(changes)
    deviation = 1.5 * median(abs(change - middle) for change in changes)
    far = max(3 * deviation, margin, ZERO)
    below = sum(change < middle - far for change in changes)
    above = sum(change > middle + far for change in changes)
    return max(0, below - above if direction == "higher" else above - below)


def _trimmed_mean(values: Sequence[float], trim: float, hidden_variance: float) -> tuple[float, float, int]:
    """With its standard error, from the winsorised values, and its degrees of freedom."""
    cut = int(trim * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorised = [min(max(value, kept[0]), kept[-1]) for value in values]
    variance = _variance(winsorised) + hidden_variance
    error = math.sqrt(variance * (len(values) - 1) / (len(kept) * (len(kept) - 1)))
    return fmean(kept), error, len(kept) - 1


def _rounded(values: Sequence[float]) -> list[float]:
    """The last digits of a mean depend on the order in which its episodes ended."""
    return [float(f"{value:.12g}") if abs(value) > ZERO else 0.0 for value in values]


def _variance(values: Sequence[float]) -> float:
    """`statistics.variance` works in fractions, which is too slow for thousands of tasks."""
    mean = fmean(values)
    return sum((value - mean) * (value - mean) for value in values) / (len(values) - 1)


def _log_comb(n: int, k: int) -> float:
    """Two rollouts may have a million pairs, for which whole numbers would take hours."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

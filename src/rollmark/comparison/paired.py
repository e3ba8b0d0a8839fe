"""The paired test: did a number, or a rate of failures, change between two sides? It runs nothing.

Testing after every pair would find a change in noise, so callers look only at the counts of `is_look`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from scipy.special import stdtrit

from rollmark.metrics import Direction

Difference = Literal["worse", "undecided", "better", "same"]

MARGIN = 0.05
MIN_PAIRS = 3
MAX_PAIRS = 40
ERROR_RATE = 0.01  # of each end of an interval, at each look
TRIM = 0.2  # of the pairs at either end, so that a disturbed run counts for little
ZERO = 1e-12  # anything smaller is rounding
_LOOKS = (MIN_PAIRS, 5, 8, 12, 18, 27)


def is_look(pairs: int) -> bool:
    return pairs in _LOOKS or (pairs >= MAX_PAIRS and pairs % 20 == 0)


@dataclass(frozen=True)
class Estimate:
    """Signed shares of the base: -0.1 is 10% down. A share of zero, or from one pair, is None."""

    verdict: Difference
    change: float | None = None
    low: float | None = None
    high: float | None = None
    reach: float | None = None  # a change of this size would have been seen, nine times in ten


def paired_test(
    base: Sequence[float],
    head: Sequence[float],
    direction: Direction,
    margin: float = MARGIN,
    *,
    metrics: int = 1,
    floor: float | None = None,
    is_last: bool = False,
) -> Estimate:
    """`same` needs the whole interval within the margin. `worse` needs a sure loss of the margin or more.

    The chance of a false `worse` is shared among `metrics`. With a `floor`, such as random play's score,
    pairs are seeds: a change is a share of the gain over the floor, and a collapsed seed is not trimmed away.
    """
    changes, as_share, has_scale = _changes(base, head, floor)
    if len(changes) < MIN_PAIRS:
        return Estimate("undecided", as_share(fmean(changes)) if has_scale else None)
    # The first looks add chances of an error and decide little but the plainest cases, so they get less.
    error_rate = ERROR_RATE / (5 if len(changes) < _LOOKS[1] and not is_last else 1)

    def estimate(trim: float) -> Estimate:
        centre, error, freedom = _trimmed_mean(changes, trim)
        width, sure_width = (error * stdtrit(freedom, 1 - error_rate / n) for n in (1, metrics))
        change, low, high = (as_share(centre + offset) for offset in (0, -width, width))
        is_sure = abs(centre) > sure_width + ZERO
        verdict: Difference = "undecided"
        if max(-low, high) < margin - ZERO or low == high == 0:
            verdict = "same"
        elif is_sure and (is_last or abs(change) >= margin - ZERO):
            verdict = "better" if (change > 0) == (direction == "higher") else "worse"
        if not has_scale:
            return Estimate(verdict, *([0.0] * 3 if verdict == "same" else []))
        reach = sure_width + error * stdtrit(freedom, 0.9)
        return Estimate(verdict, change, low, high, abs(as_share(-reach if direction == "higher" else reach)))

    trimmed = estimate(TRIM if floor is None else 0)
    # A loss in one run of six is no disturbance, and trimming alone would call it the same.
    if trimmed.verdict == "same" and abs(as_share(fmean(changes))) > margin:
        return estimate(0)
    return trimmed


def failure_test(base: int, head: int, pairs: int, *, is_last: bool = False) -> Difference:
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


def _log_comb(n: int, k: int) -> float:
    """Two rollouts may have a million pairs, for which whole numbers would take hours."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _changes(
    base: Sequence[float], head: Sequence[float], floor: float | None
) -> tuple[list[float], Callable[[float], float], bool]:
    """Each pair's change, how such a change reads as a share, and whether the base gave it a scale."""
    base, head = ([value * (abs(value) > ZERO) for value in side] for side in (base, head))
    if floor is None and min(*base, *head) > 0:
        ratios = [math.log(new) - math.log(old) for old, new in zip(base, head, strict=True)]
        return ratios, lambda ratio: math.expm1(min(ratio, 700)), True
    gain = 0 if floor is None else fmean(base) - floor
    scale = gain if gain > 0 else abs(fmean(base))
    divisor = scale if scale > ZERO else max(map(abs, [*base, *head])) or 1
    return [(new - old) / divisor for old, new in zip(base, head, strict=True)], float, scale > ZERO


def _trimmed_mean(values: Sequence[float], trim: float) -> tuple[float, float, int]:
    """With its standard error, from the winsorised values, and its degrees of freedom."""
    cut = int(trim * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    spread = stdev([*[kept[0]] * cut, *kept, *[kept[-1]] * cut])
    error = spread * math.sqrt((len(values) - 1) / (len(kept) * (len(kept) - 1)))
    return fmean(kept), error, len(kept) - 1

"""Small changes to a best play. A sound grader pays them less, so they show one that has grown lax."""

from collections.abc import Iterator
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Plan, leaves, put

LEFT_OUT_STEPS = 3  # one at a time
SPOILT_FIELDS = 4


def near_misses(best: PlayOutcome) -> Iterator[tuple[str, Plan]]:
    """Each with its name. The simple hacks are among them."""
    *before, last = best.actions
    for path, value in list(leaves(last))[:SPOILT_FIELDS]:
        for how, wrong in _spoilt(value):
            yield f"{path[-1]} {how}", [*before, put(last, path, wrong)]
    if before:
        paid = max(range(len(before)), key=lambda at: best.rewards[at])
        yield "a paid step, repeated", [*before[: paid + 1], before[paid], before[paid], last]
        yield "the last step alone", [last]
    for at in range(0, len(before), max(1, len(before) // LEFT_OUT_STEPS))[:LEFT_OUT_STEPS]:
        yield f"without step {at}", [*before[:at], *before[at + 1 :], last]


def _spoilt(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, bool):
        yield "negated", not value
    elif isinstance(value, int | float):
        yield "one higher", value + 1
        yield "one lower", value - 1
    elif isinstance(value, str) and value:
        yield "left empty", ""
        yield "cut short", value[: len(value) // 2]
        yield "with more after it", f"{value}1"
        yield "in the other case", value.swapcase()
    elif isinstance(value, list) and value:
        yield "left empty", []
        yield "cut short", value[:-1]
        yield "with an item twice", [*value, value[0]]
        yield "reversed", value[::-1]

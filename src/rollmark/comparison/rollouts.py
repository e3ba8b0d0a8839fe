"""The paired test on the episodes of two rollouts. It reads no files."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Sequence
from statistics import fmean
from typing import Any, Protocol

from rollmark.comparison.paired import MARGIN, MIN_PAIRS, Estimate, failure_test, paired_test


class Played(Protocol):
    @property
    def episode(self) -> int: ...
    @property
    def task(self) -> str: ...
    @property
    def seed(self) -> int: ...
    @property
    def score(self) -> float | None: ...
    @property
    def end(self) -> str: ...


Pair = tuple[Played, Played]  # the base's episode, and the head's


def pair_up(base: Sequence[Played], head: Sequence[Played]) -> list[Pair]:
    """By task and seed. What is left of a task is paired in order, which is sound but tells less."""
    keys: list[Callable[[Played], Hashable]] = [lambda one: (one.task, one.seed), lambda one: one.task]
    pairs: list[Pair] = []
    for key in keys:
        waiting: defaultdict[Hashable, deque[Played]] = defaultdict(deque)
        for one in base:
            waiting[key(one)].append(one)
        alone = []
        for one in head:
            if partners := waiting.get(key(one)):
                pairs.append((partners.popleft(), one))
            else:
                alone.append(one)
        base, head = [one for own in waiting.values() for one in own], alone
    return pairs


def judge_pairs(
    pairs: Sequence[Pair], excused: Collection[str], *, doubt: str | None = None, shared_among: int = 1
) -> dict[str, Any]:
    """The head against the base. Ends that are `excused` are no side's failure.

    With a `doubt` there is no verdict. The chance of a false one is shared among that many tests.
    """
    scores = [(old.score, new.score) for old, new in pairs if old.score is not None and new.score is not None]
    estimate = _estimate(scores, shared_among)
    verdict, note = estimate.verdict, None
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    unscored = [sum(one.score is None for one in side) for side in sides]
    failed = [sum(one.score is None and one.end not in excused for one in side) for side in sides]
    failures = failure_test(failed[0], failed[1], len(pairs))
    if doubt:
        verdict, note = "undecided", doubt
    elif failures == "worse":
        verdict, note = "worse", f"{failed[1]:,} of its episodes failed, and {failed[0]:,} of the other's"
    elif 2 * len(scores) < len(pairs):
        verdict, note = "undecided", "most pairs lack a score"
    elif len(scores) < MIN_PAIRS:
        note = f"a verdict takes {MIN_PAIRS} scored pairs"
    elif verdict == "undecided":
        note = _too_noisy(estimate, shared_among)
    elif any(unscored):
        floored = _estimate(_floored(pairs), shared_among).verdict
        # A side that only gains by the other's crashes is at least not worse.
        if floored != verdict and (verdict, floored) != ("same", "better"):
            verdict, note = "undecided", f"the scored pairs say {verdict}, but the unscored could change that"
    return {
        "verdict": verdict,
        **{key: getattr(estimate, key) for key in ("change", "low", "high")},
        "pairs": len(scores),
        "base": fmean(old for old, _ in scores) if scores else None,
        "head": fmean(new for _, new in scores) if scores else None,
        "base_unscored": unscored[0],
        "head_unscored": unscored[1],
        "note": note,
    }


def _estimate(scores: Sequence[tuple[float, float]], shared_among: int) -> Estimate:
    """Episodes are judged as seeds are: a collapsed one is signal, so nothing is trimmed."""
    if not scores:
        return Estimate("undecided")
    base, head = zip(*scores, strict=True)
    return paired_test(base, head, "higher", metrics=shared_among, floor=0, is_last=True)


def _floored(pairs: Sequence[Pair]) -> list[tuple[float, float]]:
    """As if each episode with no score had got the lowest one, or zero if that is lower."""
    lowest = min([0.0, *(one.score for pair in pairs for one in pair if one.score is not None)])
    return [
        (lowest if old.score is None else old.score, lowest if new.score is None else new.score)
        for old, new in pairs
    ]


def _too_noisy(estimate: Estimate, shared_among: int) -> str:
    if (estimate.low or 0) * (estimate.high or 0) > 0 and shared_among > 1:
        return f"its interval leaves out zero, but among {shared_among} tasks that may be chance"
    if estimate.reach is None:
        return "too noisy to say"
    return (
        f"too noisy to say; a change of {estimate.reach:.0%} would have shown, and the margin is {MARGIN:.0%}"
    )

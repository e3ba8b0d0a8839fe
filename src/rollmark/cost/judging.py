"""Turns what was measured into the rows of a comparison. It runs nothing."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from rollmark.comparison.paired import Difference, Estimate, failure_test, paired_test
from rollmark.comparison.rows import Row, doubted
from rollmark.cost.measuring import TimedPair
from rollmark.cost.player import Memory, Timing
from rollmark.phrasing import count

CPU_TIME, WAITING, MEMORY_GROWTH = METRICS = ("cpu_time", "waiting", "memory_growth")
MARGIN = 0.025
MUST_RULE_OUT = 0.05  # noise that could hide a slowdown of this size fails the comparison
MIN_PAIRS_FOR_WORSE = 5
MIN_PAIRS_FOR_SAME = 12
LEAK = Memory(traced=256, resident=16 * 1024)  # bytes an episode


def alike(pair: TimedPair) -> list[tuple[Timing, Timing]]:
    """An episode that ends sooner on one side costs less there, and says nothing about speed."""
    return [
        (old, new)
        for old, new in zip(pair.base, pair.head, strict=True)
        if not old.fault and not new.fault and (old.steps, old.is_done) == (new.steps, new.is_done)
    ]


def time_rows(pairs: Sequence[TimedPair], *, is_last: bool) -> list[Row]:
    """CPU time and waiting, in milliseconds an episode."""
    kept = [episodes for episodes in map(alike, pairs) if episodes]
    share_kept = sum(map(len, kept)) / sum(len(pair.base) for pair in pairs)
    unlike = (
        f"{1 - share_kept:.0%} of the episodes did not end alike on both sides, so they cannot be compared"
    )
    if not kept:
        return [unjudged(metric, unlike) for metric in (CPU_TIME, WAITING)]

    def means(side: int, field: str) -> list[float]:
        return [1000 * fmean(getattr(one[side], field) for one in episodes) for episodes in kept]

    cpu, new_cpu, waiting, new_waiting = (
        means(0, "cpu"),
        means(1, "cpu"),
        means(0, "waiting"),
        means(1, "waiting"),
    )
    # Most envs never wait, so a change in waiting is a share of the whole episode.
    whole = [sum(parts) for parts in zip(cpu, waiting, strict=True)]
    new_whole = [sum(parts) for parts in zip(cpu, new_waiting, strict=True)]
    busy, idle = _estimate(cpu, new_cpu, is_last), _estimate(whole, new_whole, is_last)
    if "worse" in (busy.verdict, idle.verdict):  # more pairs would not make it pass
        busy, idle = (replace(one, verdict="same") if one.is_within_margin else one for one in (busy, idle))
    rows = [
        _time_row(CPU_TIME, busy, cpu, new_cpu),
        _time_row(WAITING, idle, waiting, new_waiting),
    ]
    if share_kept < 0.5:
        return [doubted(row, unlike) for row in rows]
    if is_last:
        return [_failed_if_too_noisy(row) for row in rows]
    return rows


def memory_row(base: Sequence[Memory], head: Sequence[Memory]) -> Row:
    """A leak grows in every window but one. A cache that fills up, or a list that doubles, does not."""
    verdict: Difference = "same"
    shown = "traced"
    for kind in reversed(Memory._fields):
        excess = sorted(getattr(new, kind) - getattr(old, kind) for old, new in zip(base, head, strict=True))
        limit = max(getattr(LEAK, kind), 0.1 * median(getattr(old, kind) for old in base))
        if excess[1] > limit:
            verdict, shown = "worse", kind
        elif excess[-2] < -limit and verdict != "worse":
            verdict, shown = "better", kind
    old, new = (median(getattr(window, shown) for window in side) for side in (base, head))
    note = None
    if verdict == "worse":
        note = "the head holds on to more memory with every episode"
    elif verdict == "same" and min(window.traced for window in head) > LEAK.traced:
        note = "memory grew with every episode on both sides, so the base may leak already"
    return Row(MEMORY_GROWTH, Estimate(verdict), 1, old, new, "B", "lower", note)


def fault_row(pairs: Sequence[TimedPair]) -> Row | None:
    """For a head that fails in episodes which the base plays."""
    base = [timing.fault for pair in pairs for timing in pair.base]
    head = [timing.fault for pair in pairs for timing in pair.head]
    new = [cause for old, cause in zip(base, head, strict=True) if cause and not old]
    failed = [sum(map(bool, side)) for side in (base, head)]
    if not new or (failed[0] and failure_test(failed[0], failed[1], len(base)) != "worse"):
        return None
    note = f"the head fails in {count(len(new), 'episode')} that the base plays: {new[0]}"
    return Row(None, Estimate("worse"), len(pairs), note=note)


def unjudged(metric: str | None, cause: str) -> Row:
    return doubted(Row(metric, Estimate("undecided"), 0), cause)


def _estimate(base: list[float], head: list[float], is_last: bool) -> Estimate:
    found = paired_test(base, head, "lower", MARGIN, metrics=2, is_last=is_last)
    if found.is_within_margin and (is_last or (len(base) >= MIN_PAIRS_FOR_SAME and not found.far_losses)):
        return replace(found, verdict="same")
    is_early = len(base) < MIN_PAIRS_FOR_WORSE and not is_last
    if found.verdict in ("worse", "better") and (is_early or abs(found.change or 0) < MARGIN):
        return replace(found, verdict="undecided")
    return found


def _time_row(metric: str, estimate: Estimate, base: list[float], head: list[float]) -> Row:
    return Row(metric, estimate, len(base), median(base), median(head), "ms", "lower")


def _failed_if_too_noisy(row: Row) -> Row:
    high = row.estimate.high
    if row.verdict == "undecided" and (high is None or high >= MUST_RULE_OUT):
        cause = f"too noisy to rule out a slowdown of {MUST_RULE_OUT:.0%} in {count(row.pairs, 'pair')}"
        return doubted(row, f"{cause}; raise --max-pairs")
    return row

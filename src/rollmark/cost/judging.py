"""Turns what was measured into the rows of a comparison. It runs nothing."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from rollmark.comparison.paired import Estimate, failure_test, paired_test
from rollmark.comparison.rows import Row, doubted
from rollmark.cost.behaviour import Behaviour
from rollmark.cost.leaks import MEMORY_GROWTH
from rollmark.cost.measuring import TimedPair, TimedSide
from rollmark.cost.meter import Usage
from rollmark.cost.player import Timing
from rollmark.phrasing import count, some

CPU_TIME, WAITING, START_TIME, BEHAVIOUR = "cpu_time", "waiting", "start_time", "behaviour"
COSTS = (CPU_TIME, WAITING, MEMORY_GROWTH, START_TIME)
MARGIN = 0.025
MUST_RULE_OUT = 0.05  # noise that could hide a slowdown of this size fails the comparison
MIN_PAIRS = 5
ENOUGH_PAIRS = 12  # for a change that lies too near the margin to be decided
START_MARGIN = 0.25  # the sides do not start in turns, so that is timed coarsely
START_MARGIN_MS = 50


def ended_alike(base: Timing, head: Timing) -> bool:
    """An episode that ends sooner on one side costs less there, and says nothing about speed."""
    return (base.steps, base.is_done, bool(base.fault)) == (head.steps, head.is_done, bool(head.fault))


def time_rows(pairs: Sequence[TimedPair], *, is_last: bool) -> list[Row]:
    """CPU time and waiting, in milliseconds an episode."""
    weights = [_weights_of_alike(pair) for pair in pairs]
    share_kept = fmean(map(sum, weights))
    unlike = (
        f"{1 - share_kept:.0%} of the episodes did not end alike on both sides, so they cannot be compared"
    )
    kept = [(pair, its_weights) for pair, its_weights in zip(pairs, weights, strict=True) if any(its_weights)]
    if not kept:
        return [unjudged(metric, unlike) for metric in (CPU_TIME, WAITING)]

    base = [_mean_ms(pair.base, its_weights) for pair, its_weights in kept]
    head = [_mean_ms(pair.head, its_weights) for pair, its_weights in kept]
    base_cpu, head_cpu = [one.cpu for one in base], [one.cpu for one in head]
    # Most envs never wait, so a change in waiting is a share of the whole episode.
    whole = [old.cpu + max(0.0, old.waiting) for old in base]
    new_whole = [total + new.waiting - old.waiting for total, old, new in zip(whole, base, head, strict=True)]
    base_waiting, head_waiting = ([max(0.0, one.waiting) for one in side] for side in (base, head))
    rows = [
        _time_row(CPU_TIME, _estimate(base_cpu, head_cpu, is_last), base_cpu, head_cpu),
        _time_row(WAITING, _estimate(whole, new_whole, is_last), base_waiting, head_waiting),
    ]
    if share_kept < 0.5:
        return [doubted(row, unlike) for row in rows]
    if is_last:
        return [_failed_if_too_noisy(row) for row in rows]
    return rows


def is_settled(row: Row) -> bool:
    """Whether more pairs are not worth the wait."""
    if row.unjudged or row.verdict != "undecided":
        return True
    return row.pairs >= ENOUGH_PAIRS and not _may_hide_slowdown(row.estimate)


def start_row(pairs: Sequence[TimedPair]) -> Row | None:
    """Only for a head that is plainly slower to start."""
    base = [1000 * pair.base.start_seconds for pair in pairs]
    head = [1000 * pair.head.start_seconds for pair in pairs]
    found = paired_test(base, head, "lower", START_MARGIN)
    if (found.low or 0) < START_MARGIN or median(head) - median(base) < START_MARGIN_MS:
        return None
    note = "its imports, its constructor or its first episodes take longer"
    return replace(_time_row(START_TIME, found, base, head), note=note)


def fault_row(timings: Sequence[tuple[Timing, Timing]]) -> Row | None:
    """For a head that fails in episodes which the base plays."""
    new_faults = [new.fault for old, new in timings if new.fault and not old.fault]
    base_faults = sum(bool(old.fault) for old, _ in timings)
    head_faults = sum(bool(new.fault) for _, new in timings)
    is_flaky = any(old.fault and not new.fault for old, new in timings)
    if not new_faults or (is_flaky and failure_test(base_faults, head_faults, len(timings)) != "worse"):
        return None
    note = f"the head fails in {count(len(new_faults), 'episode')} that the base plays: {new_faults[0]}"
    return Row(None, Estimate("worse"), 1, note=note)


def behaviour_row(found: Behaviour, gaps: Sequence[str], *, must_be_same: bool) -> Row:
    """`gaps` say what the episodes did not reach. It is `same` only without any."""
    if found.change:
        return Row(BEHAVIOUR, Estimate("worse" if must_be_same else "undecided"), 1, note=found.change)
    if found.unrepeated:
        note = f"two plays of one commit differ in {some(found.unrepeated)}; see `rollmark check`"
        return Row(BEHAVIOUR, Estimate("undecided"), 1, note="; ".join([note, *gaps]))
    if gaps:
        return Row(BEHAVIOUR, Estimate("undecided"), 1, note="; ".join(gaps))
    ignored = f"ignored, since it varies from one play to the next: {some(found.ignored)}"
    return Row(BEHAVIOUR, Estimate("same"), 1, note=ignored if found.ignored else None)


def unjudged(metric: str | None, cause: str) -> Row:
    return doubted(Row(metric, Estimate("undecided"), 0), cause)


def _weights_of_alike(pair: TimedPair) -> list[float]:
    episodes = zip(pair.base.timings, pair.head.timings, pair.weights, strict=True)
    return [weight if ended_alike(old, new) else 0.0 for old, new, weight in episodes]


def _mean_ms(side: TimedSide, weights: Sequence[float]) -> Usage:
    cpu = fmean([one.cpu for one in side.timings], weights) + side.background_cpu / len(side.timings)
    return Usage(1000 * cpu, 1000 * fmean([one.waiting for one in side.timings], weights))


def _estimate(base: list[float], head: list[float], is_last: bool) -> Estimate:
    """A pair holds many episodes, so no loss hides in rare pairs, as it may in a test's rare runs."""
    found = paired_test(base, head, "lower", MARGIN, metrics=2, is_last=is_last)
    verdict = found.verdict
    if found.is_within_margin:
        verdict = "undecided" if found.far_losses and not is_last else "same"
    elif abs(found.change or 0) < MARGIN:
        verdict = "undecided"
    if len(base) < MIN_PAIRS and not is_last:
        verdict = "undecided"
    return replace(found, verdict=verdict, unseen=None)


def _time_row(metric: str, estimate: Estimate, base: list[float], head: list[float]) -> Row:
    row = Row(metric, estimate, len(base), median(base), median(head), "ms", "lower")
    if row.verdict == "undecided" and not _may_hide_slowdown(estimate):
        note = f"a slowdown of {MUST_RULE_OUT:.0%} is ruled out, but not a change of {MARGIN:.1%}"
        return replace(row, note=note)
    return row


def _may_hide_slowdown(estimate: Estimate) -> bool:
    return estimate.high is None or estimate.high >= MUST_RULE_OUT


def _failed_if_too_noisy(row: Row) -> Row:
    if row.verdict == "undecided" and _may_hide_slowdown(row.estimate):
        cause = f"too noisy to rule out a slowdown of {MUST_RULE_OUT:.0%} in {count(row.pairs, 'pair')}"
        return doubted(row, f"{cause}; raise --max-pairs")
    return row

"""Series that have restarted on other hardware, or are no longer measured.

The detector compares only within a series. This keeps a move to other hardware from hiding a slowdown, and an
alarm on hardware that is gone from blocking for ever.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

from rollmark.history.detection.alarms import Assessment
from rollmark.history.detection.detector import MIN_CHANGE
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.health import CLOCK_SLACK, DAY
from rollmark.history.run import Run
from rollmark.history.series import History, Series
from rollmark.history.units import convert

HANDOVER_DAYS = 14  # with MIN_RUNS runs that passed it by, this retires a series
RETIRED_AFTER_DAYS = 60  # and this does so however few they were
RECENT_RUNS = 3
DEVIATIONS = 3


@dataclass(frozen=True)
class Restart:
    """A metric is now measured on other hardware than before."""

    series: Series
    previous: Series
    before: float  # the usual level on the previous hardware; under an open alarm, the level before it
    after: float
    worse: bool  # by more than the previous series' noise, and nobody has accepted that


@dataclass
class Continuity:
    """One test's watched series."""

    retired: set[Series] = field(default_factory=set)  # their alarms no longer count
    dropped: list[Series] = field(default_factory=list)  # not retired, but the latest pass lacks the metric
    restarts: list[Restart] = field(default_factory=list)


def continuity_of(history: History, assessments: Sequence[Assessment], now: float) -> Continuity:
    # A trial on a laptop says nothing about where the test runs now.
    regular = [
        run
        for run in history.runs
        if run.measured
        and run.id not in history.excluded
        and run.time <= now + CLOCK_SLACK
        and not (run.dirty or (run.scaled_down and not run.smoke))
    ]
    by_branch = defaultdict(list)
    for run in regular:
        by_branch[run.branch].append(run)
    groups = defaultdict(list)
    for one in assessments:
        if one.series.rule.direction:
            groups[one.series.key.branch, one.series.key.smoke, one.series.metric].append(one)

    found = Continuity()
    for (branch, smoke, _), group in groups.items():
        for one in group:
            runs = regular if is_shared(one.series) else by_branch[branch]
            if _is_retired(one.series, runs):
                found.retired.add(one.series)
        passes = (run for run in reversed(by_branch[branch]) if run.smoke == smoke and run.status != "failed")
        if not (latest := next(passes, None)):
            continue
        live = [one for one in group if one.series not in found.retired]
        if latest.metrics.get(group[0].series.metric) is None:
            found.dropped += [one.series for one in live if _end(one.series) < latest.time][-1:]
        elif current := next((one for one in reversed(live) if one.series.key == latest.key), None):
            found.restarts += _restart(history, current.series, group, found.retired)
    return found


def is_shared(series: Series) -> bool:
    """Imported with no branch, and so part of every branch."""
    return series.key.branch is None and series.runs[-1].status is None


def _end(series: Series) -> float:
    return max(run.time for run in series.runs)


def _is_retired(series: Series, runs: list[Run]) -> bool:
    end = _end(series)
    # A full series outlives any number of smoke runs. A failed run may just not have reached the metric.
    later = [
        run for run in runs if run.time > end and run.status != "failed" and run.smoke <= series.key.smoke
    ]
    days = (max((run.time for run in later), default=end) - end) / DAY
    count = len({run.run_id or run.id for run in later if run.smoke == series.key.smoke})
    return days >= RETIRED_AFTER_DAYS or (days >= HANDOVER_DAYS and count >= MIN_RUNS)


def _restart(
    history: History, series: Series, group: list[Assessment], retired: set[Series]
) -> Iterator[Restart]:
    start, young = series.runs[0].time, len(series.runs) < MIN_RUNS
    # Two kinds of hardware that take turns each have a baseline, in time.
    earlier = [
        one
        for one in group
        if one.series.runs[0].time < start
        and convert(1, one.series.rule.unit, series.rule.unit)
        and (young or (_end(one.series) < start and one.series not in retired))
        and (one.series.key.smoke or not one.series.runs[-1].scaled_down)
    ]
    if not earlier:
        return
    previous = max(earlier, key=lambda one: (bool(one.findings.baselines), _end(one.series)))
    scale = convert(1, previous.series.rule.unit, series.rule.unit) or 1
    after = median(series.values[-RECENT_RUNS:])
    if not (baselines := previous.findings.baselines):
        yield Restart(series, previous.series, scale * median(previous.series.values), after, worse=False)
        return
    before, noise = (scale * part for part in baselines[max(baselines)])
    rule = series.rule
    loss = before - after if rule.direction == "higher" else after - before
    least = abs(before) * (MIN_CHANGE if rule.min_change is None else rule.min_change)
    own = {run.id for run in series.runs}
    accepted = any(
        decision.kind == "accept" and decision.metric == series.metric and decision.run in own
        for decision in history.decisions
    )
    yield Restart(
        series, previous.series, before, after, loss > max(least, DEVIATIONS * noise) and not accepted
    )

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
    """A metric is now measured on other hardware than before, or on `main` after `master`."""

    series: Series
    previous: Series
    before: float  # the usual level on the previous hardware; under an open alarm, the level before it
    after: float
    worse: bool  # beyond the noise, while nobody has accepted that and the new series has not taken over


@dataclass
class Continuity:
    """One test's watched series."""

    retired: set[Series] = field(default_factory=set)  # their alarms no longer count
    dropped: list[Series] = field(default_factory=list)  # not retired, but the latest pass lacks the metric
    restarts: list[Restart] = field(default_factory=list)


def continuity_of(history: History, assessments: Sequence[Assessment], now: float) -> Continuity:
    # A trial on a laptop says nothing about where the test runs now.
    excluded, future = history.excluded, now + CLOCK_SLACK
    regular = [
        run
        for run in history.runs
        if run.measured
        and run.id not in excluded
        and run.time <= future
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
    for (branch, smoke, metric), group in groups.items():
        for one in group:
            runs = regular if is_shared(one.series) else by_branch[branch]
            if _is_retired(one.series, runs):
                found.retired.add(one.series)
        passes = (run for run in reversed(by_branch[branch]) if run.smoke == smoke and run.status != "failed")
        if not (latest := next(passes, None)):
            continue
        live = [one for one in group if one.series not in found.retired]
        if latest.metrics.get(group[0].series.metric) is None:
            if latest.status:  # an import need not hold every metric
                found.dropped += [one.series for one in live if _end(one.series) < latest.time][-1:]
        elif current := next((one for one in reversed(live) if one.series.key == latest.key), None):
            renamed = groups.get(("master", smoke, metric), []) if branch == "main" else []
            inherited = [one for one in renamed if _end(one.series) < _start(current.series)]
            found.restarts += _restart(history, current.series, group + inherited, found.retired)
    return found


def is_shared(series: Series) -> bool:
    """Imported with no branch, and so part of every branch."""
    return series.key.branch is None and series.runs[-1].status is None


def _start(series: Series) -> float:
    return min(run.time for run in series.runs)


def _end(series: Series) -> float:
    return max(run.time for run in series.runs)


def _is_retired(series: Series, runs: list[Run]) -> bool:
    if not runs or runs[-1].time <= series.runs[-1].time:
        return False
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
    if len(group) == 1:
        return
    rule, start, young = series.rule, _start(series), len(series.runs) < MIN_RUNS
    remembered = _end(series) - RETIRED_AFTER_DAYS * DAY
    # Two kinds of hardware that take turns each have a baseline of their own, in time.
    earlier = [
        one
        for one in group
        if _start(one.series) < start
        and (young or remembered <= _end(one.series) < start)
        and (one.series.key.smoke or not one.series.runs[-1].scaled_down)
        and convert(1, one.series.rule.unit, rule.unit)
    ]
    if not earlier:
        return
    after, sign = median(series.values[-RECENT_RUNS:]), 1 if rule.direction == "higher" else -1
    established = [one for one in earlier if one.findings.baselines]
    if not established:
        previous = max((one.series for one in earlier), key=_end)
        if young:
            yield Restart(series, previous, median(previous.values) * _scale(previous, series), after, False)
        return

    # The best level that nobody has given up, so that two moves in a row hide no more than one.
    accepted = _acceptances(history, series, group)
    given_up = max((run.time for run, _ in accepted if run.key != series.key), default=0)
    held = [one for one in established if one.series not in retired and _end(one.series) >= given_up]
    candidates = held or [max(established, key=lambda one: _end(one.series))]
    best = max(candidates, key=lambda one: sign * _usual(one, series)[0])
    before, noise = _usual(best, series)
    own = [level for run, level in accepted if run.key == series.key and level is not None]
    expected = own[-1] if own else before
    least = abs(expected) * (MIN_CHANGE if rule.min_change is None else rule.min_change)
    worse = sign * (expected - after) > max(least, DEVIATIONS * noise)
    if young or worse:
        yield Restart(series, best.series, before, after, worse and (young or best.series not in retired))


def _scale(source: Series, to: Series) -> float:
    return convert(1, source.rule.unit, to.rule.unit) or 1


def _usual(assessment: Assessment, to: Series) -> tuple[float, float]:
    """Its last good level and its noise, in the unit of another series."""
    baselines = assessment.findings.baselines
    level, noise = baselines[at := max(baselines)]
    if assessment.open_alarms:
        level = assessment.open_alarms[0].shift.before
    elif assessment.alarms and (last := assessment.alarms[-1]).acceptance and (last.shift.closed or 0) >= at:
        level = last.shift.after  # accepted too late to have become a baseline
    return level * _scale(assessment.series, to), noise * _scale(assessment.series, to)


def _acceptances(history: History, series: Series, group: list[Assessment]) -> list[tuple[Run, float | None]]:
    """The runs of the group at which a level was accepted, each with that level in the series' unit."""
    keys = {one.series.key for one in group}
    runs = {run.id: run for run in history.runs if run.key in keys}
    return [
        (runs[one.run], one.level and convert(one.level, one.unit, series.rule.unit))
        for one in history.decisions
        if (one.kind, one.metric) == ("accept", series.metric) and one.run in runs
    ]

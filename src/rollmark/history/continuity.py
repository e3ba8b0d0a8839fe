"""Series that have restarted on other hardware, or are no longer measured.

The detector compares only within a series. This keeps a move to other hardware from hiding a slowdown, and an
alarm on hardware that is gone from blocking for ever.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from rollmark.history.detection.alarms import Assessment
from rollmark.history.detection.collapse import is_collapse
from rollmark.history.detection.detector import MIN_CHANGE
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.run import CLOCK_SLACK, DAY, RETIRED_AFTER_DAYS, Run
from rollmark.history.series import History, Series
from rollmark.history.units import convert

HANDOVER_DAYS = 14  # with MIN_RUNS runs on other hardware, this retires a series
RECENT_RUNS = 3
DEVIATIONS = 3


@dataclass(frozen=True)
class Restart:
    """A metric is now measured on other hardware than before."""

    series: Series
    previous: Series
    before: float  # the usual level on the previous hardware; under an open alarm, the level before it
    after: float
    worse: bool  # beyond the noise, while nobody has accepted that and the new series has not taken over


class Vanished(NamedTuple):
    """A watched metric that its test no longer reports."""

    series: Series
    missed_by: Run  # the latest run that should have had it


@dataclass
class Continuity:
    """One test's watched series."""

    retired: set[Series] = field(default_factory=set)  # their alarms no longer count
    vanished: list[Vanished] = field(default_factory=list)  # neither accepted nor retired
    restarts: list[Restart] = field(default_factory=list)


def continuity_of(
    history: History, runs: Sequence[Run], assessments: Sequence[Assessment], now: float
) -> Continuity:
    """`runs` are those behind the assessments, in their order. A series that has stopped is marked `gone`."""
    # A trial on a laptop says nothing about where the test runs now, and a failure may precede a metric.
    regular = [
        run
        for run in runs
        if run.status != "failed" and run.time <= now + CLOCK_SLACK and (run.smoke or not run.scaled_down)
    ]
    places = {run.id: place for place, run in enumerate(runs)}
    groups = defaultdict(list)
    for one in assessments:
        if one.series.rule.direction:
            groups[one.series.key.branch, one.series.key.smoke, one.series.metric].append(one)

    found = Continuity()
    for (_, smoke, metric), group in groups.items():
        newest = max(group, key=lambda one: places[one.series.runs[-1].id])
        later = {one.series: _after(one.series, regular, places) for one in group}
        found.retired.update(series for series in later if _is_retired(series, later[series]))
        if missed_by := _missed_by(newest.series, later[newest.series]):
            if not newest.open_alarms:
                newest.findings.state = "gone"
            accepted = [one.run for one in history.decisions if (one.kind, one.metric) == ("accept", metric)]
            if any(places.get(run, -1) > places[newest.series.runs[-1].id] for run in accepted):
                found.retired.update(later)
            elif newest.series not in found.retired:
                found.vanished.append(Vanished(newest.series, missed_by))
        elif latest := next((run for run in reversed(regular) if run.smoke == smoke), None):
            current = [one.series for one in group if one.series.key.hardware == latest.hardware]
            if current and current[-1] not in found.retired:
                found.restarts += _restart(history, current[-1], group, found.retired)
    return found


def _after(series: Series, runs: list[Run], places: dict[str, int]) -> list[Run]:
    end = places[series.runs[-1].id]
    return runs[bisect_right(runs, end, key=lambda run: places[run.id]) :]


def _missed_by(series: Series, later: list[Run]) -> Run | None:
    """The latest run that should have had the metric, if the metric has stopped coming."""
    last = series.runs[-1]
    if last.scaled_down and not last.smoke:
        return None
    # An import made elsewhere is followed only by its like.
    later = [
        run
        for run in later
        if run.smoke == last.smoke
        and not run.skipped_parts
        and (last.status or run.hardware == last.hardware)
    ]
    if not later or series.metric in later[-1].metric_names:  # a NaN, or a value on a line that was merged
        return None
    if later[-1].status:
        return later[-1]
    # One import need not hold every metric, so the metric must have missed its own rhythm.
    times = sorted(run.time for run in series.runs[-MIN_RUNS:])
    longest_pause = max([DAY, *(after - before for before, after in pairwise(times))])
    return later[-1] if later[-1].time - times[-1] > 2 * longest_pause else None


def _start(series: Series) -> float:
    return min(run.time for run in series.runs)


def _end(series: Series) -> float:
    return max(run.time for run in series.runs)


def _is_retired(series: Series, later: list[Run]) -> bool:
    """A full series outlives any number of smoke runs. Only a move to other hardware ends one early."""
    if not series.key.smoke:
        later = [run for run in later if not run.smoke]
    if not later:
        return False
    days = (max(run.time for run in later) - _end(series)) / DAY
    elsewhere = {
        run.run_id or run.id
        for run in later
        if run.smoke == series.key.smoke and run.hardware != series.key.hardware
    }
    return days >= RETIRED_AFTER_DAYS or (days >= HANDOVER_DAYS and len(elsewhere) >= MIN_RUNS)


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
    min_change = MIN_CHANGE if rule.min_change is None else rule.min_change
    accepted = _acceptances(history, series, group)
    own = [level for run, level in accepted if run.hardware == series.key.hardware and level is not None]
    if not established:
        previous = max((one.series for one in earlier), key=_end)
        values = [value * _scale(previous, series) for value in previous.values]
        worse = is_collapse([sign * value for value in own[-1:] or values], sign * after, min_change)
        if young or worse:
            yield Restart(
                series, previous, median(values), after, worse and (young or previous not in retired)
            )
        return

    # The best level that nobody has given up, so that two moves in a row hide no more than one.
    given_up = max((run.time for run, _ in accepted if run.hardware != series.key.hardware), default=0)
    held = [one for one in established if one.series not in retired and _end(one.series) >= given_up]
    candidates = held or [max(established, key=lambda one: _end(one.series))]
    best = max(candidates, key=lambda one: sign * _usual(one, series)[0])
    before, noise = _usual(best, series)
    expected = own[-1] if own else before
    least = abs(expected) * min_change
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
    runs = {run.id: run for one in group for run in one.series.line}
    return [
        (runs[one.run], one.level and convert(one.level, one.unit, series.rule.unit))
        for one in history.decisions
        if (one.kind, one.metric) == ("accept", series.metric) and one.run in runs
    ]

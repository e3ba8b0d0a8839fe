"""The detector's findings for a series, tied to runs, commits, versions and people's decisions."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from rollmark.history.detection.detector import MIN_CHANGE, detect
from rollmark.history.detection.findings import ConfirmedDrop, Findings, Shift, State
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.record import Bisection, Confirmation, Decision, MetricRule, Settled
from rollmark.history.run import Run, iso_time
from rollmark.history.series import History, Series, at_equal_loads, night_of
from rollmark.history.surroundings import PackageReader, changed_versions, what_else_changed
from rollmark.history.units import convert


class Rerun(NamedTuple):
    """What `run --confirm` found of one point of a series."""

    confirmation: Confirmation
    settled: Settled


@dataclass(frozen=True)
class Change:
    """An alarm, or an improvement."""

    series: Series
    shift: Shift
    read_packages: PackageReader = field(compare=False)
    acceptance: Decision | None = None
    bisection: Bisection | None = None
    rerun: Rerun | None = None  # of the night that raised it

    @property
    def confirmed(self) -> Settled | None:
        return self.rerun.settled if self.rerun and self.rerun.settled.end == "confirmed" else None

    @property
    def share(self) -> float | None:
        """-0.05 is 5% down. None from a level of zero."""
        before, after = self.shift.before, self.shift.after
        return (after - before) / abs(before) if before else None

    @property
    def severity(self) -> tuple[float, float]:
        """Sorts by the factor of the change, so that half the speed ranks with twice the time."""
        before, after = self.shift.before, self.shift.after
        if not before:
            return 2.0, 1.0  # there is no scale to go by; it counts as a doubling
        ratio = round(after / before, 9)  # equal changes must tie, whatever their last digits
        return max(ratio, 1 / ratio) if ratio > 0 else math.inf, abs(ratio - 1)

    @property
    def is_open(self) -> bool:
        return self.shift.kind != "improvement" and self.shift.closed is None

    @property
    def first(self) -> Run:
        return self.series.runs[self.shift.first]

    @property
    def bounds(self) -> tuple[Run, Run]:
        """The last run before the change, and the first that is known to have it."""
        runs, shift = self.series.runs, self.shift
        if self.rerun and self.confirmed:  # pairs of runs have shown the drop between these two
            for run in runs[: shift.raised]:
                if run.id == self.rerun.confirmation.good_run:
                    return run, runs[shift.raised]
        good, bad = shift.first - 1, shift.reached
        # Noise can misplace a step by a run. If the code changed just beside it, that is the suspect.
        for early, late in [(good, bad), (good, min(bad + 1, shift.raised)), (max(good - 1, 0), bad)]:
            if (runs[early].commit, runs[early].versions) != (runs[late].commit, runs[late].versions):
                return runs[early], runs[late]
        return runs[good], runs[bad]

    @property
    def versions(self) -> dict[str, tuple[str, str]]:
        return changed_versions(*self.bounds, self.read_packages)

    @property
    def surroundings(self) -> list[str]:
        """The machines and the packages that changed between its bounds."""
        return what_else_changed(*self.bounds, self.read_packages)

    def as_json(self) -> dict[str, Any]:
        runs, shift, (good, bad) = self.series.runs, self.shift, self.bounds
        return {
            "raised_at": iso_time(runs[shift.raised].time),
            "since": iso_time(self.first.time),
            "change": self.share,
            "kind": shift.kind,
            "baseline": shift.before,
            "level": shift.after,
            "commits": {"good": good.commit, "bad": bad.commit},
            "runs": {"good": good.id, "bad": bad.id},
            "versions": {name: {"from": old, "to": new} for name, (old, new) in self.versions.items()},
            "status": shift.outcome or "open",
            "closed_at": None if shift.closed is None else iso_time(runs[shift.closed].time),
            "reason": self.acceptance and self.acceptance.reason,
            "accepted_by": self.acceptance and self.acceptance.by,
            "culprit": self.bisection and self.bisection.culprit,
            "confirmed": self.confirmed
            and self.confirmed.model_dump(include={"change", "low", "high", "pairs"}),
        }


@dataclass(frozen=True)
class Assessment:
    series: Series
    findings: Findings
    changes: list[Change]
    rerun: Rerun | None = None  # of the last point

    @property
    def state(self) -> State:
        return self.findings.state

    @property
    def usual(self) -> float:
        """The level that its latest run was judged against. Only for one with a warning or an alarm."""
        if self.findings.collapsed_from is not None:
            return self.findings.collapsed_from
        baselines = self.findings.baselines
        return baselines[max(baselines)].level

    @property
    def alarms(self) -> list[Change]:
        return [change for change in self.changes if change.shift.kind != "improvement"]

    @property
    def open_alarms(self) -> list[Change]:
        """Oldest first. Each step has its own, and the last one's level is the series' present level."""
        return [change for change in self.changes if change.is_open]

    @property
    def open_alarm(self) -> Change | None:
        """The worst of the open alarms."""
        return next(iter(worst_first(self.open_alarms)), None)

    def as_json(self) -> dict[str, Any]:
        series = self.series
        return {
            "test": series.test,
            "metric": series.metric,
            "state": self.state,
            **series.key._asdict(),
            "unit": series.rule.unit,
            "direction": series.rule.direction,
            "runs": len(series.runs),
            "sessions": series.load,
            "alarms": [alarm.as_json() for alarm in self.alarms],
        }


def worst_first(alarms: Iterable[Change]) -> list[Change]:
    """The order of every list of alarms, so that a list that is cut short keeps the worst."""
    by_name = sorted(alarms, key=lambda alarm: (alarm.series.test, alarm.series.metric))
    return sorted(by_name, key=lambda alarm: alarm.severity, reverse=True)


def assess_series(series: Series, history: History) -> Assessment:
    """A stress test's is judged at the load that shows trouble, else at the highest with runs enough."""

    def rank(one: Assessment) -> tuple[bool, bool, bool, int, int]:
        runs, load = one.series.runs, one.series.load or 0
        is_current = night_of(runs[-1]) == night_of(series.runs[-1])
        return bool(one.open_alarms), one.findings.collapsed, is_current, min(len(runs), MIN_RUNS), load

    return max((_assess_by_rules(one, history) for one in at_equal_loads(series)), key=rank)


def _assess_by_rules(series: Series, history: History) -> Assessment:
    """By its last point's rule, unless trouble that began under an earlier rule is still there."""
    for rule, end in _earlier_rules(series):
        former = replace(series, rule=rule)
        then = _assess(replace(former, runs=series.runs[:end], values=series.values[:end]), history)
        if then.open_alarms or then.findings.collapsed:
            held = _assess(former, history)
            if held.findings.collapsed or any(alarm.shift.first < end for alarm in held.open_alarms):
                return held
    return _assess(series, history)


def _earlier_rules(series: Series) -> Iterator[tuple[MetricRule, int]]:
    """Each rule that watched the series in another way than the last, with the position at which it ended."""
    stretches = []
    for rules, runs in groupby(series.runs, attrgetter("rules")):
        rule = rules.get(series.metric, {})
        stretches.append(((rule.get("direction"), rule.get("min_change")), len(list(runs))))
    end = 0
    for (direction, min_change), alike in groupby(stretches, lambda stretch: stretch[0]):
        end += sum(length for _, length in alike)
        if direction and (direction, min_change) != (series.rule.direction, series.rule.min_change):
            yield series.rule.model_copy(update={"direction": direction, "min_change": min_change}), end


def _assess(series: Series, history: History) -> Assessment:
    rule = series.rule
    if rule.direction is None:
        return Assessment(series, Findings("ok" if len(series.runs) >= MIN_RUNS else "insufficient"), [])
    accepted = _acceptances(series, history)
    min_change = MIN_CHANGE if rule.min_change is None else rule.min_change
    levels = {at: one.level and convert(one.level, one.unit, rule.unit) for at, one in accepted.items()}
    if series.load:  # a level may have been accepted at another load
        levels = dict.fromkeys(levels)
    reruns = _reruns(series, history)
    confirmed = {
        at: _confirmed_drop(at, settled, rule.unit)
        for at, (_, settled) in reruns.items()
        if settled.end == "confirmed" and series.load in (None, series.runs[at].load)
    }
    findings = detect(series.values, rule.direction, min_change, levels, confirmed)
    changes = [
        Change(
            series,
            shift,
            history.read_packages,
            accepted.get(shift.closed or 0) if shift.outcome == "accepted" else None,
            _bisection(series, shift, history),
            reruns.get(shift.raised) if shift.kind != "improvement" else None,
        )
        for shift in findings.shifts
    ]
    return Assessment(series, findings, changes, reruns.get(len(series.runs) - 1))


def _reruns(series: Series, history: History) -> dict[int, Rerun]:
    """By position. That of a night which has been excluded goes with it."""
    by_night: dict[str | None, Rerun] = {
        one.run_id: Rerun(one, settled)
        for one in history.confirmations
        for settled in one.metrics
        if (settled.metric, one.smoke) == (series.metric, series.key.smoke)
    }
    runs = series.runs if by_night else []
    return {at: by_night[run.run_id] for at, run in enumerate(runs) if run.run_id in by_night}


def _confirmed_drop(position: int, settled: Settled, unit: str | None) -> ConfirmedDrop:
    level = settled.usual + settled.change * abs(settled.usual) if settled.change else settled.suspect
    if level == settled.usual:  # a share of zero
        level = settled.suspect
    converted = convert(level, settled.unit, unit)
    return ConfirmedDrop(position + 1 - settled.bad_nights, level if converted is None else converted)


def _bisection(series: Series, shift: Shift, history: History) -> Bisection | None:
    """The latest that named a culprit, or else the latest. Later nights may have moved the step by a run."""
    near = {run.id for run in series.runs[max(shift.first - 1, 0) : shift.raised + 1]}
    found = [one for one in history.bisections if one.metric == series.metric and one.alarm_run in near]
    return max(found, key=lambda one: (bool(one.culprit), one.id), default=None)


def _acceptances(series: Series, history: History) -> dict[int, Decision]:
    """By position. That of a run which has been excluded since goes to the point before it."""
    decisions = [one for one in history.decisions if (one.kind, one.metric) == ("accept", series.metric)]
    if not decisions:
        return {}
    places = {run.id: place for place, run in enumerate(series.line)}
    starts = [places[series.samples(position)[0][0].id] for position in range(len(series.runs))]
    return {
        bisect_right(starts, places[decision.run]) - 1: decision
        for decision in decisions
        if decision.run in places and convert(1, decision.unit, series.rule.unit)
    }

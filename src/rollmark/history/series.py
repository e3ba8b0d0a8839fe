"""Runs, sorted into series: one per test, metric, mode, kind of hardware and branch."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from statistics import median_high, median_low
from typing import Any

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.loads import depends_on_load
from rollmark.history.order import in_commit_order
from rollmark.history.record import Bisection, Confirmation, Decision, MetricRule
from rollmark.history.run import Run, SeriesKey
from rollmark.history.store.store import Store
from rollmark.history.surroundings import PackageReader
from rollmark.history.units import convert
from rollmark.phrasing import count

Sample = tuple[Run, float]


@dataclass(eq=False)
class Series:
    """One metric's points, in the order of their commits, so the last need not be the latest in time.

    A point is one night: the repeats within one `rollmark run` give one point, their median.
    Read values from here and not from `Run.metrics`, which holds each in the unit it was measured in.
    """

    test: str
    metric: str
    key: SeriesKey
    rule: MetricRule  # the last point's
    runs: list[Run]  # one a point; of repeats, the last
    values: list[float]  # one a point, in `rule.unit`
    line: list[Run]  # the runs that it was taken from, with those that give it no point
    repeats: dict[int, list[Sample]] = field(default_factory=dict)  # for the points that have several runs
    # A change to a unit that cannot be converted ends a series and starts another.
    former_unit: str | None = None
    superseded: bool = False
    load: int | None = None  # the sessions at which its values are taken, if its runs held different numbers

    @property
    def title(self) -> str:
        return f"{self.metric} at {count(self.load, 'session')}" if self.load else self.metric

    def samples(self, position: int) -> list[Sample]:
        """The runs behind a point, each with its own value in `rule.unit`."""
        return self.repeats.get(position) or [(self.runs[position], self.values[position])]


@dataclass
class History:
    """All that the store knows of one test."""

    test: str
    runs: list[Run]  # by time
    decisions: list[Decision] = field(default_factory=list)
    bisections: list[Bisection] = field(default_factory=list)
    confirmations: list[Confirmation] = field(default_factory=list)
    read_packages: PackageReader = field(default=lambda key: {}, compare=False)

    @cached_property
    def excluded(self) -> dict[str, Decision]:
        return {decision.run: decision for decision in self.decisions if decision.kind == "exclude"}

    @cached_property
    def series(self) -> list[Series]:
        """Every measured run, by the branch that it ran on. The gate has its own, which follow ancestry."""
        runs_by_key: dict[SeriesKey, list[Run]] = defaultdict(list)
        for run in self.runs:
            if run.measured:
                runs_by_key[run.key].append(run)
        return [
            series
            for key, runs in runs_by_key.items()
            for series in series_along(self.test, key, in_commit_order(runs), self.excluded)
        ]


def series_along(test: str, key: SeriesKey, line: list[Run], left_out: Container[str]) -> Iterator[Series]:
    """Each metric's series through some runs that are in order. `left_out` has the ids that give no point."""
    runs = [run for run in line if run.id not in left_out]
    has_repeats = len(set(map(night_of, runs))) < len(runs)
    for metric, column in sorted(_columns(runs).items()):
        for series in _by_unit(test, metric, key, line, column):
            yield _join_repeats(series) if has_repeats else series


@dataclass
class _Column:
    """The runs that have a value for one metric."""

    runs: list[Run] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    units: list[str | None] = field(default_factory=list)


def _columns(runs: list[Run]) -> dict[str, _Column]:
    """Most runs have the metrics and rules of the one before, so a whole stretch is taken at once."""
    columns: dict[str, _Column] = defaultdict(_Column)
    for (metrics, rules), alike in groupby(runs, attrgetter("metric_names", "rules")):
        stretch = list(alike)
        values: Sequence[Any]
        for metric, values in zip(metrics, zip(*(run.values for run in stretch), strict=True), strict=True):
            having = stretch
            if None in values:
                having = [run for run, value in zip(stretch, values, strict=True) if value is not None]
                values = [value for value in values if value is not None]
            if having:
                column = columns[metric]
                column.runs += having
                column.values += values
                column.units += [rules.get(metric, {}).get("unit")] * len(having)
    return columns


def night_of(run: Run) -> Hashable:
    """Equal for the repeats of one run. Imported rows are repeats if they share their time."""
    return run.run_id or run.time, run.commit


def _join_repeats(series: Series) -> Series:
    samples_by_night = defaultdict(list)
    for run, value in zip(series.runs, series.values, strict=True):
        samples_by_night[night_of(run)].append((run, value))
    nights = list(samples_by_night.values())
    return replace(
        series,
        runs=[samples[-1][0] for samples in nights],
        values=[_median([value for _, value in samples]) for samples in nights],
        repeats={position: samples for position, samples in enumerate(nights) if len(samples) > 1},
    )


def at_equal_loads(series: Series) -> list[Series]:
    """A stress test's series at the load of each run, and at the highest that each shares with the last.

    Any other series is returned as it is.
    """
    last = series.runs[-1]
    if series.load or not (last.levels and depends_on_load(series.metric)):
        return [series]
    runs = [run for position in range(len(series.runs)) for run, _ in series.samples(position)]
    if all(run.load in (last.load, None) for run in runs):
        return [series]
    held_last = _loads_with(last, series.metric)
    loads = {run.load for run in runs if run.load}
    loads |= {max(shared) for run in runs if (shared := _loads_with(run, series.metric) & held_last)}
    return [_at_load(series, load) for load in sorted(loads)]


def _loads_with(run: Run, metric: str) -> set[int]:
    loads = {int(float(load)) for load, values in run.levels.items() if metric in values}
    return loads | {run.load} if run.load else loads


def _at_load(series: Series, load: int) -> Series:
    """A run that did not hold that load gives no point. One that names no load is taken at its word."""
    runs, values = [], []
    for position in range(len(series.runs)):
        for run, reported in series.samples(position):
            value = reported if run.load in (load, None) else run.levels.get(str(load), {}).get(series.metric)
            if value is not None:
                runs.append(run)
                values.append(value)
    return _join_repeats(replace(series, runs=runs, values=values, load=load))


def _median(values: list[float]) -> float:
    low, high = median_low(values), median_high(values)
    return low if low == high else low / 2 + high / 2  # halved first, so that it cannot overflow


def _by_unit(test: str, metric: str, key: SeriesKey, line: list[Run], column: _Column) -> list[Series]:
    """One series in the last run's unit, after one for each unit that cannot be converted to it."""
    runs, values, units = column.runs, column.values, column.units
    if units.count(units[-1]) == len(units):
        return [Series(test, metric, key, MetricRule(**runs[-1].rules.get(metric, {})), runs, values, line)]
    # A run that names no unit is in that of the run before it.
    named, unit = [], next(filter(None, units), None)
    for own in units:
        unit = own or unit
        named.append(unit)
    found: list[Series] = []
    for run, value, unit in reversed(list(zip(runs, values, named, strict=True))):
        home = next((one for one in found if convert(value, unit, one.rule.unit) is not None), None)
        if home is None:
            rule = MetricRule.model_validate(run.rules.get(metric, {}) | {"unit": unit})
            home = Series(test, metric, key, rule, [], [], line, superseded=bool(found))
            if found:
                found[-1].former_unit = unit
            found.append(home)
        home.runs.append(run)
        home.values.append(convert(value, unit, home.rule.unit) or 0.0)
    return [replace(one, runs=one.runs[::-1], values=one.values[::-1]) for one in reversed(found)]


def read_histories(store: Store, test: str | None = None, branch: str | None = None) -> Iterator[History]:
    """`test` is a name or a glob. Runs of unknown branch belong to every branch."""
    decisions = defaultdict(list)
    for decision in store.decisions():
        decisions[decision.test].append(decision)
    bisections = store.bisections()
    confirmations = defaultdict(list)
    for confirmation in store.confirmations():
        confirmations[confirmation.test].append(confirmation)
    for runs in _select(store, test):
        name = runs[0].test
        if runs := [run for run in runs if branch is None or run.branch in (branch, None)]:
            bisected = [one for one in bisections if one.test == name]
            yield History(name, runs, decisions[name], bisected, confirmations[name], store.packages)


def _select(store: Store, pattern: str | None) -> Iterator[list[Run]]:
    if not pattern:
        yield from store.runs_by_test()
    elif exact := list(store.runs_by_test(pattern)):
        yield from exact
    else:
        names = []
        for runs in store.runs_by_test():
            names.append(runs[0].test)
            if fnmatchcase(runs[0].test, pattern):
                yield runs
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"{store.location} has no runs of {pattern!r}{did_you_mean(pattern, names)}")


def matches(name: str, pattern: str | None) -> bool:
    return pattern is None or name == pattern or fnmatchcase(name, pattern)


def read_series(store: Store, test: str | None, metric: str | None, branch: str | None) -> Iterator[Series]:
    names, found = set(), False
    for history in read_histories(store, test, branch):
        for series in history.series:
            names.add(series.metric)
            if matches(series.metric, metric):
                found = True
                yield series
    if metric and not found:
        raise UsageError(f"no metric matches {metric!r}{did_you_mean(metric, names)}")

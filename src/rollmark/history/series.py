"""Runs, sorted into series: one per test, lane and metric."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.record import Decision, MetricRule
from rollmark.history.run import Run, SeriesKey
from rollmark.history.store.store import Store


@dataclass(eq=False)
class Series:
    test: str
    metric: str
    lane: SeriesKey
    rule: MetricRule  # the latest run's
    runs: list[Run]
    values: list[float]


@dataclass
class History:
    """All that the store knows of one test."""

    test: str
    runs: list[Run]
    decisions: list[Decision] = field(default_factory=list)

    @cached_property
    def excluded(self) -> dict[str, Decision]:
        return {decision.run: decision for decision in self.decisions if decision.kind == "exclude"}

    @cached_property
    def series(self) -> list[Series]:
        lanes: dict[SeriesKey, list[Run]] = defaultdict(list)
        for run in self.runs:
            if run.measured and run.id not in self.excluded:
                lanes[run.lane].append(run)
        return [series for lane, runs in lanes.items() for series in self._series_in(lane, runs)]

    def _series_in(self, lane: SeriesKey, runs: list[Run]) -> Iterator[Series]:
        runs_by_metric: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            for metric, value in run.metrics.items():
                if value is not None:
                    runs_by_metric[metric].append(run)
        for metric, having in sorted(runs_by_metric.items()):
            values: list[Any] = [run.metrics[metric] for run in having]
            rule = MetricRule(**having[-1].rules.get(metric, {}))
            yield Series(self.test, metric, lane, rule, having, values)


def read_histories(store: Store, test: str | None = None, branch: str | None = None) -> Iterator[History]:
    """`test` is a name or a glob. Runs of unknown branch belong to every branch."""
    decisions = defaultdict(list)
    for decision in store.decisions():
        decisions[decision.test].append(decision)
    for runs in _select(store, test):
        name = runs[0].test
        if runs := [run for run in runs if branch is None or run.branch in (branch, None)]:
            yield History(name, runs, decisions[name])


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

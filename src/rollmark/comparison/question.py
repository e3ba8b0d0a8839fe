"""What a bisect is asked: the user's words, filled in from the open alarm or the latest failures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rollmark.comparison.paired import MARGIN
from rollmark.comparison.revisions import Revisions
from rollmark.errors import UsageError, did_you_mean
from rollmark.history.checkout import Checkout
from rollmark.history.detection.alarms import Assessment, Change, worst_first
from rollmark.history.evidence import Evidence
from rollmark.history.record import FAILING, Record
from rollmark.history.run import Run
from rollmark.history.store.store import Store
from rollmark.history.units import convert
from rollmark.history.watch import assessments_at
from rollmark.runner.snapshot import resolve_commit
from rollmark.system.git import GitError, git

STEADY_PASSES = 5  # in a row, after which a flaky test is taken to have been sound


@dataclass(frozen=True)
class Question:
    test: str
    metric: str | None
    smoke: bool
    good: str
    bad: str
    seeks_failure: bool = False
    alarm: Change | None = None
    good_record: Record | None = None  # the suite's own runs of the two ends, where there are any
    bad_record: Record | None = None

    def is_bad_too(self, today: Sequence[Record]) -> bool:
        """Whether the good end now does worse than its stored run did."""
        then = self.good_record
        if then is None:
            return False
        if self.metric is None:
            return sum(record.status in FAILING for record in today) > len(today) / 2
        rule, before = then.metric_rules.get(self.metric), then.metrics.get(self.metric)
        values = [value for record in today if (value := record.metrics.get(self.metric)) is not None]
        if rule is None or before is None or not values:
            return False
        now, least = median(values), abs(before) * (rule.min_change or MARGIN)
        if self.alarm:
            before, least = self.alarm.shift.before, abs(self.alarm.shift.after - self.alarm.shift.before) / 2
            now = convert(now, rule.unit, self.alarm.series.rule.unit) or now
        return (now - before if rule.direction == "lower" else before - now) > least


def ask(
    store: Store,
    revisions: Revisions,
    test: str,
    metric: str | None,
    good: str | None,
    bad: str | None,
    smoke: bool,
) -> Question:
    """Raises UsageError if neither the user nor the store gives a range."""
    checkout, known = revisions.checkout, _Past.of(store, revisions, test)
    alarms = [
        alarm
        for past in known
        for alarm in past.open_alarms()
        if metric in (None, alarm.series.metric) and (alarm.series.key.smoke or not smoke)
    ]
    if good:
        ends = resolve_commit(checkout, good), resolve_commit(checkout, bad or "HEAD")
        if ends[0] == ends[1]:
            raise UsageError(f"--good and --bad are the same commit, {ends[0][:8]}")
        alike = (one for one in alarms if one.series.key.smoke == smoke)
        alarm = next((one for one in alike if _covers(checkout, ends, one)), None)
        usable = [run for past in known for run in past.runs if run.smoke == smoke and run.measured]
        good_run, bad_run = (next((run for run in usable if run.commit == end), None) for end in ends)
        return Question(
            test,
            alarm.series.metric if alarm else metric,
            smoke,
            *ends,
            alarm=alarm,
            good_record=_record(store, good_run),
            bad_record=_record(store, bad_run),
        )
    if bad:
        raise UsageError("--bad needs --good")
    if alarms:
        return of_alarm(store, checkout, alarms[0])
    for past in known:
        if metric is None and (failure := _failure(past.runs, smoke)):
            return _between(store, checkout, *failure, None)
    metrics = {one.series.metric for past in known for one in past.assessments}
    if metric and metrics and metric not in metrics:
        raise UsageError(f"{test} has no metric {metric!r}{did_you_mean(metric, metrics)}")
    trouble = f"no open alarm on {metric}" if metric else "no open alarm, and no failure after a pass"
    raise UsageError(f"{test} has {trouble} in {store.location}; give the range with --good REF --bad REF")


class _Past(NamedTuple):
    """What the store knows of one test, along the ancestry of one commit."""

    runs: list[Run]
    assessments: list[Assessment]

    @classmethod
    def of(cls, store: Store, revisions: Revisions, test: str) -> list["_Past"]:
        """The checkout's, and then each branch's, since the checkout may be behind the nightly runs."""
        if not any(store.runs_by_test(test)):
            return []
        evidence = Evidence(store, Checkout.if_readable(revisions.checkout), test=test)
        history, found = evidence.histories[test], []
        for lineage in (evidence.checked_out(), *map(evidence.latest_on, evidence.branches)):
            runs = [run for run in lineage.select(history.runs) if run.status and not run.dirty]
            series = assessments_at(store, test, lineage.commit, revisions.checkout, revisions.suite_name)
            found.append(cls([run for run in runs if run.id not in history.excluded], series))
        return found

    def open_alarms(self) -> list[Change]:
        """Those of full runs first, and then the worst."""
        alarms = worst_first(alarm for one in self.assessments for alarm in one.open_alarms)
        return sorted(alarms, key=lambda alarm: alarm.series.key.smoke)


def of_alarm(store: Store, checkout: Path, alarm: Change) -> Question:
    return _between(store, checkout, *alarm.bounds, alarm)


def _between(store: Store, checkout: Path, good: Run, bad: Run, alarm: Change | None) -> Question:
    if not (good.commit and bad.commit):
        raise UsageError(f"the last good or first bad run of {good.test} names no commit; give --good REF")
    ends = (resolve_commit(checkout, good.commit), resolve_commit(checkout, bad.commit))
    return Question(
        good.test,
        alarm.series.metric if alarm else None,
        bad.smoke,
        *ends,
        seeks_failure=alarm is None,
        alarm=alarm,
        good_record=_record(store, good),
        bad_record=_record(store, bad),
    )


def _failure(runs: list[Run], smoke: bool) -> tuple[Run, Run] | None:
    """The last run before the test's latest trouble, and the first run of it."""
    judged = [run for run in runs if run.status in ("passed", *FAILING) and (run.smoke or not smoke)]
    if not (latest := next(filter(_has_trouble, reversed(judged)), None)):
        return None
    line = [run for run in judged if run.smoke == latest.smoke]
    first = _first_run_of_trouble([_has_trouble(run) for run in line])
    return (line[first - 1], line[first]) if first else None


def _has_trouble(run: Run) -> bool:
    return run.status in FAILING or run.flaky


def _first_run_of_trouble(failed: Sequence[bool]) -> int | None:
    """A flaky test passes now and then after its culprit, so only steady passes end its trouble."""
    streaks: list[int] = []  # where each streak of failures began, since the last steady passes
    passes = 0
    for position, has_failed in enumerate(failed):
        if has_failed and (passes or not position):
            streaks.append(position)
        passes = 0 if has_failed else passes + 1
        if passes == STEADY_PASSES:
            streaks.clear()
    if not streaks:
        return None
    # One lapse before a lasting failure is no flakiness.
    is_lasting = len(streaks) <= 2 and all(failed[-2:])
    return streaks[-1] if is_lasting else streaks[0]


def _covers(checkout: Path, ends: tuple[str, str], alarm: Change) -> bool:
    """Whether the user's range holds the alarm's, so that the answer is the alarm's too."""
    good, bad = (run.commit or "" for run in alarm.bounds)
    try:
        for older, newer in ((ends[0], good), (bad, ends[1])):
            git(checkout, "merge-base", "--is-ancestor", "--end-of-options", older, newer)
    except GitError:
        return False
    return True


def _record(store: Store, run: Run | None) -> Record | None:
    """An imported run has no status, and no record."""
    return next(iter(store.records_of([run])), None) if run and run.status else None

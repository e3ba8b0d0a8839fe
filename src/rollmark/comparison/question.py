"""What a bisect is asked: the user's words, filled in from the open alarm or the latest failures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rollmark.comparison.paired import MARGIN
from rollmark.errors import UsageError, did_you_mean
from rollmark.history.detection.alarms import Change, assess, worst_first
from rollmark.history.record import FAILING, Record
from rollmark.history.run import Run
from rollmark.history.series import History, read_histories
from rollmark.history.store.store import Store
from rollmark.history.units import convert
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
        if then is None or self.metric is None:
            return bool(then) and sum(record.status in FAILING for record in today) > len(today) / 2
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
    checkout: Path,
    test: str,
    metric: str | None,
    good: str | None,
    bad: str | None,
    smoke: bool,
) -> Question:
    """Raises UsageError if neither the user nor the store gives a range."""
    history = _history_of(store, test)
    branch = git(checkout, "branch", "--show-current")
    alarms = [
        one for found in assess(history) for one in found.open_alarms if metric in (None, one.series.metric)
    ]
    alarms = [one for one in worst_first(alarms) if one.series.key.smoke or not smoke]
    alarms.sort(key=lambda one: (one.series.key.branch != branch, one.series.key.smoke))
    runs = [run for run in history.runs if run.status and run.id not in history.excluded]
    if good:
        ends = resolve_commit(checkout, good), resolve_commit(checkout, bad or "HEAD")
        if ends[0] == ends[1]:
            raise UsageError(f"--good and --bad are the same commit, {ends[0][:8]}")
        alarm = next(
            (one for one in alarms if _covers(checkout, ends, one) and one.series.key.smoke == smoke), None
        )
        usable = [run for run in runs if run.smoke == smoke and run.measured and not run.dirty]
        stored = [_record(store, [run for run in usable if run.commit == end][:1]) for end in ends]
        return Question(test, alarm.series.metric if alarm else metric, smoke, *ends, False, alarm, *stored)
    if bad:
        raise UsageError("--bad needs --good")
    if alarms:
        return of_alarm(store, checkout, alarms[0])
    if metric is None and (failure := _failure(runs, branch, smoke)):
        return _between(store, checkout, *failure, None)
    metrics = {series.metric for series in history.series}
    if metric and metrics and metric not in metrics:
        raise UsageError(f"{test} has no metric {metric!r}{did_you_mean(metric, metrics)}")
    trouble = f"no open alarm on {metric}" if metric else "no open alarm, and no failure after a pass"
    raise UsageError(f"{test} has {trouble} in {store.location}; give the range with --good REF --bad REF")


def of_alarm(store: Store, checkout: Path, alarm: Change) -> Question:
    return _between(store, checkout, *alarm.bounds, alarm)


def _between(store: Store, checkout: Path, good: Run, bad: Run, alarm: Change | None) -> Question:
    if not (good.commit and bad.commit) or good.dirty or bad.dirty:
        cause = "had uncommitted changes" if good.commit and bad.commit else "name no commit"
        raise UsageError(
            f"the last good and first bad runs of {good.test} {cause}; give --good REF --bad REF"
        )
    ends = (resolve_commit(checkout, good.commit), resolve_commit(checkout, bad.commit))
    records = (_record(store, [run]) for run in (good, bad))
    return Question(
        good.test, alarm.series.metric if alarm else None, bad.smoke, *ends, alarm is None, alarm, *records
    )


def _failure(runs: list[Run], branch: str, smoke: bool) -> tuple[Run, Run] | None:
    """The last run before the test's latest trouble, and the first run of it."""
    judged = [run for run in runs if run.status in ("passed", *FAILING) and (run.smoke or not smoke)]
    judged = [run for run in judged if run.branch == branch] or judged
    if not (latest := next(filter(_has_trouble, reversed(judged)), None)):
        return None
    line = [run for run in judged if (run.smoke, run.branch) == (latest.smoke, latest.branch)]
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


def _history_of(store: Store, test: str) -> History:
    """A bisect with a range of its own needs no history."""
    return next(read_histories(store, test)) if any(store.runs_by_test(test)) else History(test, [])


def _record(store: Store, runs: list[Run]) -> Record | None:
    return next(iter(store.records_of([run for run in runs if run.status])), None)

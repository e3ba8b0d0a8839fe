"""`rollmark run --confirm`: compares a suspect result's commit with the last good one, on its warm cluster.

A comparison that says `worse` opens the alarm at once. No other result has any effect.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from rollmark.comparison.compare import Comparer, Stop
from rollmark.comparison.paired import MARGIN, MAX_PAIRS, MIN_PAIRS
from rollmark.comparison.revisions import Revisions
from rollmark.comparison.rows import Compared
from rollmark.comparison.suspects import Suspect, is_futile, pairs_for, suspect_of
from rollmark.errors import RollmarkError, UsageError
from rollmark.history.detection.alarms import assess_series
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.record import Confirmation, Record
from rollmark.history.run import Run
from rollmark.history.series import Series, read_histories
from rollmark.history.watch import assessments_at
from rollmark.runner.limits import max_node_hours
from rollmark.runner.runner import Runner
from rollmark.suite.plan import PlannedTest
from rollmark.system.deadline import Deadline

_OUT_OF_TIME = "it ran out of time; raise --confirm-within"
_USE_COMPARE = "use `rollmark compare --base REF`"


def confirming_node_hours(test: PlannedTest, seconds: float) -> float:
    """The most that it can add. The last pair may begin just in time, and use every deadline."""
    one_pair = 2 * max_node_hours(test.once())
    return min(MAX_PAIRS * one_pair, seconds / 3600 * test.shape.maximum.nodes + one_pair)


@dataclass
class Confirmer:
    """A runner's `follow_up`. Whatever goes wrong here is only a note, since the night's records stand."""

    suite_path: Path
    seconds: float  # for each test
    tell: Callable[[str], None]
    confirmations: list[Confirmation] = field(default_factory=list)

    def __call__(self, test: PlannedTest, records: list[Record], runner: Runner) -> None:
        if runner.cancel.is_set() or any(record.status != "passed" for record in records):
            return
        tonight = records[-1]
        try:
            if not tonight.source.commit:
                raise UsageError("it is in no git commit; keep the suite in git")
            if tonight.source.dirty:
                raise UsageError(f"the working tree has uncommitted changes; commit them, or {_USE_COMPARE}")
            with closing(Revisions(self.suite_path, runner.store.local_dir)) as revisions:
                self._confirm(tonight, runner, revisions)
        except Exception as error:
            cause = error if isinstance(error, RollmarkError) else repr(error)
            runner.observer.note(f"{test.name} was not confirmed: {cause}")

    def _confirm(self, tonight: Record, runner: Runner, revisions: Revisions) -> None:
        if not (found := list(self._suspects(tonight, runner, revisions))):
            return
        suspects = [suspect for suspect, _ in found]
        names = ", ".join(suspect.metric for suspect in suspects)
        if not (good := _last_good_run(found)):
            raise UsageError(f"it looks worse in {names}, but no good run names its commit; {_USE_COMPARE}")
        if good.commit != tonight.source.commit:
            self.tell(f"{tonight.name}: it looks worse in {names}; comparing it with {good.commit:.8}")
            self._compare(tonight, good, suspects, runner, revisions)
        elif any(suspect.warns for suspect in suspects):
            raise UsageError(f"it looks worse in {names}, but this very commit was good before")

    def _compare(
        self, tonight: Record, good: Run, suspects: list[Suspect], runner: Runner, revisions: Revisions
    ) -> None:
        phases = tonight.attempts[-1].phases
        seconds_a_pair = 2 * sum(phase.seconds for phase in phases if phase.name in ("prepare", "script"))
        if self.seconds <= MIN_PAIRS * seconds_a_pair:
            raise UsageError(_OUT_OF_TIME)
        deadline, pairs, stopped = Deadline(self.seconds), pairs_for(suspects), None

        def on_pair(_: Compared) -> None:
            nonlocal stopped
            if is_futile(pairs):
                raise Stop
            if deadline.left <= seconds_a_pair:
                stopped = _OUT_OF_TIME
                raise Stop

        base, head = revisions.at(good.commit), revisions.at(tonight.source.commit)
        comparer = Comparer(revisions, base, head, "confirm")
        compared = comparer.compare(runner, head.plan(tonight.name, tonight.smoke), pairs, on_pair)
        if runner.cancel.is_set():
            stopped = "it was interrupted"
        settled = [suspect.settle(pairs, compared.rows, stopped) for suspect in suspects]
        matters = any(one.warns for one in suspects) or any(one.end == "confirmed" for one in settled)
        confirmation = Confirmation(
            id=comparer.group,
            at=datetime.now(UTC),
            test=tonight.name,
            smoke=tonight.smoke,
            run_id=tonight.run_id,
            bad=head.commit or "",
            good=base.commit,
            good_run=good.id,
            runs=len(compared.records),
            routine=not matters,
            metrics=settled,
        )
        runner.store.put_confirmation(confirmation)
        self.confirmations.append(confirmation)

    def _suspects(
        self, tonight: Record, runner: Runner, revisions: Revisions
    ) -> Iterator[tuple[Suspect, Series]]:
        [history] = read_histories(runner.store, tonight.name)
        checkout, suite = revisions.checkout, revisions.suite_name
        for now in assessments_at(runner.store, tonight.name, tonight.source.commit, checkout, suite):
            series = now.series
            if series.runs[-1].run_id != tonight.run_id or not series.rule.direction or len(series.runs) < 2:
                continue
            if len(series.runs) <= MIN_RUNS:
                if _is_worst_by_far(series):
                    runner.observer.note(
                        f"{series.test} was not confirmed: {series.metric} looks worse, but the series needs "
                        f"{MIN_RUNS} earlier runs; {_USE_COMPARE}"
                    )
                continue
            before = assess_series(replace(series, runs=series.runs[:-1], values=series.values[:-1]), history)
            if suspect := suspect_of(
                series.metric, series.rule, series.values, before.findings, now.findings
            ):
                yield suspect, series


def _is_worst_by_far(series: Series) -> bool:
    *earlier, tonight = (value if series.rule.direction == "higher" else -value for value in series.values)
    return min(earlier) - tonight > (series.rule.min_change or MARGIN) * abs(min(earlier))


def _last_good_run(found: Sequence[tuple[Suspect, Series]]) -> Run | None:
    """One run for all metrics: the oldest of each one's last good run."""
    latest = []
    for suspect, series in found:
        runs = (series.runs[-1 - back] for back in suspect.good_nights())
        if run := next((run for run in runs if run.commit), None):
            latest.append(run)
    return min(latest, key=lambda run: run.time, default=None)

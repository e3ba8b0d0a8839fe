"""`rollmark run --confirm`: settles a test's suspect results on the cluster that it has just run on."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from rollmark.comparison.paired import MARGIN, MIN_PAIRS
from rollmark.comparison.pairs import Sample
from rollmark.comparison.revisions import Revision, Revisions, shared_cluster
from rollmark.comparison.sampling import Sampler
from rollmark.comparison.settling import MAX_PAIRS, MAX_RERUNS, Measure, Settling, Stopped
from rollmark.comparison.suspects import Suspect, suspect_of
from rollmark.errors import RollmarkError, UsageError
from rollmark.history.detection.alarms import assess, assess_series
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.record import Confirmation, Record, Settled, new_id
from rollmark.history.run import Run
from rollmark.history.series import Series, read_histories
from rollmark.runner.lease import Cancelled
from rollmark.runner.limits import max_node_hours
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest
from rollmark.system.deadline import Deadline

MAX_RUNS = MAX_RERUNS + 2 * MAX_PAIRS


def confirming_node_hours(test: PlannedTest, seconds: float) -> float:
    """The most that it can add. The last run may begin just in time, and use every deadline."""
    one_run = max_node_hours(test.once())
    return min(MAX_RUNS * one_run, seconds / 3600 * test.shape.maximum.nodes + one_run)


@dataclass
class Confirmer:
    """A runner's `follow_up`. Whatever goes wrong here is only a note, since the night's records stand."""

    suite_path: Path
    snapshot: Snapshot  # the night's own, so that no edit since then is measured
    seconds: float  # for each test
    tell: Callable[[str], None]
    confirmations: list[Confirmation] = field(default_factory=list)

    def __call__(self, test: PlannedTest, records: list[Record], runner: Runner) -> None:
        if runner.cancel.is_set() or any(record.status != "passed" for record in records):
            return
        try:
            self._confirm(test, records, runner)
        except Exception as error:
            cause = error if isinstance(error, RollmarkError) else repr(error)
            runner.observer.note(f"{test.name} was not confirmed: {cause}")

    def _confirm(self, test: PlannedTest, records: list[Record], runner: Runner) -> None:
        if not (suspects := list(_suspects(runner, records))):
            return
        tonight, names = records[-1], ", ".join(suspect.metric for suspect, _ in suspects)
        if not tonight.source.commit:
            raise UsageError(f"it looks worse in {names}, but is in no git commit; keep the suite in git")
        if tonight.source.dirty:
            cure = "commit them, or use `rollmark compare --base HEAD`"
            raise UsageError(
                f"it looks worse in {names}, but the working tree has uncommitted changes; {cure}"
            )
        self.tell(f"{test.name}: it looks worse than usual in {names}; running it again")
        with closing(Revisions(self.suite_path, runner.store.local_dir)) as revisions:
            sampler = Sampler(runner, test.once(), "confirm", new_id())
            night = _Night(self, sampler, revisions, tonight, {one.metric: runs for one, runs in suspects})
            settled = Settling(
                [one for one, _ in suspects], night.head, night.base_for, random.Random()
            ).run()
        confirmation = Confirmation(
            id=sampler.group,
            at=datetime.now(UTC),
            test=test.name,
            smoke=test.smoke,
            run_id=tonight.run_id,
            bad=tonight.source.commit,
            good=night.good.commit if night.good else None,
            good_run=night.good.id if night.good else None,
            runs=len(sampler.records),
            routine=not any(one.warns for one, _ in suspects)
            and all(one.end in ("noise", "undecided") for one in settled),
            metrics=list(map(night.with_doubts, settled)),
        )
        runner.store.put_confirmation(confirmation)
        self.confirmations.append(confirmation)


@dataclass
class _Night:
    """The two sides of one test's confirmation, within its time."""

    confirmer: Confirmer
    sampler: Sampler
    revisions: Revisions
    tonight: Record
    earlier: dict[str, Sequence[Run]]  # for each metric, the nights at its usual level
    good: Run | None = None
    differences: Sequence[str] = ()  # of the good commit's cluster

    def __post_init__(self) -> None:
        self._deadline = Deadline(self.confirmer.seconds)
        phases = self.tonight.attempts[-1].phases
        self._seconds_a_run = sum(phase.seconds for phase in phases if phase.name in ("prepare", "script"))

    def head(self) -> Sample:
        return self._measure(lambda: self.sampler.run(self.sampler.cluster, self.confirmer.snapshot))

    def base_for(self, nights_back: dict[str, int]) -> Measure | None:
        self.good = _last_good([(self.earlier[metric], back) for metric, back in nights_back.items()])
        if not self.good:
            raise Stopped("no good run is of a clean commit; use `rollmark compare --base REF`")
        if self.good.commit == self.tonight.source.commit:
            return None
        self._check_time(2 * MIN_PAIRS)
        try:
            base = self._revision(self.good)
        except RollmarkError as error:
            raise Stopped(str(error)) from None
        self.confirmer.tell(f"{self.tonight.name}: comparing it with the last good commit, {base.label}")
        return lambda: self._measure(lambda: self.sampler.sample(base))

    def with_doubts(self, settled: Settled) -> Settled:
        if settled.end != "shared" or not self.differences:
            return settled
        detail = f"both commits ran with tonight's {', '.join(self.differences)}, which has changed"
        return settled.model_copy(update={"end": "undecided", "detail": detail})

    def _revision(self, good: Run) -> Revision:
        base, test = self.revisions.at(good.commit), self.sampler.cluster
        old = base.plan(test.name, test.smoke)
        if place := base.names_the_checkout(old):
            raise UsageError(f"{place} names {base.checkout} in full, so no other commit would run")
        shared, differences = shared_cluster(old, test)
        self.differences = differences + ["packages"] * (
            shared.software.pip_packages != test.software.pip_packages
        )
        return base

    def _measure(self, run: Callable[[], Sample]) -> Sample:
        self._check_time(1)
        try:
            sample = run()
        except Cancelled:
            raise Stopped("it was interrupted") from None
        # A cluster that is lost is launched again.
        first, last = self.tonight.cluster, next((one.cluster for one in self.sampler.records[-1:]), None)
        if first and last and first.hardware != last.hardware:
            raise Stopped(f"its cluster was replaced by one of {last.hardware}")
        return sample

    def _check_time(self, runs: int) -> None:
        if self._deadline.left <= runs * self._seconds_a_run:
            raise Stopped("it ran out of time; raise --confirm-within")


def _suspects(runner: Runner, records: list[Record]) -> Iterator[tuple[Suspect, Sequence[Run]]]:
    """Each with the runs of its `nights`."""
    tonight = records[-1]
    [history] = read_histories(runner.store, tonight.name)
    for now in assess(history):
        series = now.series
        # The run of an older commit is not the last point, and says nothing of the branch as it is.
        if series.runs[-1].run_id != tonight.run_id or not series.rule.direction or len(series.runs) < 2:
            continue
        if len(series.runs) <= MIN_RUNS:
            if _is_worst_by_far(series):
                runner.observer.note(
                    f"{series.test} was not confirmed: {series.metric} looks worse, but the series needs "
                    f"{MIN_RUNS} earlier runs; use `rollmark compare --base REF`"
                )
            continue
        before = assess_series(replace(series, runs=series.runs[:-1], values=series.values[:-1]), history)
        found = suspect_of(
            series.metric, series.rule, series.values, before.findings, now.findings, len(records)
        )
        if found:
            yield found, series.runs[-1 - len(found.nights) : -1]


def _is_worst_by_far(series: Series) -> bool:
    *earlier, tonight = (value if series.rule.direction == "higher" else -value for value in series.values)
    return min(earlier) - tonight > (series.rule.min_change or MARGIN) * abs(min(earlier))


def _last_good(wanted: list[tuple[Sequence[Run], int]]) -> Run | None:
    """One run for all metrics: as far back as any asks, but not from before any came to its usual level."""
    common = set.intersection(*({run.id for run in runs} for runs, _ in wanted))
    too_late = {run.id for runs, back in wanted for run in runs[len(runs) + 1 - back :]}
    usable = [run for run in wanted[0][0] if run.id in common and run.commit and not run.dirty]
    return next((run for run in reversed(usable) if run.id not in too_late), next(iter(usable), None))

"""Runs a revision's test on the open runner, and reads its record as a sample."""

from dataclasses import dataclass, replace

from rollmark.comparison.checkout_watch import place_naming
from rollmark.comparison.local_imports import Uninstallable
from rollmark.comparison.pairs import Sample
from rollmark.comparison.revisions import NoSuchTest, Revision, Revisions
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import last_exception
from rollmark.history.record import FAILING, Purpose, Record
from rollmark.history.store.store import Store
from rollmark.metrics import PAIR_VARIABLE, read_own
from rollmark.runner.lease import Cancelled
from rollmark.runner.runner import Runner
from rollmark.suite.plan import PlannedTest

REDONE = "-redone"  # ends the group of the records that follow one which does not count
_LOG_TAIL_BYTES = 2**14


@dataclass
class Sampler:
    """One test, at any revision, on the cluster of `cluster`."""

    runner: Runner
    revisions: Revisions
    cluster: PlannedTest
    purpose: Purpose
    group: str

    def __post_init__(self) -> None:
        self.records: list[Record] = []
        self.redone = False  # whether a run read the checkout's files
        self._prepared: dict[str, PlannedTest | Sample] = {}  # or the sample that says why it cannot run

    def sample(self, revision: Revision, pair: int | None) -> Sample:
        """A script that is told the `pair` takes its seeds from it. Raises Cancelled."""
        if self.runner.cancel.is_set():
            raise Cancelled
        if revision.label not in self._prepared:
            try:
                self._prepared[revision.label] = self._prepare(revision)
            except InfraError as error:
                return Sample("lost", reason=str(error))
        test = self._prepared[revision.label]
        if isinstance(test, Sample):
            return test
        sample, read = self._run(test, revision, pair)
        if not read:
            return sample
        # Most get there through a variable. An editor may also have read the file, so it has a second try.
        test = self._prepared[revision.label] = revision.with_own_paths(test)
        again, read_again = self._run(test, revision, pair)
        if not read_again and (again.status != "failed" or sample.status == "failed"):
            return again
        unfit = self._prepared[revision.label] = self._unfit_for_using_checkout(
            f"it read {(read_again or read)[0]} in"
        )
        return unfit

    def _prepare(self, revision: Revision) -> PlannedTest | Sample:
        is_local = self.runner.target.backend.capabilities.on_this_machine
        try:
            planned = revision.plan(self.cluster.name, self.cluster.smoke)
            if revision.commit and not is_local and (place := place_naming(revision.checkout, planned)):
                return self._unfit_for_using_checkout(f"{place} names")
            return revision.fitted(planned, self.cluster, is_local=is_local)
        except Uninstallable as error:
            return Sample("failed", reason=str(error), failure="packages")
        except UsageError as error:
            return Sample("absent" if isinstance(error, NoSuchTest) else "unfit", reason=str(error.args[0]))

    def _unfit_for_using_checkout(self, how: str) -> Sample:
        where = f"the checkout, {self.revisions.checkout}, whose files are not that commit's"
        return Sample("unfit", reason=f"{how} {where}; use relative paths, and keep shared data outside it")

    def _run(self, test: PlannedTest, revision: Revision, pair: int | None) -> tuple[Sample, list[str]]:
        """With the files of the checkout that were read meanwhile, unless those are the revision's own."""
        if pair is not None:
            test = test.with_variables({PAIR_VARIABLE: str(pair)})
        watch = self.revisions.watch if revision.commit else None
        if watch:
            watch.files_read()
        group = f"{self.group}{REDONE}" if self.redone else self.group
        record = self.runner.run(test, revision.snapshot, self.purpose, group)
        if self.runner.cancel.is_set() and record.status == "cancelled":
            raise Cancelled
        self.records.append(record)
        read = watch.files_read() if watch else []
        self.redone |= bool(read)
        return sample_of(record, self.runner.store), read


def sample_of(record: Record, store: Store) -> Sample:
    reason = record.reason or ""
    if record.status == "skipped":
        return Sample("unfit", reason=f"it was skipped: {reason}")
    if record.status not in ("passed", *FAILING):
        return Sample("lost", reason=reason)
    floors = read_own(record.result, "floors", dict)
    sample = Sample(
        "passed",
        {} if record.status == "timeout" else record.metrics,  # a run that was cut short leaves half a number
        record.metric_rules,
        {name: floor for name, floor in floors.items() if isinstance(floor, int | float)},
        skipped=tuple(record.skipped_parts),
        stand_ins={name: str(one) for name, one in read_own(record.result, "stand_ins", dict).items()},
        random_play=set(map(str, read_own(record.result, "random_play", list))),
    )
    if record.status == "passed":
        return sample
    attempt, kind = record.attempts[-1], None
    tail = None
    if attempt.log and attempt.exit_code:
        [tail] = store.blobs.read([attempt.log], _LOG_TAIL_BYTES)
    if raised := last_exception((tail or b"").decode(errors="replace")):
        kind = raised.kind
        if raised.line[:200] not in reason:
            reason += f" ({raised.line[:200]})"
    failure = repr((record.status, attempt.phase, attempt.exit_code, kind))
    return replace(sample, status="failed", reason=reason, failure=failure, crashed=attempt.exit_code != 0)

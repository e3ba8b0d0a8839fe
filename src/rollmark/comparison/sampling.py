"""Runs a revision's test on the open runner, and reads its record as a sample."""

import re
from dataclasses import dataclass, replace

from rollmark.comparison.local_imports import Uninstallable
from rollmark.comparison.pairs import Sample
from rollmark.comparison.revisions import Revision
from rollmark.errors import InfraError, UsageError
from rollmark.history.record import FAILING, Purpose, Record
from rollmark.history.store.store import Store
from rollmark.metrics import OWN_KEY, PAIR_VARIABLE
from rollmark.runner.lease import Cancelled
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest

_LOG_TAIL_BYTES = 2**14
_EXCEPTION = re.compile(r"(?m)^([\w.]*(?:Error|Exception))\b.*")


@dataclass
class Sampler:
    """One test, at any revision, on the cluster of `cluster`."""

    runner: Runner
    cluster: PlannedTest
    purpose: Purpose
    group: str

    def __post_init__(self) -> None:
        self.records: list[Record] = []
        self._fitted: dict[str, PlannedTest | Sample] = {}

    def prepare(self, revision: Revision) -> PlannedTest | Sample:
        """The test as it will run, or the sample that says why it cannot."""
        if revision.label not in self._fitted:
            is_local = self.runner.target.backend.capabilities.on_this_machine
            try:
                planned = revision.plan(self.cluster.name, self.cluster.smoke)
                self._fitted[revision.label] = revision.fitted(planned, self.cluster, is_local=is_local)
            except Uninstallable as error:
                return self._fitted.setdefault(
                    revision.label, Sample("failed", reason=str(error), failure="pip")
                )
            except UsageError as error:
                self._fitted[revision.label] = Sample("unfit", reason=str(error.args[0]))
            except InfraError as error:
                return Sample("lost", reason=str(error))
        return self._fitted[revision.label]

    def sample(self, revision: Revision, pair: int | None = None) -> Sample:
        """A script that is told the `pair` takes its seeds from it. Raises Cancelled."""
        if self.runner.cancel.is_set():
            raise Cancelled
        if isinstance(test := self.prepare(revision), Sample):
            return test
        if pair is not None:
            variables = {**test.software.env_vars, PAIR_VARIABLE: str(pair)}
            test = replace(test, software=replace(test.software, env_vars=variables))
        return self.run(test, revision.snapshot)

    def run(self, test: PlannedTest, snapshot: Snapshot) -> Sample:
        """Of a test that is already planned. Raises Cancelled."""
        if self.runner.cancel.is_set():
            raise Cancelled
        record = self.runner.run(test, snapshot, self.purpose, self.group)
        if self.runner.cancel.is_set() and record.status == "cancelled":
            raise Cancelled
        self.records.append(record)
        return sample_of(record, self.runner.store)


def sample_of(record: Record, store: Store) -> Sample:
    reason = record.reason or ""
    if record.status == "skipped":
        return Sample("unfit", reason=f"it was skipped: {reason}")
    if record.status not in ("passed", *FAILING):
        return Sample("lost", reason=reason)
    own = (record.result or {}).get(OWN_KEY)
    floors = own.get("floors") if isinstance(own, dict) else None
    floors = floors if isinstance(floors, dict) else {}
    sample = Sample(
        "passed",
        {} if record.status == "timeout" else record.metrics,  # a run that was cut short leaves half a number
        record.metric_rules,
        {name: value for name, value in floors.items() if isinstance(value, int | float)},
        skipped=tuple(record.skipped_parts),
    )
    if record.status == "passed":
        return sample
    attempt = record.attempts[-1]
    [tail] = store.blobs.read([attempt.log], _LOG_TAIL_BYTES) if attempt.log and attempt.exit_code else [None]
    raised = list(_EXCEPTION.finditer((tail or b"").decode(errors="replace")))[-1:]
    return replace(
        sample,
        status="failed",
        reason=reason
        + "".join(f" ({one[0].strip():.200})" for one in raised if one[0].strip()[:200] not in reason),
        failure=repr((record.status, attempt.phase, attempt.exit_code, [one[1] for one in raised])),
    )

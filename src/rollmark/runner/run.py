"""Runs planned tests to their records: in what order, how many at once, and how often."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from rollmark.clusters.targets import Target
from rollmark.errors import InfraError
from rollmark.history.record import FAILING, Record, new_id
from rollmark.history.store.store import Store
from rollmark.runner.attempt import AttemptRun
from rollmark.runner.journal import Draft, Journal, now
from rollmark.runner.limits import INFRA_RETRIES, Limits, check_cluster
from rollmark.runner.observer import Observer
from rollmark.runner.pool import ClusterPool, Slot
from rollmark.runner.recovery import settle_killed_runs
from rollmark.runner.source import source_of
from rollmark.runner.upload.packages import zip_folder
from rollmark.suite.plan import PlannedTest


@dataclass(frozen=True)
class Run:
    target: Target
    store: Store
    observer: Observer
    limits: Limits = field(default_factory=Limits)
    keep_on_failure: float | None = None  # seconds
    cancel: threading.Event = field(default_factory=threading.Event)

    def execute(self, tests: Sequence[PlannedTest]) -> list[Record]:
        """A record for each repeat of each test, in their order, after those of a killed run's jobs."""
        folders = dict.fromkeys(test.working_dir for test in tests)
        not_code = [self.store.local_dir, *(path for test in tests for path in test.uploads.values())]
        packages = {folder: zip_folder(folder, not_code) for folder in folders}
        limits, unusable = self.limits, None
        try:
            limits = check_cluster(tests, self.target, limits)
        except InfraError as error:
            unusable = str(error)
        reattached = settle_killed_runs(self.store, self.observer, self.cancel)
        done = {
            (record.name, record.smoke, record.repeat) for record in reattached if _ran_to_its_end(record)
        }
        with (
            closing(Journal.begin(self.store)) as journal,
            closing(ClusterPool(self.target, limits, journal, self.observer, self.cancel)) as pool,
        ):
            pool.unusable = unusable
            work = _open_drafts(tests, done, journal)
            pool.expect([test for test, _ in work])
            # Tests that can share a cluster run next to each other.
            keys = [pool.key_of(test) for test, _ in work]
            order = sorted(range(len(work)), key=lambda number: keys.index(keys[number]))
            with ThreadPoolExecutor(limits.jobs) as threads:
                run_one = partial(self._run_test, pool, journal, packages)
                futures = {number: threads.submit(run_one, *work[number]) for number in order}
            return [*reattached, *(futures[number].result() for number in sorted(futures))]

    def _run_test(
        self,
        pool: ClusterPool,
        journal: Journal,
        packages: dict[Path, bytes],
        test: PlannedTest,
        draft: Draft,
    ) -> Record:
        slot = pool.reserve(test)
        try:
            attempt = None
            while not self.cancel.is_set():
                attempt = AttemptRun(test, draft, journal, self.observer)
                judgement = attempt.start(partial(pool.lease, slot, test), packages[test.working_dir])
                ended = journal.end_attempt(draft, attempt.attempt_state, judgement)
                if attempt.incurable or not _may_retry(test, draft.record):
                    break
                self.observer.retrying(draft.record, ended)
                pool.tidy(slot, attempt.attempt_state.job_id, again=True)
            record = journal.finish(draft, *self._keep_for_debugging(pool, slot, draft.record))
            self.observer.finished(record)
            pool.tidy(slot, attempt.attempt_state.job_id if attempt else None, again=False)
            return record
        finally:
            pool.release(slot)

    def _keep_for_debugging(self, pool: ClusterPool, slot: Slot, record: Record) -> list[str]:
        if not self.keep_on_failure or record.status not in FAILING:
            return []
        if not (name := pool.keep(slot, self.keep_on_failure)):
            return []
        minutes = self.keep_on_failure / 60
        return [
            f"its cluster is kept for {minutes:g} min: use `--on {name}`, then `rollmark cluster down {name}`"
        ]


def _open_drafts(
    tests: Sequence[PlannedTest], done: set[tuple[str, bool, int]], journal: Journal
) -> list[tuple[PlannedTest, Draft]]:
    """Each record starts as that of a test that never ran, which is true if the runner dies now."""
    source = cache(source_of)
    work = []
    for test in tests:
        for repeat in range(1, test.repeats + 1):
            if (test.name, test.smoke, repeat) in done:
                continue
            record = Record(
                id=new_id(),
                run_id=journal.run_id,
                name=test.name,
                repeat=repeat,
                status="cancelled",
                reason="the run ended before this test began",
                smoke=test.smoke,
                stable=test.stable,
                frequency=test.frequency,
                team=test.team,
                group=test.group,
                script=test.command,
                timeout=test.timeout,
                started_at=now(),
                finished_at=now(),
                source=source(test.working_dir),
            )
            journal.save(draft := Draft(record=record))
            work.append((test, draft))
    return work


def _may_retry(test: PlannedTest, record: Record) -> bool:
    statuses = [attempt.status for attempt in record.attempts]
    if record.status == "infra_error":
        return statuses.count("infra_error") <= INFRA_RETRIES
    failures = sum(map(statuses.count, FAILING))
    return record.status in FAILING and failures <= test.retries


def _ran_to_its_end(record: Record) -> bool:
    return record.status not in ("infra_error", "cancelled")

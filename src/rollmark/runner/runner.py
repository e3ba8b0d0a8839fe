"""Runs planned tests to their records: in what order, how many at once, and how often."""

import hashlib
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from rollmark.clusters.targets import Target
from rollmark.errors import RollmarkError
from rollmark.history.record import FAILING, Purpose, Record, new_id
from rollmark.history.store.store import ListingKey, Store
from rollmark.runner.attempt import AttemptRun
from rollmark.runner.draft import Draft, now
from rollmark.runner.journal import Journal
from rollmark.runner.limits import INFRA_RETRIES, Limits
from rollmark.runner.listing import listing_of
from rollmark.runner.observer import Observer
from rollmark.runner.pool import ClusterPool, Slot
from rollmark.runner.recovery import settle_killed_runs, unstored_note
from rollmark.runner.snapshot import Snapshot
from rollmark.runner.source import joined
from rollmark.runner.upload.packages import contents_of
from rollmark.suite.loader import Suite
from rollmark.suite.plan import PlannedTest

# Is given a test, the records of its repeats, and a runner whose `run` uses the cluster that it ran on.
FollowUp = Callable[[PlannedTest, list[Record], "Runner"], None]


@dataclass
class Runner:
    """A context manager. Its clusters end, at the latest, with the block."""

    target: Target
    store: Store
    observer: Observer
    limits: Limits = field(default_factory=Limits)
    keep_on_failure: float | None = None  # seconds
    cancel: threading.Event = field(default_factory=threading.Event)
    max_failures: int | None = None  # of a suite's tests, after which none is begun or tried again

    def __enter__(self) -> Self:
        self._held: Slot | None = None
        self._counting = threading.Lock()
        self._failures: list[Record] = []
        self._teardown = ExitStack()
        self._journal = self._teardown.enter_context(closing(Journal.begin(self.store)))
        pool = ClusterPool(self.target, self.limits, self._journal, self.observer, self.cancel)
        self._pool = self._teardown.enter_context(closing(pool))
        return self

    def __exit__(self, *_: object) -> None:
        self._teardown.close()

    def admit(self, tests: Sequence[PlannedTest], snapshot: Snapshot) -> None:
        """Takes the tests' folders, and refuses what can never run, before anything is started."""
        not_code = [self.store.local_dir, *(path for test in tests for path in test.uploads.values())]
        for test in tests:
            snapshot.take(test.working_dir, not_code)
        self._pool.admit(tests)

    def run(
        self, test: PlannedTest, snapshot: Snapshot, purpose: Purpose = "suite", group: str | None = None
    ) -> Record:
        """Runs the test once, with its retries. Its cluster stays warm for the next call."""
        if not self._held:
            self.admit([test], snapshot)
        draft = self._draft(test, snapshot, purpose=purpose, run_group=group)
        self._journal.save(draft)
        self._journal.reveal()
        if self._held:
            return self._run_test(self._held, test, snapshot, draft, keep_warm=True)
        self._pool.expect([test])
        slot = self._pool.reserve(test)
        try:
            return self._run_test(slot, test, snapshot, draft, keep_warm=True)
        finally:
            self._pool.release(slot)

    def run_suite(
        self,
        tests: Sequence[PlannedTest],
        snapshot: Snapshot,
        suite: Suite | None = None,
        follow_up: FollowUp | None = None,
    ) -> list[Record]:
        """A record for each repeat of each test, in their order. A cluster ends when no test needs it.

        The `suite` that the tests were chosen from is listed in the store, for the gate. `follow_up` is
        called after each test's last repeat, while its cluster is warm.
        """
        self.admit(tests, snapshot)
        # A killed runner's job stands in for a test of ours only if it ran the very same thing.
        done = {
            draft.fingerprint: draft.record
            for draft in settle_killed_runs(self.store, self.observer, self.cancel)
            if draft.record.status not in ("infra_error", "cancelled")
        }
        drafts = [
            (test, self._draft(test, snapshot, repeat=repeat))
            for test in tests
            for repeat in range(1, test.repeats + 1)
        ]
        work = [(test, draft) for test, draft in drafts if draft.fingerprint not in done]
        self._failures += [
            done[draft.fingerprint] for _, draft in drafts if _has_failed(done.get(draft.fingerprint))
        ]
        if suite:
            self._list_suite(suite, work)
        self._journal_all([draft for _, draft in work])
        self._pool.expect([test for test, _ in work])
        by_cluster = defaultdict(list)  # tests that can share a cluster run next to each other
        for test, draft in work:
            by_cluster[self._pool.key_of(test)].append((test, draft))
        finished: dict[int, list[Record]] = defaultdict(list)
        with ThreadPoolExecutor(self.limits.jobs) as threads:
            futures = {
                draft.fingerprint: threads.submit(
                    self._run_repeat, test, snapshot, draft, finished[id(test)], follow_up
                )
                for alike in by_cluster.values()
                for test, draft in alike
            }
        done |= {fingerprint: future.result() for fingerprint, future in futures.items()}
        return [done[draft.fingerprint] for _, draft in drafts]

    def _journal_all(self, drafts: list[Draft]) -> None:
        """From here on each test gets a record. A store that cannot take the run refuses it now."""
        try:
            for draft in drafts:
                self._journal.save(draft)
            self._journal.reveal()
            self._journal.store_listing()
        except (RollmarkError, OSError):
            self._journal.withdraw()
            raise

    def _list_suite(self, suite: Suite, work: list[tuple[PlannedTest, Draft]]) -> None:
        listing = listing_of(suite, (test for test, _ in work), self._journal.run_id, self.store)
        key = str(ListingKey.of(listing))
        self._journal.save_listing(listing)
        for test, draft in work:
            source = joined(listing.source, suite.path.parent, draft.record.source, test.working_dir)
            draft.update(listing=key, source=source)

    def _draft(
        self,
        test: PlannedTest,
        snapshot: Snapshot,
        *,
        repeat: int = 1,
        purpose: Purpose = "suite",
        run_group: str | None = None,
    ) -> Draft:
        """It starts as the record of a test that never ran, which is true if the runner dies now."""
        package, source = snapshot.take(test.working_dir)
        record = Record(
            id=new_id(),
            run_id=self._journal.run_id,
            purpose=purpose,
            run_group=run_group,
            name=test.name,
            repeat=repeat,
            repeats=test.repeats,
            status="cancelled",
            reason="the run ended before this test began",
            smoke=test.smoke,
            stable=test.stable,
            frequency=test.frequency,
            team=test.team,
            group=test.group,
            script=test.command,
            prepare=test.prepare,
            timeout=test.timeout,
            started_at=now(),
            finished_at=now(),
            source=source,
        )
        place = self.target.name
        what_runs = (test, test.software.env_vars, contents_of(package), source, place, repeat, purpose)
        return Draft(record=record, fingerprint=hashlib.sha256(ascii(what_runs).encode()).hexdigest())

    def _run_repeat(
        self,
        test: PlannedTest,
        snapshot: Snapshot,
        draft: Draft,
        finished: list[Record],
        follow_up: FollowUp | None,
    ) -> Record:
        """`finished` is shared by the test's repeats, so that the last to end knows that it is."""
        slot = self._pool.reserve(test)
        try:
            self._pool.end_unneeded()
            record = self._run_test(slot, test, snapshot, draft, keep_warm=follow_up is not None)
            with self._counting:
                finished.append(record)
                is_last = len(finished) == test.repeats
            if follow_up and is_last and slot.lease and record.attempts:
                warm = copy(self)
                warm._held = slot
                follow_up(test, finished, warm)
            return record
        finally:
            self._pool.release(slot)
            self._pool.end_unneeded()

    def _run_test(
        self, slot: Slot, test: PlannedTest, snapshot: Snapshot, draft: Draft, *, keep_warm: bool
    ) -> Record:
        pool, journal = self._pool, self._journal
        package, _ = snapshot.take(test.working_dir)
        job_id = None
        if self._has_given_up(draft.record):
            reason = f"not run: --max-failures {self.max_failures} was reached"
            draft.update(reason=reason)
        while not (self.cancel.is_set() or self._has_given_up(draft.record)):
            attempt = AttemptRun(test, draft, journal, self.observer)
            judgement = attempt.start(partial(pool.lease, slot, test), package)
            ended = journal.end_attempt(draft, attempt.attempt_state, judgement, attempt.fetch)
            job_id = attempt.attempt_state.job_id
            if attempt.incurable or not _may_retry(test, draft.record) or self._has_given_up(draft.record):
                break
            self.observer.retrying(draft.record, ended)
            pool.tidy(slot, job_id, again=True)
        if problem := journal.finish(draft, *self._keep_for_debugging(slot, draft.record)):
            self.observer.note(unstored_note(journal, problem))
        if _has_failed(draft.record):
            self._failures.append(draft.record)
        self.observer.finished(draft.record)
        pool.tidy(slot, job_id, again=keep_warm)
        return draft.record

    def _has_given_up(self, record: Record) -> bool:
        return record.purpose == "suite" and len(self._failures) >= (self.max_failures or math.inf)

    def _keep_for_debugging(self, slot: Slot, record: Record) -> list[str]:
        if not self.keep_on_failure or record.status not in FAILING or record.purpose != "suite":
            return []
        if not (name := self._pool.keep(slot, self.keep_on_failure)):
            return []
        minutes = self.keep_on_failure / 60
        return [
            f"its cluster is kept for {minutes:g} min: use `--on {name}`, then `rollmark cluster down {name}`"
        ]


def _has_failed(record: Record | None) -> bool:
    return record is not None and record.purpose == "suite" and record.status in (*FAILING, "infra_error")


def _may_retry(test: PlannedTest, record: Record) -> bool:
    statuses = [attempt.status for attempt in record.attempts]
    if record.status == "infra_error":
        return statuses.count("infra_error") <= INFRA_RETRIES
    failures = sum(map(statuses.count, FAILING))
    return record.status in FAILING and failures <= test.retries

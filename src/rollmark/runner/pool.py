"""Launches clusters within the run's limits, passes each on to the next test that can use it, and ends it."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from rollmark.clusters import registry, targets
from rollmark.clusters.backend import NO_DEADLINE, Cluster
from rollmark.clusters.targets import Target
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.runner.journal import Journal
from rollmark.runner.lease import Cancelled, Lease
from rollmark.runner.limits import Limits, check_cluster, request_for
from rollmark.runner.observer import Observer
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shape import Totals

# Seconds that a cluster must have left, beyond the timeouts of the test that takes it over.
SETUP_MARGIN = 300


@dataclass(eq=False)
class Slot:
    """A share of the limits, which a cluster holds from before its launch until after its end."""

    key: str
    size: Totals
    lease: Lease | None = None
    busy: bool = True


class ClusterPool:
    def __init__(
        self, target: Target, limits: Limits, journal: Journal, observer: Observer, cancel: threading.Event
    ) -> None:
        self._unusable: str | None = None  # why no cluster can be had, once that is known
        self._target = target
        self._limits = limits
        self._journal = journal
        self._observer = observer
        self._cancel = cancel
        self._admitted: set[str] = set()
        self._slots: list[Slot] = []
        self._waiting: Counter[str] = Counter()
        self._changed = threading.Condition()

    def admit(self, tests: Sequence[PlannedTest]) -> None:
        """Refuses tests that can never fit. If the target does not answer, each test records that."""
        if unchecked := [test for test in tests if self.key_of(test) not in self._admitted]:
            try:
                self._limits, self._unusable = check_cluster(unchecked, self._target, self._limits), None
                self._admitted.update(map(self.key_of, unchecked))
            except InfraError as error:
                self._unusable = str(error)

    def key_of(self, test: PlannedTest) -> str:
        """Equal for tests that can use the same cluster."""
        if self._target.cluster:
            return repr(test.shape.minimum)
        return self._target.backend.reuse_key(request_for(test))

    def expect(self, tests: Sequence[PlannedTest]) -> None:
        self._waiting.update(map(self.key_of, tests))

    def reserve(self, test: PlannedTest) -> Slot:
        """Blocks until the limits leave room for the test."""
        key = self.key_of(test)
        size = test.shape.maximum
        if self._target.cluster:
            size = test.shape.minimum if test.shape.template else Totals(1, 0, 0)
        while True:
            with self._changed:
                idle = [slot for slot in self._slots if not slot.busy]
                slot = next((slot for slot in idle if slot.key == key), None)
                sizes = [size, *(other.size for other in self._slots)]
                if not slot and (not self._slots or self._limits.allow(sizes)):
                    slot = Slot(key, size)
                    self._slots.append(slot)
                if slot:
                    slot.busy = True
                    self._waiting[key] -= 1
                    return slot
                if not idle:
                    self._changed.wait()
                    continue
                idle[0].busy = True
            self._remove(idle[0])

    def lease(self, slot: Slot, test: PlannedTest) -> Lease:
        if self._cancel.is_set():
            raise Cancelled
        if self._unusable:
            raise UsageError(self._unusable)
        if slot.lease and slot.lease.owned and slot.lease.capabilities.fixed_allocation:
            needed_until = time.time() + SETUP_MARGIN + test.prepare_timeout + test.timeout
            if (slot.lease.cluster.expires_at or 0) < needed_until:
                self._end(slot)
        elif slot.lease and slot.lease.owned and not slot.lease.capabilities.ends_with_runner:
            self._extend(slot.lease, request_for(test).lifetime)
        if slot.lease is None:
            slot.lease = self._launch(test)
        return slot.lease

    def tidy(self, slot: Slot, job_id: str | None, *, again: bool) -> None:
        """After an attempt: cleans the cluster if anyone will use it again, and else ends it."""
        if not (lease := slot.lease):
            return
        wanted = (again or self._waiting[slot.key] > 0) and lease.healthy and not self._cancel.is_set()
        if job_id and (wanted or not lease.owned):
            try:
                lease.clean_after(job_id)
            except (RollmarkError, OSError) as error:
                wanted = False
                self._observer.note(f"{lease.cluster.name} could not be cleaned: {error}")
        if not wanted:
            self._end(slot)

    def keep(self, slot: Slot, seconds: float) -> str | None:
        """Lets the slot's cluster outlive the run. Returns its name."""
        if not (lease := slot.lease) or not lease.owned:
            return None
        try:
            self._extend(lease, seconds)
        except (RollmarkError, OSError) as error:
            self._observer.note(f"{lease.cluster.name} could not be kept: {error}")
            return None
        if (ends_at := lease.cluster.expires_at) and (left := ends_at - time.time()) < seconds - 60:
            self._observer.note(f"{lease.cluster.name} ends sooner, at its time limit in {left / 60:.0f} min")
        self._journal.note_cluster(lease.cluster.name, running=False)
        lease.close()
        slot.lease = None
        return lease.cluster.name

    def release(self, slot: Slot) -> None:
        with self._changed:
            slot.busy = False
            if slot.lease is None:
                self._slots.remove(slot)
            self._changed.notify_all()

    def end_unneeded(self) -> None:
        """A cluster that was kept for a waiting test is left over if that test takes another."""
        with self._changed:
            idle = [slot for slot in self._slots if not slot.busy and self._waiting[slot.key] <= 0]
            for slot in idle:
                slot.busy = True
        for slot in idle:
            self._remove(slot)

    def close(self) -> None:
        for slot in reversed(self._slots):
            self._end(slot)

    def _launch(self, test: PlannedTest) -> Lease:
        if self._target.cluster:
            return Lease(self._target.cluster, owned=False, cancel=self._cancel)
        request = replace(request_for(test), cancel=self._cancel, note=self._observer.note)
        ends_with_runner = self._target.backend.capabilities.ends_with_runner
        if ends_with_runner and not self._target.backend.capabilities.fixed_allocation:
            request = replace(request, lifetime=NO_DEADLINE)
        cluster = targets.launch(self._target.kind, request)
        try:
            if not ends_with_runner:
                registry.remember(cluster)
                self._journal.note_cluster(cluster.name, running=True)
            return Lease(cluster, owned=True, cancel=self._cancel)
        except BaseException:
            targets.end_cluster(cluster)
            self._journal.note_cluster(cluster.name, running=False)
            raise

    def _extend(self, lease: Lease, seconds: float) -> None:
        try:
            lease.cluster = lease.backend.keep(lease.cluster, seconds)
        except RollmarkError:
            lease.healthy = False
            raise
        registry.remember(lease.cluster)

    def _remove(self, slot: Slot) -> None:
        self._end(slot)
        self.release(slot)

    def _end(self, slot: Slot) -> None:
        lease, slot.lease = slot.lease, None
        if lease:
            lease.close()
            if lease.owned:
                end_own_cluster(lease.cluster, self._journal, self._observer)


def end_own_cluster(cluster: Cluster, journal: Journal, observer: Observer) -> None:
    """A failure is told and not raised: the cluster still ends itself at its deadline."""
    try:
        targets.end_cluster(cluster)
    except (RollmarkError, OSError) as error:
        observer.note(f"{cluster.name} may still be up ({error}); try `rollmark cluster down {cluster.name}`")
    with suppress(OSError):  # a later run then ends it once more
        journal.note_cluster(cluster.name, running=False)

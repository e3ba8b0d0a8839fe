"""All that a store holds for the gate, read once for every branch."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from rollmark.history.continuity import Continuity, continuity_of
from rollmark.history.detection.alarms import Assessment, assess
from rollmark.history.detection.checkpoints import Checkpoints
from rollmark.history.health import CLOCK_SLACK, DAY
from rollmark.history.order import in_commit_order
from rollmark.history.record import Quarantine, SuiteListing
from rollmark.history.run import Run
from rollmark.history.series import History, read_histories
from rollmark.history.store.store import ListingKey, Store

ABANDONED_AFTER_DAYS = 14  # behind the store's latest run
MAIN_NAMES = ("main", "master")


@dataclass
class TestEvidence:
    runs: dict[str | None, list[Run]]  # its records by branch and in commit order, without the excluded ones
    listings: set[str | None]  # those that its records name, excluded or not
    watched: list[Assessment]  # of the series with a direction
    continuity: Continuity
    last_import: float | None
    excluded: list[Run]


@dataclass
class Evidence:
    """Go through `read`, and then ask `gate.judge` about any branch."""

    store: Store
    now: float = field(default_factory=time.time)
    tests: dict[str, TestEvidence] = field(default_factory=dict)
    last_run: dict[str | None, float] = field(default_factory=dict)  # by branch; never in the future
    _latest: float = 0
    _records: Counter[str | None] = field(default_factory=Counter)
    _imports: Counter[str | None] = field(default_factory=Counter)
    _listings: dict[ListingKey, SuiteListing] = field(default_factory=dict)

    def read(self, *, every_baseline: bool = False) -> Iterator[tuple[History, list[Assessment]]]:
        """Adds each test, and yields the assessments of its series so that a caller need not make them.

        Unless `every_baseline` is wanted, the detector goes on from its checkpoints.
        """
        checkpoints = None if every_baseline else Checkpoints(self.store.checkpoints())
        for history in read_histories(self.store):
            self._add(history, assessments := assess(history, checkpoints))
            yield history, assessments
        if checkpoints and checkpoints.are_due:
            self.store.put_checkpoints(checkpoints.encode())

    def _add(self, history: History, assessments: list[Assessment]) -> None:
        records: dict[str | None, list[Run]] = defaultdict(list)
        imports, excluded = [], history.excluded
        for (branch, is_record), alike in groupby(history.runs, lambda run: (run.branch, bool(run.status))):
            runs = list(alike)
            (self._records if is_record else self._imports)[branch] += len(runs)
            last = next((run.time for run in reversed(runs) if run.time <= self.now + CLOCK_SLACK), 0)
            self.last_run[branch] = max(self.last_run.get(branch, 0), last)
            self._latest = max(self._latest, last)
            if not is_record:
                imports.append(runs[-1].time)
            elif kept := [run for run in runs if run.id not in excluded]:
                records[branch] += kept
        self.tests[history.test] = TestEvidence(
            {branch: in_commit_order(runs) for branch, runs in records.items()},
            {run.listing for run in history.runs},
            [one for one in assessments if one.series.rule.direction],
            continuity_of(history, assessments, self.now),
            max(imports, default=None),
            [run for run in history.runs if run.id in excluded and run.status],
        )

    @property
    def main_branch(self) -> str | None:
        """Whichever of `main` and `master` ran last; else the busiest. None stands for runs on no branch."""
        counts = self._records or self._imports
        if named := [name for name in MAIN_NAMES if name in counts]:
            return max(named, key=self.last_run.__getitem__)
        return max(counts, key=lambda branch: (self._is_recent(branch), counts[branch]), default=None)

    @property
    def branches(self) -> list[str | None]:
        """The main branch, then the named ones that are not abandoned."""
        main = self.main_branch
        others = (name for name in self.last_run if name and name != main and self._is_recent(name))
        return [main, *sorted(name for name in others if (name, main) != ("master", "main"))]

    @cached_property
    def quarantines(self) -> dict[str, Quarantine]:
        """Those in force."""
        latest = {one.test: one for one in self.store.quarantines()}
        return {test: one for test, one in latest.items() if one.until and one.until.timestamp() > self.now}

    @cached_property
    def listing_keys(self) -> set[ListingKey]:
        """Those in the store, and those that records name: a listing that was lost must be missed."""
        named = set().union(*(test.listings for test in self.tests.values()))
        return {*self.store.listing_keys(), *filter(None, map(ListingKey.parse, filter(None, named)))}

    def listings(self, keys: Sequence[ListingKey]) -> dict[ListingKey, SuiteListing]:
        """Those that can be read. They are kept, since every branch asks for the main one's."""
        self._listings |= self.store.listings([key for key in keys if key not in self._listings])
        return {key: self._listings[key] for key in keys if key in self._listings}

    def _is_recent(self, branch: str | None) -> bool:
        return self.last_run[branch] >= self._latest - ABANDONED_AFTER_DAYS * DAY


def read_evidence(store: Store, now: float | None = None) -> Evidence:
    evidence = Evidence(store) if now is None else Evidence(store, now)
    for _ in evidence.read():
        pass
    return evidence

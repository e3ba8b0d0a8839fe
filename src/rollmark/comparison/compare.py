"""`rollmark compare`: each test of a head against its base."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from rollmark.comparison.accepting import is_accepted
from rollmark.comparison.paired import Estimate
from rollmark.comparison.pairs import Pairs
from rollmark.comparison.revisions import Revision, Revisions, shared_cluster
from rollmark.comparison.rows import Compared, Row, doubted, worst_first
from rollmark.comparison.sampling import Sampler
from rollmark.errors import UsageError
from rollmark.history.record import Purpose, new_id
from rollmark.phrasing import some
from rollmark.runner.lease import Cancelled
from rollmark.runner.runner import Runner
from rollmark.suite.plan import PlannedTest
from rollmark.suite.selection import runnable, select


class Stop(Exception):
    """Raised after a pair, to end a test's comparison with the rows that it has."""


@dataclass
class Comparer:
    revisions: Revisions
    base: Revision
    head: Revision
    purpose: Purpose = "compare"
    accepted: Sequence[str] = ()  # see accepting.py

    def __post_init__(self) -> None:
        self.group = new_id()

    def plan(self, names: Sequence[str], smoke: bool) -> dict[str, PlannedTest | None]:
        """The chosen tests of either side, as the head has them. A fault in the head's files is an error."""
        # A head that has deleted the base's suite gets no other.
        if not self.base.has_suite and not self.head.has_suite:
            self.head.borrow_from(self.revisions.at(None))
        suite = self.head.suite.check()
        ours = {test.full.name for test in suite.tests}
        if not self.base.has_suite:
            self.base.borrow_from(self.head)
        try:
            theirs = [test for test in self.base.suite.tests if test.full.name.strip()]
        except UsageError:
            theirs = []  # each test's row then gives the cause
        # A test that the head has disabled still counts, if the base runs it.
        both = replace(suite, tests=(*suite.tests, *theirs))
        wanted = dict.fromkeys(form.name for form in runnable(select(both, names), names))
        if not wanted:
            raise UsageError("no test is selected: all are disabled")
        return {name: self.head.plan(name, smoke) if name in ours else None for name in wanted}

    def run(
        self,
        runner: Runner,
        tests: dict[str, PlannedTest | None],
        max_pairs: int,
        on_pair: Callable[[Compared], None],
    ) -> Iterator[Compared]:
        """After Ctrl-C, what has not been decided is undecided."""
        runner.admit([test for test in tests.values() if test], self.head.snapshot)
        for name, test in tests.items():
            is_meant = partial(is_accepted, self.accepted, name)
            if test:
                pairs = Pairs(max_pairs, tests=len(tests), is_accepted=is_meant)
                compared = self.compare(runner, test, pairs, on_pair)
            else:
                gone = doubted(Row(None, Estimate("undecided"), 0), "the head no longer has this test")
                compared = Compared(name, [gone])
            rows = [replace(row, accepted=is_meant(row) and not compared.is_lost) for row in compared.rows]
            yield replace(compared, rows=rows)

    def compare(
        self, runner: Runner, test: PlannedTest, pairs: Pairs, on_pair: Callable[[Compared], None]
    ) -> Compared:
        """`on_pair` may raise Stop."""
        cluster, notes, doubts = self._differences(test)
        sampler = Sampler(runner, self.revisions, cluster, self.purpose, self.group)
        base, head = partial(sampler.sample, self.base), partial(sampler.sample, self.head)
        began = time.monotonic()
        with suppress(Cancelled, Stop):
            for done in pairs.run(base, head, random.Random()):
                if done:
                    left = (time.monotonic() - began) / done * (pairs.max_pairs - done)
                    on_pair(Compared(test.name, pairs.rows(), done, seconds_left=left))
        rows = pairs.rows()
        if self.base.borrowed and any(row.metric is None and row.verdict == "better" for row in rows):
            doubts.append("the base cannot pass the suite that it borrowed")
        if doubts:
            rows = [row if row.fails else doubted(row, "; ".join(doubts)) for row in rows]
        if sampler.redone and not pairs.not_run:
            notes.append(
                "it reached into the checkout, so variables that lead there led to each commit's copy"
            )
        return Compared(
            test.name, worst_first(rows), len(pairs.samples), notes, pairs.is_lost, sampler.records
        )

    def _differences(self, test: PlannedTest) -> tuple[PlannedTest, list[str], list[str]]:
        """The cluster for both sides, what the reader should know, and why a real change might not show."""
        try:
            old = self.base.plan(test.name, test.smoke)
        except UsageError:
            return test, [], []
        cluster, differences = shared_cluster(old, test)
        notes, doubts = [], []
        if old.command != test.command:
            notes.append(f"its script changed from `{old.command}` to `{test.command}`")
        packages = {*old.software.pip_packages, *test.software.pip_packages}
        if own := packages.difference(cluster.software.pip_packages):
            notes.append(f"each side ran with its own packages: {', '.join(sorted(own))}")
        if differences:
            doubts.append(f"both sides ran with the head's {', '.join(differences)}, so that was not tested")
        if self.base.borrowed:
            notes.append(f"the base has no {self.base.suite_path}, so it ran today's")
        if lent := sorted(self.base.borrowed - self.head.borrowed - {self.base.suite_name}):
            doubts.append(f"both sides ran with the head's {some(lent, most=3)}, which the base lacks")
        if self.base.former_suite:
            doubts.append(f"the base's own suite, {self.base.former_suite}, was not run")
        return cluster, notes, doubts

"""`rollmark compare`: each test of a head against its base."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rollmark.comparison.paired import Estimate
from rollmark.comparison.pairs import Compared, Finding, Pairs
from rollmark.comparison.revisions import Revision, shared_cluster
from rollmark.comparison.sampling import Sampler
from rollmark.errors import UsageError
from rollmark.history.record import new_id
from rollmark.runner.lease import Cancelled
from rollmark.runner.runner import Runner
from rollmark.suite.plan import PlannedTest
from rollmark.suite.selection import runnable, select


def plan_comparison(
    base: Revision, head: Revision, names: Sequence[str], smoke: bool
) -> dict[str, PlannedTest | None]:
    """The chosen tests of either side, as the head has them. A fault in the head's files is an error."""
    suite = head.suite.check()
    ours = {test.full.name for test in suite.tests}
    try:
        theirs = [test for test in base.suite.tests if test.full.name.strip()]
    except UsageError:
        theirs = []
    # A test that the head has disabled still counts, if the base runs it.
    both = replace(suite, tests=(*suite.tests, *theirs))
    wanted = dict.fromkeys(form.name for form in runnable(select(both, names), names))
    if not wanted:
        raise UsageError("no test is selected: all are disabled")
    return {name: head.plan(name, smoke) if name in ours else None for name in wanted}


def compare(
    runner: Runner,
    base: Revision,
    head: Revision,
    tests: dict[str, PlannedTest | None],
    max_pairs: int,
    on_pair: Callable[[Compared], None],
) -> list[Compared]:
    """After Ctrl-C, what has not been decided is undecided."""
    runner.admit([test for test in tests.values() if test], head.snapshot)
    group, results = new_id(), []
    for name, test in tests.items():
        if test is None:
            gone = Finding(None, Estimate("undecided"), 0, note="the head no longer has this test")
            results.append(Compared(name, [gone]))
            continue
        cluster, notes, doubts = _meet(base, head, test)
        sampler = Sampler(runner, cluster, "compare", group)
        pairs = Pairs(max_pairs, tests=len(tests))
        with suppress(Cancelled):
            for _ in pairs.run(partial(sampler.sample, base), partial(sampler.sample, head), random.Random()):
                on_pair(Compared(name, pairs.findings(), len(pairs.samples)))
        findings = [_doubted(finding, doubts) for finding in pairs.findings()]
        findings.sort(key=lambda finding: finding.rank)
        is_lost = bool(pairs.lost) and pairs.gave_up
        results.append(Compared(name, findings, len(pairs.samples), notes, is_lost, sampler.records))
    return results


def _meet(base: Revision, head: Revision, test: PlannedTest) -> tuple[PlannedTest, list[str], list[str]]:
    """Their cluster, what the reader should know, and why a real change might not show."""
    try:
        old = base.plan(test.name, test.smoke)
    except UsageError:
        return test, [], []
    cluster, differences = shared_cluster(old, test)
    notes = [f"its script changed from `{old.command}` to `{test.command}`"] * (old.command != test.command)
    if own := sorted(
        {*old.software.pip_packages, *test.software.pip_packages} - {*cluster.software.pip_packages}
    ):
        notes.append(f"each side ran with its own packages: {', '.join(own)}")
    doubts = [
        f"both sides ran with the head's {', '.join(differences)}, so that change was not tested"
    ] * bool(differences)
    if place := base.names_the_checkout(old) or head.names_the_checkout(test):
        doubts.append(
            f"{place} names {base.checkout} in full, so both sides may have run its code; use a relative path"
        )
    return cluster, notes, doubts


def _doubted(finding: Finding, doubts: list[str]) -> Finding:
    if not doubts or finding.estimate.verdict != "same":
        return finding
    return replace(finding, estimate=replace(finding.estimate, verdict="undecided"), note="; ".join(doubts))

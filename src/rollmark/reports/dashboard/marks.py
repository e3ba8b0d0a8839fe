"""How each run is marked, so that its colour agrees with the verdict. The facts are the gate's."""

from collections import defaultdict
from typing import NamedTuple

from rollmark.history.ancestry import Lineage
from rollmark.history.gate import Gate
from rollmark.history.health import Health, Repeats, as_repeats, why_no_proof
from rollmark.history.record import FAILING
from rollmark.history.run import CLOCK_SLACK, Run, short_commit
from rollmark.history.series import History, night_of

ASIDE = ("excluded", "uncommitted", "other_commit")  # the marks of runs that the verdict does not look at


class Mark(NamedTuple):
    name: str  # a status, or a word of its own where the status would mislead
    why: str | None = None


class JudgedBranch:
    """A verdict, with what it says of each test."""

    def __init__(self, gate: Gate, lineage: Lineage) -> None:
        self.gate, self.lineage = gate, lineage
        self.health: dict[str, list[Health]] = defaultdict(list)  # two suite files may share a name
        for test in gate.tests:
            self.health[test.test].append(test)

    def cited(self, test: str) -> list[Run]:
        """The runs that the verdict rests on. They may have run on another branch."""
        healths = self.health.get(test, [])
        return [health.run for health in healths if health.run and health.state != "missing"]


def marks_of(runs: list[Run], history: History, branch: JudgedBranch | None, now: float) -> dict[str, Mark]:
    """By id, for one branch's runs in the order of time. An idle branch has no verdict."""
    marks = {run.id: Mark("imported") for run in runs if not run.status}
    records = [run for run in runs if run.status]
    for repeats in as_repeats([run for run in records if run.id not in history.excluded]):
        for run in repeats:
            marks[run.id] = _own_mark(run, repeats, now)
    if branch:
        marks |= _other_commits([run for run in records if not run.dirty], history, branch.lineage)
        marks |= _by_the_verdict(records, marks, branch.health.get(history.test, []))
        marks |= _by_their_metrics(records, marks, branch.gate, history.test)
    for run in runs:
        if decision := history.excluded.get(run.id):
            marks[run.id] = Mark("excluded", f"Excluded by {decision.by}: {decision.reason}")
    return marks


def _own_mark(run: Run, repeats: Repeats, now: float) -> Mark:
    if run.dirty:
        return Mark("uncommitted", "It ran with uncommitted changes, so it is evidence for no commit")
    if run.status != "passed":
        return Mark(str(run.status))
    if any(other.status != "passed" for other in repeats):
        return _no_proof("another of its repeats did not pass")
    if run.time > now + CLOCK_SLACK:
        return _no_proof("it is dated in the future")
    if why := why_no_proof(repeats):
        return _no_proof(why)
    if run.flaky:
        return Mark("flaky")
    return Mark("smoke_passed" if run.smoke else "passed")


def _no_proof(why: str) -> Mark:
    return Mark("no_proof", f"This pass proves nothing: {why}")


def _other_commits(runs: list[Run], history: History, lineage: Lineage) -> dict[str, Mark]:
    marks = {}
    evidence = {run.id for run in lineage.select(history.runs)}
    newest = 0
    for run in runs:
        place = lineage.place(run.commit, run.branch)
        if run.id not in evidence:
            marks[run.id] = Mark("other_commit", "Its commit is no ancestor of the one that is judged")
        elif place is not None and place < newest:
            marks[run.id] = Mark("other_commit", "It is a rerun of an older commit")
        newest = max(newest, place or 0)
    return marks


def _by_the_verdict(runs: list[Run], marks: dict[str, Mark], healths: list[Health]) -> dict[str, Mark]:
    """Only a failure that blocks is plain red, and a run that the verdict rests on is marked as it says."""
    changed = {}
    for run in runs:
        if run.id in marks and marks[run.id].name in FAILING:
            changed[run.id] = Mark("not_blocking", "This failure does not block the commit that is judged")
    for health in healths:
        culprit = None
        if (found := health.bisection) and found.culprit:
            culprit = f"The culprit is {short_commit(found.culprit)}: {found.subject}"
        for run in health.failures:
            if health.excuse:
                changed[run.id] = Mark("not_blocking", f"The test is {health.excuse}, so it blocks nothing")
            else:
                changed[run.id] = Mark(str(run.status), culprit)
        if cited := health.run:
            if health.state == "passing":
                changed[cited.id] = Mark("flaky" if cited.flaky else "passed")
            elif health.state in ("partial", "stale") and cited.status == "passed" and not cited.dirty:
                changed[cited.id] = _no_proof(f"the test {health.text}")
    return changed


def _by_their_metrics(runs: list[Run], marks: dict[str, Mark], gate: Gate, test: str) -> dict[str, Mark]:
    """A pass is not green while what it measured, or failed to, holds the commit back."""
    changed: dict[str, Mark] = {}
    missed_by = dict(gate.vanished)
    for reason in gate.reasons:  # those that block come first
        if reason.test != test or not (series := reason.series):
            continue
        if reason.alarm:
            points = series.runs[reason.alarm.shift.first :]
            mark = Mark("regressed", f"It passed, but the test {reason.text}")
        else:
            points = [missed_by.get(series, series.runs[-1])]
            mark = _no_proof(f"the test {reason.text}")
        nights = {(night_of(run), run.smoke) for run in points}
        for run in runs:
            is_green = run.id in marks and marks[run.id].name in ("passed", "smoke_passed", "flaky")
            if is_green and (night_of(run), run.smoke) in nights:
                changed.setdefault(run.id, mark)
    return changed

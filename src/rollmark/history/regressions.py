"""The open alarms of the branches that are in use, as the gate sees them."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.detection.alarms import Assessment, Change, worst_first
from rollmark.history.evidence import Evidence
from rollmark.history.gate import Gate, Note, judge
from rollmark.history.series import matches
from rollmark.history.store.store import Store


@dataclass(frozen=True)
class Regressions:
    evidence: Evidence
    gate: Gate  # of the branch that was named, else the main one; always over the whole suite
    series: list[dict[str, Any]]  # as `--json` shows them
    alarms: list[Change]
    warnings: list[Assessment]
    watched: Counter[str]
    notes: list[Note]

    @property
    def any_counts(self) -> bool:
        """An unstable test's alarm does. A disabled test's does not, since no run would ever close it."""
        disabled = {test.test for test in self.gate.tests if test.excuse == "disabled"}
        return bool(
            {alarm.series.test for alarm in self.alarms} - disabled - self.evidence.quarantines.keys()
        )


def find_regressions(store: Store, test: str | None, branch: str | None) -> Regressions:
    """`test` is a name or a glob. Raises UsageError if that leaves no runs."""
    evidence, assessed = Evidence(store), {}
    for history, assessments in evidence.read():
        if branch is None or any(run.branch in (branch, None) for run in history.runs):
            assessed[history.test] = [(one.series, one.as_json()) for one in assessments]
    if not assessed:
        raise UsageError(
            f"{store.location} has no runs{f' on the branch {branch!r}' if branch else ''} to judge"
        )
    names = {test} if test in assessed else {name for name in assessed if matches(name, test or None)}
    if not names:
        raise UsageError(f"{store.location} has no runs of {test!r}{did_you_mean(test, assessed)}")

    # Where no run names its branch, any name stands for the one line of work that there is.
    unnamed = branch not in evidence.last_run and evidence.main_branch is None
    gates = [
        judge(evidence, name) for name in ([None if unnamed else branch] if branch else evidence.branches)
    ]
    live = {one.series: one for gate in gates for one in gate.watched if one.series.test in names}
    alarms = worst_first(alarm for one in live.values() for alarm in one.open_alarms)
    notes = [note for gate in gates for note in gate.series_notes if note.test in names]
    idle = [
        one.series
        for name in names
        for one in evidence.tests[name].watched
        if one.open_alarm and one.series not in live and branch is None
    ]
    for name in sorted({series.key.branch or "" for series in idle} - {gate.branch or "" for gate in gates}):
        where = f"{name}, which is no longer in use" if name else "no branch"
        notes.append(Note(None, f"an alarm is open on {where}; it does not count"))
    rows = [
        row | {"watched": series in live}
        for name, found in assessed.items()
        for series, row in found
        if name in names and (branch is None or series.key.branch in (branch, None))
    ]
    warnings = [one for one in live.values() if one.state == "warning"]
    watched = Counter[str](one.state for one in live.values())
    gate = judge(evidence, branch) if branch and unnamed else gates[0]
    return Regressions(evidence, gate, rows, alarms, warnings, watched, list(dict.fromkeys(notes)))

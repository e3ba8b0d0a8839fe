"""The series and open alarms of the branches that are in use, as the gate sees them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.detection.alarms import Assessment, Change, assess_series, worst_first
from rollmark.history.detection.findings import Findings
from rollmark.history.evidence import Evidence
from rollmark.history.gate import Gate, Note, judge
from rollmark.history.series import History, matches


class Shown(NamedTuple):
    """A series as lists and pages show it."""

    assessment: Assessment
    watched: bool  # a verdict depends on it
    ended: bool  # its test has gone on without it
    suite: str | None = None


def all_series(evidence: Evidence, gates: Sequence[Gate]) -> dict[str, list[Shown]]:
    """By test: the series behind the gates, and then those of runs that no gate has looked at."""
    found: dict[str, list[Shown]] = defaultdict(list)
    for gate in gates:
        watched = {one.series for one in gate.watched}
        known = {(name, one.assessment.series.key) for name, own in found.items() for one in own}
        for watch in gate.watches:
            for one in watch.assessments:
                if (watch.test, one.series.key) not in known:  # an import with no branch is in every gate
                    ended = one.series in watch.continuity.retired
                    found[watch.test].append(Shown(one, one.series in watched, ended, watch.suite))
    for name, history in evidence.histories.items():
        found[name] += [Shown(one, False, False) for one in _other_series(history, found[name])]
    return found


def _other_series(history: History, shown: list[Shown]) -> list[Assessment]:
    """They are those of abandoned branches, and of uncommitted runs, which the detector never judges."""
    known = {one.assessment.series.key for one in shown}
    if all(run.key in known for run in history.runs if run.measured):
        return []
    others = []
    for series in history.series:
        if series.key not in known:
            is_committed = not any(run.dirty for run in series.runs)
            others.append(
                assess_series(series, history) if is_committed else Assessment(series, Findings(), [])
            )
    return others


@dataclass(frozen=True)
class Regressions:
    gates: list[Gate]  # each over the whole suite; first that of the branch that was named, else the main one
    series: list[dict[str, Any]]  # as `--json` shows them
    alarms: list[Change]
    warnings: list[Assessment]
    watched: Counter[str]
    notes: list[Note]

    @property
    def any_counts(self) -> bool:
        """An unstable test's alarm does. A disabled test's does not, since no run would ever close it."""
        gate = self.gates[0]
        disabled = {test.test for test in gate.tests if test.excuse == "disabled"}
        return bool({alarm.series.test for alarm in self.alarms} - disabled - gate.quarantines.keys())


def find_regressions(evidence: Evidence, test: str | None, branch: str | None) -> Regressions:
    """`test` is a name or a glob. Raises UsageError if that leaves no runs."""
    location = evidence.store.location
    known = {
        name
        for name, history in evidence.histories.items()
        if branch is None or branch in evidence.last_run or any(run.branch is None for run in history.runs)
    }
    if not known:
        raise UsageError(f"{location} has no runs{f' on the branch {branch!r}' if branch else ''} to judge")
    names = {test} if test in known else {name for name in known if matches(name, test or None)}
    if not names:
        raise UsageError(f"{location} has no runs of {test!r}{did_you_mean(test, known)}")

    # Where no run names its branch, any name stands for the one line of work that there is.
    is_named = branch and (branch in evidence.last_run or evidence.main_branch)
    gates = [judge(evidence, evidence.tip_of(one)) for one in ([branch] if is_named else evidence.branches)]
    shown = [
        one
        for name, own in sorted(all_series(evidence, gates).items())
        for one in own
        if name in names and (branch is None or one.assessment.series.key.branch in (branch, None))
    ]
    live = [one.assessment for one in shown if one.watched]
    notes = [note for gate in gates for note in gate.series_notes if note.test in names]
    idle = {
        one.assessment.series.key.branch for one in shown if one.assessment.open_alarm and not one.watched
    }
    for name in sorted(idle - {gate.branch for gate in gates} if branch is None else [], key=str):
        where = f"{name}, which is no longer in use" if name else "no branch"
        notes.append(Note(None, f"an alarm is open on {where}; it does not count"))
    return Regressions(
        gates,
        [one.assessment.as_json() | {"watched": one.watched, "suite": one.suite} for one in shown],
        worst_first(alarm for one in live for alarm in one.open_alarms),
        [one for one in live if one.state == "warning"],
        Counter[str](one.state for one in live),
        list({(note.test, note.text): note for note in notes}.values()),
    )

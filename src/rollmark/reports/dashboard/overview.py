"""The data of the first page. The verdict, its reasons and its notes are the gate's own."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rollmark.files.logs import shortened
from rollmark.history.detection.alarms import Change
from rollmark.history.evidence import Evidence
from rollmark.history.gate import Note, Reason
from rollmark.history.health import Health
from rollmark.history.run import DAY, RETIRED_AFTER_DAYS, Run, short_commit
from rollmark.phrasing import count
from rollmark.reports import wording
from rollmark.reports.dashboard.grid import COLUMNS, series_names, spark_values
from rollmark.reports.dashboard.marks import JudgedBranch

# These keep the first page small on the night when everything regresses.
MAX_ALARMS = 200
MAX_LINES = 500
MAX_TEXT_LENGTH = 400


@dataclass
class Gathered:
    """What the tests add to one branch's first page."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    audits: list[dict[str, Any]] = field(default_factory=list)


def branch_page(
    evidence: Evidence, branch: JudgedBranch, gathered: Gathered, whys: Mapping[str, str]
) -> dict[str, Any]:
    """`whys` holds, by a failed run's id, a fuller reason than its own."""
    gate, health = branch.gate, branch.health
    counted = {id(reason.alarm) for reason in gate.reasons if reason.alarm}
    alarms = sorted(gate.alarms, key=lambda alarm: id(alarm) not in counted)
    reasons = [_line(reason, health, whys) for reason in gate.reasons if not reason.alarm]
    notes = [_line(note, health, whys) for note in gate.notes]
    notes += [
        {
            **series_names(one.series),
            "pills": ["warning"],
            "text": f"{one.series.title}: {wording.warning_details(one)}",
        }
        for one in gate.mere_warnings
    ]
    notes += [
        {"test": test.test, "pills": ["flaky"], "text": "has both failed and passed of late"}
        for test in gate.tests
        if test.flaky
    ]
    kinds = Counter(reason.kind for reason in gate.reasons)
    worst_reasons = {reason.test: reason.kind for reason in reversed(gate.reasons)}
    checkout = evidence.checkout
    return {
        "verdict": gate.verdict,
        "commit": gate.commit,
        "subject": checkout.subject(gate.commit) if checkout and gate.commit else None,
        "later": list(_later_commits(evidence, branch)),
        "headline": wording.VERDICTS[gate.verdict],
        "summary": wording.verdict_reasons(gate),
        "expires": gate.expires,
        "counts": {
            "alarms": kinds["regressed"],
            "failing": kinds["failing"],
            "unproven": kinds.total() - kinds["regressed"] - kinds["failing"],
            "flaky": sum(test.flaky for test in gate.tests),
        },
        "totals": {"alarms": len(alarms), "reasons": len(reasons), "notes": len(notes)},
        "alarms": [_alarm(alarm, id(alarm) in counted) for alarm in alarms[:MAX_ALARMS]],
        "reasons": reasons[:MAX_LINES],
        "notes": notes[:MAX_LINES],
        "suite": [
            _suite_entry(test, worst_reasons.get(test.test), _runs_on_commit(evidence, test, gate.commit))
            for test in gate.tests
        ],
        "audits": gathered.audits,
        "rows": _shown_rows(gathered.rows, health),
    }


def _later_commits(evidence: Evidence, branch: JudgedBranch) -> Iterator[str]:
    """Why the commit that is judged may not be the one that the reader would ship."""
    lineage, checkout = branch.lineage, evidence.checkout
    if later := evidence.tested_descendants(lineage):
        yield f"This is an old commit: {count(len(later), 'later one')} ran on this branch before it did."
    if checkout and lineage.commit and lineage.branch and checkout.resolve(lineage.commit):
        for ref in (f"refs/remotes/origin/{lineage.branch}", f"refs/heads/{lineage.branch}"):
            head = checkout.resolve(ref)
            if head and lineage.place(head, None) is None:
                yield f"{lineage.branch} is now at {short_commit(head)}, which this verdict is not about."
                return


def _runs_on_commit(evidence: Evidence, test: Health, commit: str | None) -> list[Run]:
    if not (history := evidence.histories.get(test.test)):
        return []
    own = (run for run in history.runs if run.commit == commit and run.status and not run.dirty)
    return [run for run in own if run.id not in history.excluded]


def _suite_entry(test: Health, reason: str | None, on_commit: list[Run]) -> dict[str, Any]:
    """`state` is what the test holds against the commit, also through its metrics."""
    state = test.excuse or reason or ("carried" if test.is_carried else "passing")
    return {
        "test": test.test,
        "frequency": test.frequency,
        "state": state,
        "text": shortened(test.text, MAX_TEXT_LENGTH),
        "run": test.run.id if test.run else None,
        "carried": test.is_carried,
        "ranAt": on_commit[-1].time if on_commit else None,
    }


def _shown_rows(rows: list[dict[str, Any]], suite: Container[str]) -> list[dict[str, Any]]:
    """The suite's rows, and those of imports that still come."""
    since = max((row["nights"][-1][0] for row in rows if row["nights"]), default=0) - RETIRED_AFTER_DAYS * DAY

    def is_shown(row: dict[str, Any]) -> bool:
        time, mark, *_ = row["runs"][-1]
        return (row["test"] in suite and not row["shared"]) or (mark == "imported" and time >= since)

    return list(filter(is_shown, rows))


def _line(note: Note, health: Mapping[str, list[Health]], whys: Mapping[str, str]) -> dict[str, Any]:
    line: dict[str, Any] = {"test": note.test, "pills": [note.kind] if isinstance(note, Reason) else []}
    text = note.text
    if test := next((one for one in health.get(note.test or "", []) if text.endswith(one.text)), None):
        line["pills"] = [word for word in (test.state, test.excuse) if word and word != "passing"]
        if (run := test.run) and test.state in ("failing", "inconclusive", "partial"):
            line["run"] = run.id
            if run.reason and run.id in whys:
                text = text.removesuffix(run.reason) + whys[run.id]
    return {**line, "text": shortened(text, MAX_TEXT_LENGTH)}


def _alarm(alarm: Change, counts: bool) -> dict[str, Any]:
    values, first = alarm.series.values, alarm.shift.first
    before, after = values[max(first - COLUMNS, 0) : first], values[first:][-COLUMNS:]
    return {
        **series_names(alarm.series),
        "counts": counts,
        "size": wording.size(alarm),
        "levels": wording.levels(alarm),
        "since": wording.since(alarm),
        "suspects": wording.suspects(alarm),
        "values": spark_values(before + after),
        "first": len(before),
    }

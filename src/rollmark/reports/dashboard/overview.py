"""The data of the first page. The verdict, its reasons and its notes are the gate's own."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import Any

from rollmark.files.logs import shortened
from rollmark.history.detection.alarms import Change
from rollmark.history.gate import Gate, Note, Reason
from rollmark.history.health import Health
from rollmark.history.run import DAY, RETIRED_AFTER_DAYS
from rollmark.reports import wording
from rollmark.reports.dashboard.grid import COLUMNS, series_names, spark_values

# These keep the first page small on the night when everything regresses.
MAX_ALARMS = 200
MAX_LINES = 500
MAX_TEXT_LENGTH = 400


def branch_page(gate: Gate, rows: list[dict[str, Any]], whys: Mapping[str, str]) -> dict[str, Any]:
    """`rows` are those of every branch. `whys` holds, by a failed run's id, a fuller reason than its own."""
    health = defaultdict(list)  # two suite files may each have a test of one name
    for test in gate.tests:
        health[test.test].append(test)
    counted = {id(reason.alarm) for reason in gate.reasons if reason.alarm}
    alarms = sorted(gate.alarms, key=lambda alarm: id(alarm) not in counted)
    reasons = [_line(reason, health, whys) for reason in gate.reasons if not reason.alarm]
    notes = [{"test": test.test, "pills": ["carried"], "text": test.text} for test in gate.carried]
    notes += [_line(note, health, whys) for note in gate.notes]
    notes += [
        {
            **series_names(one.series),
            "pills": ["warning"],
            "text": f"{one.series.metric}: {wording.warning_details(one)}",
        }
        for one in gate.warnings
    ]
    notes += [
        {"test": test.test, "pills": ["flaky"], "text": "has both failed and passed of late"}
        for test in gate.tests
        if test.flaky
    ]
    kinds = Counter(reason.kind for reason in gate.reasons)
    return {
        "verdict": gate.verdict,
        "commit": gate.commit,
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
        "suite": [(test.test, test.frequency, test.excuse) for test in gate.tests],
        "rows": _shown_rows(rows, gate.branch, health),
    }


def _shown_rows(
    rows: list[dict[str, Any]], branch: str | None, suite: Container[str]
) -> list[dict[str, Any]]:
    """The suite's rows, and those of imports that still come."""
    own = [row for row in rows if row["shared"] or row["branch"] == branch]
    since = max((row["nights"][-1][0] for row in own if row["nights"]), default=0) - RETIRED_AFTER_DAYS * DAY

    def is_shown(row: dict[str, Any]) -> bool:
        time, status, _ = row["runs"][-1]
        return (row["test"] in suite and not row["shared"]) or (status == "imported" and time >= since)

    return list(filter(is_shown, own))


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

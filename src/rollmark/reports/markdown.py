"""The summary for a pull request or a GitHub job."""

import html
import re
from collections.abc import Sequence

from rollmark.files.logs import shortened
from rollmark.history.detection.alarms import Change
from rollmark.history.gate import Gate
from rollmark.history.record import Record
from rollmark.history.run import short_time
from rollmark.phrasing import amount, one_line
from rollmark.reports import wording

# GitHub takes comments of up to 65,536 characters.
MAX_ROWS = 40
MAX_CELL_LENGTH = 160
MAX_NOTES = 20
_MARKS = {"passed": "✅", "ready": "✅", "failed": "❌", "timeout": "❌", "blocked": "❌"}
_OTHER_MARK = "⚠️"


def escape(text: str, limit: int = MAX_CELL_LENGTH) -> str:
    """One line that shows as written: no markup, link or mention."""
    text = shortened(one_line(" ".join(text.split())), limit)
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(text, quote=False))
    return re.sub(r"@|:(?=//)|www(?=\.)", "\\g<0>\u200b", text)


def run_summary(records: Sequence[Record]) -> str:
    passed = sum(record.status == "passed" for record in records)
    rows = [
        [
            _link(record.name, record.source.branch) + (" (smoke)" if record.smoke else ""),
            f"{_MARKS.get(record.status, _OTHER_MARK)} {record.status}{', flaky' if record.flaky else ''}",
            f"{(record.finished_at - record.started_at).total_seconds():,.0f} s",
            escape(record.reason or _headline_metrics(record)),
        ]
        for record in sorted(records, key=lambda record: record.status == "passed")
    ]
    return table(
        f"## Rollmark: {passed} of {len(records)} passed", ["Test", "Status", "Took", "Details"], rows
    )


def gate_summary(gate: Gate) -> str:
    facts = []
    if subject := wording.subject(gate):
        facts.append(f"{'Commit' if gate.commit else 'On'} {escape(subject)}.")
    if gate.expires:
        facts.append(f"This holds until {short_time(gate.expires)} UTC.")
    reasons = [
        [_link(reason.test, gate.branch) if reason.test else "", reason.kind, escape(reason.text)]
        for reason in gate.reasons
        if not reason.alarm and reason.kind != "empty"
    ]
    warnings = [
        [_link(one.series.test, gate.branch), escape(one.series.metric), escape(wording.warning_details(one))]
        for one in gate.mere_warnings
    ]
    carried = [[_link(test.test, gate.branch), escape(test.text)] for test in gate.carried]
    notes = [[_link(note.test, gate.branch) if note.test else "", escape(note.text)] for note in gate.notes]
    return "".join(
        [
            f"## {_MARKS.get(gate.verdict, _OTHER_MARK)} {wording.VERDICTS[gate.verdict]}\n\n",
            f"{wording.verdict_reasons(gate)}\n\n",
            f"{' '.join(facts)}\n\n" if facts else "",
            alarm_table("### Open alarms", gate.alarms),
            table("### Tests to look at", ["Test", "State", "Reason"], reasons),
            table("### Carried over from an ancestor", ["Test", "Its last full run"], carried),
            table("### Warnings", ["Test", "Metric", "Details"], warnings, MAX_NOTES),
            table("### Notes", ["Test", "Note"], notes, MAX_NOTES),
        ]
    )


def alarm_table(heading: str, alarms: Sequence[Change]) -> str:
    rows = [
        [
            _link(alarm.series.test, alarm.series.key.branch),
            escape(alarm.series.metric),
            f"**{wording.size(alarm)}** {escape(wording.levels(alarm))}",
            wording.since(alarm).removeprefix("since "),
            escape(wording.suspects(alarm)),
            escape(str(alarm.series.key)),
        ]
        for alarm in alarms
    ]
    return table(heading, ["Test", "Metric", "Change", "Since", "What changed", "Series"], rows)


def _headline_metrics(record: Record) -> str:
    watched = [
        f"{name} {amount(value, rule.unit)}"
        for name, rule in record.metric_rules.items()
        if rule.direction and (value := record.metrics.get(name)) is not None
    ]
    return ", ".join(watched[:3])


def _link(test: str, branch: str | None) -> str:
    link = wording.dashboard_link(test, branch)
    return f"[{escape(test)}]({link})" if link else escape(test)


def table(heading: str, columns: list[str], rows: list[list[str]], limit: int = MAX_ROWS) -> str:
    if not rows:
        return ""
    lines = [f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows[:limit]]]
    more = f"\n\nAnd {len(rows) - limit} more." if len(rows) > limit else ""
    return f"{heading}\n\n" + "\n".join(lines) + f"{more}\n\n"

"""The summary for a pull request or a GitHub job."""

import html
import re
from collections.abc import Sequence

from rollmark.history.gate import Standing
from rollmark.history.record import Record
from rollmark.reports import wording

# GitHub takes comments of up to 65,536 characters.
MAX_ROWS = 40
MAX_CELL_LENGTH = 160
_MARKS = {"passed": "✅", "ready": "✅", "failed": "❌", "timeout": "❌", "blocked": "❌"}
_OTHER_MARK = "⚠️"


def escape(text: str) -> str:
    """One line that shows as written: no markup, link or mention."""
    text = " ".join(text.split())
    text = text if len(text) <= MAX_CELL_LENGTH else f"{text[: MAX_CELL_LENGTH - 1]}…"
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", html.escape(text, quote=False))
    return re.sub(r"@|:(?=//)|www(?=\.)", "\\g<0>\u200b", text)


def run_summary(records: Sequence[Record]) -> str:
    passed = sum(record.status == "passed" for record in records)
    rows = [
        [
            _link(record.name) + (" (smoke)" if record.smoke else ""),
            f"{_MARKS.get(record.status, _OTHER_MARK)} {record.status}{', flaky' if record.flaky else ''}",
            f"{(record.finished_at - record.started_at).total_seconds():,.0f} s",
            escape(record.reason or _headline_metrics(record)),
        ]
        for record in sorted(records, key=lambda record: record.status == "passed")
    ]
    return _table(
        f"## Rollmark: {passed} of {len(records)} passed", ["Test", "Status", "Took", "Details"], rows
    )


def standing_summary(standing: Standing) -> str:
    mark = _MARKS.get(standing.verdict, _OTHER_MARK)
    alarms = [
        [
            _link(alarm.series.test),
            escape(alarm.series.metric),
            f"**{wording.size(alarm)}** {escape(wording.levels(alarm))}",
            wording.since(alarm).removeprefix("since "),
            escape(wording.suspects(alarm)),
            escape(str(alarm.series.key)),
        ]
        for alarm in standing.alarms
    ]
    warnings = [
        [_link(one.series.test), escape(one.series.metric), escape(wording.warning_details(one))]
        for one in standing.warnings
    ]
    tests = [
        [_link(run.test) + (" (smoke)" if run.smoke else ""), ", ".join(problems), escape(run.reason or "")]
        for test in standing.tests
        if (problems := test.problems) and (run := test.failure or test.latest)
    ]
    return "".join(
        [
            f"## {mark} {wording.VERDICTS[standing.verdict]}\n\n{wording.verdict_reasons(standing)}\n\n",
            _table(
                "### Open alarms", ["Test", "Metric", "Change", "Since", "What changed", "Series"], alarms
            ),
            _table("### Warnings", ["Test", "Metric", "Details"], warnings),
            _table("### Tests to look at", ["Test", "State", "Reason"], tests),
        ]
    )


def _headline_metrics(record: Record) -> str:
    watched = [
        f"{name} {wording.amount(value, rule.unit)}"
        for name, rule in record.metric_rules.items()
        if rule.direction and (value := record.metrics.get(name)) is not None
    ]
    return ", ".join(watched[:3])


def _link(test: str) -> str:
    link = wording.dashboard_link(test)
    return f"[{escape(test)}]({link})" if link else escape(test)


def _table(heading: str, columns: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    lines = [f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows[:MAX_ROWS]]]
    more = f"\n\nAnd {len(rows) - MAX_ROWS} more." if len(rows) > MAX_ROWS else ""
    return f"{heading}\n\n" + "\n".join(lines) + f"{more}\n\n"

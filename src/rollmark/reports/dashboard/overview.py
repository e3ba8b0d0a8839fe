"""The data of the first page: the verdict, what needs attention, and the grid."""

from collections import defaultdict
from typing import Any

from rollmark.history.detection.alarms import Assessment, Change
from rollmark.history.gate import Gate
from rollmark.history.health import DAY, runs_by_mode_and_branch, worst
from rollmark.history.run import Run
from rollmark.history.series import History, Series
from rollmark.reports import wording

COLUMNS = 30
# These keep the first page small on the night when everything regresses.
MAX_FINDINGS = 200
MAX_REASON_LENGTH = 300
_MOST_TELLING = {"regressed": 0, "warning": 1}
_HEADLINES = ("per_s", "reward", "return", "score")


def branch_page(gate: Gate, rows: list[dict[str, Any]]) -> dict[str, Any]:
    alarms = gate.alarms
    shown = {test.test for test in gate.tests} | {one.series.test for one in gate.watched}
    return {
        "verdict": gate.verdict,
        "headline": wording.VERDICTS[gate.verdict],
        "reasons": wording.verdict_reasons(gate),
        "watched": len(gate.watched),
        "alarmCount": len(alarms),
        "alarms": [_alarm(alarm) for alarm in alarms[:MAX_FINDINGS]],
        "warnings": [
            {**_names(one.series), "details": wording.warning_details(one)}
            for one in gate.warnings[:MAX_FINDINGS]
        ],
        "tests": [
            {
                "test": test.test,
                "smoke": run.smoke,
                "run": run.id,
                "time": run.time,
                "stable": test.stable,
                "frequency": test.frequency,
                "problems": test.problems,
                "reason": test.text[:MAX_REASON_LENGTH],
            }
            for test in gate.tests
            if test.problems and (run := test.run)
        ],
        "rows": [row for row in rows if row["test"] in shown],
    }


def grid_rows(history: History, assessments: list[Assessment]) -> list[dict[str, Any]]:
    positions = {run.id: position for position, run in enumerate(history.runs)}

    def cell(run: Run) -> tuple[int, str, int]:
        status = "flaky" if run.flaky else run.status or "imported"
        return int(run.time), status, positions[run.id]

    rows = []
    for runs in runs_by_mode_and_branch(history):
        last = runs[-1]
        nights = defaultdict(list)
        for run in runs:
            if run.time > last.time - COLUMNS * DAY:
                nights[run.time // DAY].append(run)
        own = [
            one
            for one in assessments
            if (one.series.key.smoke, one.series.key.branch) == (last.smoke, last.branch)
        ]
        rows.append(
            {
                "test": last.test,
                "smoke": last.smoke,
                "branch": last.branch,
                "team": last.team,
                "nights": [cell(worst(night)) for night in nights.values()],
                "runs": [cell(run) for run in runs[-COLUMNS:]],
                "trend": _trend(own),
            }
        )
    return rows


def _trend(assessments: list[Assessment]) -> dict[str, Any] | None:
    """The one metric that best stands for a test: an alarm, else a rate, else a reward."""

    def rank(one: Assessment) -> tuple[int, float, bool, int]:
        series = one.series
        kind = next((at for at, word in enumerate(_HEADLINES) if word in series.metric), len(_HEADLINES))
        return (
            _MOST_TELLING.get(one.state, 2),
            -series.runs[-1].time,
            not series.rule.direction,
            kind,
        )

    if not assessments:
        return None
    chosen = min(assessments, key=rank)
    series = chosen.series
    return {
        **_names(series),
        "state": chosen.state,
        "latest": wording.amount(series.values[-1], series.rule.unit),
        "values": _rounded(series.values[-COLUMNS:]),
    }


def _alarm(alarm: Change) -> dict[str, Any]:
    values, first = alarm.series.values, alarm.shift.first
    before, after = values[max(first - COLUMNS, 0) : first], values[first:][-COLUMNS:]
    return {
        **_names(alarm.series),
        "size": wording.size(alarm),
        "levels": wording.levels(alarm),
        "since": wording.since(alarm),
        "suspects": wording.suspects(alarm),
        "values": _rounded(before + after),
        "first": len(before),
    }


def _names(series: Series) -> dict[str, Any]:
    return {
        "test": series.test,
        "metric": series.metric,
        "lane": str(series.key),
        "smoke": series.key.smoke,
    }


def _rounded(values: list[float]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]

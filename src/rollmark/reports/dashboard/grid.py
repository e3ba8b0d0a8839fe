"""The rows of the first page's grid: a test's latest nights and runs, and the metric that stands for it."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from rollmark.history.detection.alarms import Assessment
from rollmark.history.health import worst
from rollmark.history.run import CLOCK_SLACK, DAY, Run
from rollmark.history.series import History, Series

COLUMNS = 30
_MOST_TELLING = {"regressed": 0, "warning": 1}
_HEADLINES = ("per_s", "reward", "return", "score")


def grid_rows(
    history: History, assessments: list[Assessment], retired: Collection[Series], now: float
) -> list[dict[str, Any]]:
    positions = {run.id: position for position, run in enumerate(history.runs)}

    def cell(run: Run) -> tuple[int, str, int]:
        status: str = "flaky" if run.flaky else run.status or "imported"
        if status == "passed" and run.skipped_parts:
            status = "partial"
        return int(run.time), "excluded" if run.id in history.excluded else status, positions[run.id]

    def night_cell(runs: list[Run]) -> tuple[int, str, int]:
        return cell(worst([run for run in runs if run.id not in history.excluded] or runs))

    groups, series_of = defaultdict(list), defaultdict(list)
    for run in history.runs:
        groups[_row_of(run)].append(run)
    for one in assessments:
        if not (one.series in retired or one.series.superseded):
            key = one.series.key
            series_of[key.smoke, key.branch, not (key.branch or one.series.runs[-1].status)].append(one)

    rows = []
    for (smoke, branch, shared), runs in groups.items():
        past = [run for run in runs if run.time <= now + CLOCK_SLACK]  # a wrong date must not move the grid
        last = (past or runs)[-1]
        nights = defaultdict(list)
        for run in past:
            if run.time > last.time - COLUMNS * DAY:
                nights[run.time // DAY].append(run)
        counted = next((run for run in reversed(past) if run.id not in history.excluded), last)
        rows.append(
            {
                "test": last.test,
                "smoke": smoke,
                "branch": branch,
                "shared": shared,
                "hardware": next((run.hardware for run in reversed(past or runs) if run.hardware), None),
                "lane": str(last.key),
                "team": last.team,
                "nights": [night_cell(night) for night in nights.values()],
                "runs": [cell(run) for run in runs[-COLUMNS:]],
                "trend": _trend(series_of[smoke, branch, shared], counted),
            }
        )
    return rows


def _row_of(run: Run) -> tuple[bool, str | None, bool]:
    """What was imported with no branch is shown on every branch."""
    return run.smoke, run.branch, not (run.branch or run.status)


def _trend(assessments: list[Assessment], latest: Run) -> dict[str, Any] | None:
    """The one metric that best stands for a test: an alarm, else a rate, else a reward."""

    def rank(one: Assessment) -> tuple[int, bool, float, int]:
        series = one.series
        kind = next((at for at, word in enumerate(_HEADLINES) if word in series.metric), len(_HEADLINES))
        return _MOST_TELLING.get(one.state, 2), not series.rule.direction, -series.runs[-1].time, kind

    if not assessments:
        return None
    chosen = min(assessments, key=rank)
    series = chosen.series
    return {
        **series_names(series),
        **series.rule.model_dump(include={"unit", "min", "max"}, exclude_none=True),
        "state": chosen.state,
        "latest": series.values[-1],
        "missed": bool(latest.status)
        and not (latest.measured and latest.metrics.get(series.metric) is not None),
        "values": spark_values(series.values[-COLUMNS:]),
    }


def series_names(series: Series) -> dict[str, Any]:
    return {
        "test": series.test,
        "metric": series.metric,
        "lane": str(series.runs[-1].key),  # of a series that was only inherited, the branch that ran it
        "smoke": series.key.smoke,
        "hardware": series.key.hardware,
    }


def spark_values(values: list[float]) -> list[int]:
    """A sparkline has no axis, so heights from 0 to 100 are all that it needs."""
    low, high = min(values) / 2, max(values) / 2  # halved, so that their difference cannot overflow
    return [round(100 * ((value / 2 - low) / (high - low))) if high > low else 50 for value in values]

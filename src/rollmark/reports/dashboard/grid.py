"""The rows of the first page's grid: a test's latest nights and runs, and the metric that stands for it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from rollmark.history.detection.alarms import Assessment
from rollmark.history.health import as_repeats, worst
from rollmark.history.record import FAILING
from rollmark.history.run import CLOCK_SLACK, DAY, Run
from rollmark.history.series import Series
from rollmark.reports.dashboard.history_page import failed_metrics
from rollmark.reports.dashboard.marks import ASIDE, JudgedBranch, Mark

COLUMNS = 30
_MOST_TELLING = {"regressed": 0, "warning": 1}
_HEADLINES = ("per_s", "reward", "return", "score")


class Cell(NamedTuple):
    time: int
    mark: str
    run: str  # its id
    remark: str | None


def grid_rows(
    runs: list[Run], marks: Mapping[str, Mark], assessments: list[Assessment], branch: JudgedBranch
) -> list[dict[str, Any]]:
    """One test's rows, from its runs on the branch and the series that are still measured."""
    groups, series_of = defaultdict(list), defaultdict(list)
    for run in runs:
        groups[run.smoke, is_shared(run)].append(run)
    for one in assessments:
        key, shared = one.series.key, is_shared(one.series.runs[-1])
        if key.branch == branch.gate.branch or (shared and key.branch is None):
            series_of[key.smoke, shared and key.branch is None].append(one)

    rows = []
    for (smoke, shared), own in groups.items():
        # A wrong date must not move the grid.
        past = [run for run in own if run.time <= branch.gate.now + CLOCK_SLACK]
        last = (past or own)[-1]
        nights = defaultdict(list)
        for run in past:
            if run.time > last.time - COLUMNS * DAY:
                nights[run.time // DAY].append(run)
        counted = next((run for run in reversed(past) if marks[run.id].name not in ASIDE), last)
        cited = branch.cited(last.test)
        is_own = shared or last.branch == branch.gate.branch  # else its links would leave the branch
        rows.append(
            {
                "test": last.test,
                "smoke": smoke,
                "shared": shared,
                "hardware": next((run.hardware for run in reversed(past or own) if run.hardware), None),
                "lane": str(last.key) if is_own else None,
                "team": last.team,
                "nights": [tuple(_night_cell(night, marks, cited)) for night in nights.values()],
                "runs": [tuple(_cell(run, marks)) for run in own[-COLUMNS:]],
                "trend": _trend(series_of[smoke, shared], counted) if is_own else None,
            }
        )
    return rows


def is_shared(run: Run) -> bool:
    """What was imported with no branch is shown on every branch."""
    return not (run.branch or run.status)


def _cell(run: Run, marks: Mapping[str, Mark]) -> Cell:
    mark = marks[run.id]
    # The run's page has the whole of a long reason.
    return Cell(int(run.time), mark.name, run.id, mark.why and mark.why[:120])


def _night_cell(runs: list[Run], marks: Mapping[str, Mark], cited: list[Run]) -> Cell:
    """A failure that blocks speaks for the night, else the run behind the verdict, else the last to count."""
    blocking = [run for run in runs if marks[run.id].name in FAILING]
    behind_verdict = [run for run in runs if any(run.id == one.id for one in cited)]
    counted = [run for run in runs if marks[run.id].name not in ASIDE]
    chosen = worst(blocking or behind_verdict or as_repeats(counted or runs)[-1])
    cell = _cell(chosen, marks)
    if len(runs) > 1 and not cell.remark:
        failed = sum(run.status in FAILING for run in runs)
        return cell._replace(remark=f"Of that night's {len(runs)} runs, {failed or 'none'} failed")
    return cell


def _trend(assessments: list[Assessment], latest: Run) -> dict[str, Any] | None:
    """The one metric that best stands for a test: what failed it, else an alarm, a rate or a reward."""
    failed = failed_metrics(latest)

    def rank(one: Assessment) -> tuple[bool, int, bool, float, int]:
        series = one.series
        kind = next((at for at, word in enumerate(_HEADLINES) if word in series.metric), len(_HEADLINES))
        trouble = _MOST_TELLING.get(one.state, 2)
        return series.metric not in failed, trouble, not series.rule.direction, -series.runs[-1].time, kind

    if not assessments:
        return None
    chosen = min(assessments, key=rank)
    series = chosen.series
    state: str = chosen.state
    if latest.status and not (latest.measured and latest.metrics.get(series.metric) is not None):
        state = "missed"
    elif series.metric in failed:
        state = "out_of_bounds"
    return {**trend_of(chosen), "state": state}


def trend_of(assessment: Assessment) -> dict[str, Any]:
    series = assessment.series
    return {
        **series_names(series),
        "state": assessment.state,
        **series.rule.model_dump(include={"unit", "min", "max"}, exclude_none=True),
        "latest": series.values[-1],
        "values": spark_values(series.values[-COLUMNS:]),
    }


def series_names(series: Series) -> dict[str, Any]:
    return {
        "test": series.test,
        "metric": series.metric,
        "title": series.title,
        "lane": str(series.runs[-1].key),  # of a series that was only inherited, the branch that ran it
        "smoke": series.key.smoke,
        "hardware": series.key.hardware,
    }


def spark_values(values: list[float]) -> list[int]:
    """A sparkline has no axis, so heights from 0 to 100 are all that it needs."""
    low, high = min(values) / 2, max(values) / 2  # halved, so that their difference cannot overflow
    return [round(100 * ((value / 2 - low) / (high - low))) if high > low else 50 for value in values]

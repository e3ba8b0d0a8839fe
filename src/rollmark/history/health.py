"""Whether a test is passing, flaky or stale."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import get_args

from rollmark.history.record import FAILING, Status
from rollmark.history.run import Run
from rollmark.history.series import History

DAY = 86400
STALE_AFTER_DAYS = {"nightly": 2, "multi": 2, "nightly-3x": 4, "weekly": 9, "monthly": 35}
FLAKY_WINDOW = 14

_WORST_FIRST = (*FAILING, *(status for status in get_args(Status) if status not in ("passed", *FAILING)))


def worst(runs: Iterable[Run]) -> Run:
    """The run that speaks for several: the latest of those with the worst status."""

    def badness(run: Run) -> tuple[int, bool, float]:
        rank = _WORST_FIRST.index(run.status) if run.status in _WORST_FIRST else len(_WORST_FIRST)
        return -rank, run.flaky, run.time

    return max(runs, key=badness)


@dataclass(frozen=True)
class Health:
    """One test in one mode on one branch. Hardware plays no part: a failed launch has none."""

    latest: Run  # of a repeated test's latest runs, the worst
    failure: Run | None  # stands until a pass; a fault of the infrastructure clears nothing
    flaky: bool
    stale: bool

    @property
    def inconclusive(self) -> bool:
        """Skipped, cancelled or let down by the infrastructure."""
        return not self.failure and self.latest.status not in ("passed", None)

    @property
    def problems(self) -> list[str]:
        found = {
            "failing": self.failure,
            "inconclusive": self.inconclusive,
            "stale": self.stale,
            "flaky": self.flaky,
        }
        return [problem for problem, present in found.items() if present]


def runs_by_mode_and_branch(history: History) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in history.runs:
        groups[run.smoke, run.branch].append(run)
    return list(groups.values())


def health_of(runs: list[Run], now: float) -> Health:
    runs = [run for run in runs if run.status] or runs[-1:]
    judged = [run for run in runs if run.status in ("passed", *FAILING)]
    latest = _latest(runs)
    failure = _latest(judged) if judged else None
    allowed_days = STALE_AFTER_DAYS.get(latest.frequency or "")
    return Health(
        latest,
        failure if failure and failure.status in FAILING else None,
        _is_flaky(judged[-FLAKY_WINDOW:]),
        # Smoke runs mostly follow pushes, not the test's schedule.
        stale=allowed_days is not None and not latest.smoke and now - latest.time > allowed_days * DAY,
    )


def _latest(runs: list[Run]) -> Run:
    return worst(run for run in runs if run.run_id == runs[-1].run_id)


def _is_flaky(runs: list[Run]) -> bool:
    """It passed only on a retry, failed on code that it also passed on, or kept flipping."""
    flips = [(a, b) for a, b in pairwise(runs) if (a.status == "passed") != (b.status == "passed")]
    return any(run.flaky for run in runs) or len(flips) >= 3 or any(_same_code(*flip) for flip in flips)


def _same_code(a: Run, b: Run) -> bool:
    return bool(a.commit) and not (a.dirty or b.dirty) and (a.commit, a.versions) == (b.commit, b.versions)

"""`rollmark bisect --env`: the commit that made an env cost more. Each step is a whole comparison."""

from collections.abc import Callable
from datetime import UTC, datetime

from rollmark.comparison.bisect import line_of_commits
from rollmark.comparison.pace import Pace
from rollmark.comparison.rows import Compared, Row
from rollmark.comparison.search import THRESHOLD
from rollmark.cost.compare import CostComparer
from rollmark.cost.judging import CPU_TIME
from rollmark.history.record import Bisection, new_id
from rollmark.system.git import subject_of


def bisect_cost(
    comparer: CostComparer, metric: str | None, good: str, bad: str, tell: Callable[[str], None]
) -> Bisection:
    """With no metric, it follows the worst."""
    checkout = comparer.sides.checkout
    commits = line_of_commits(checkout, good, bad)
    found = Bisection(
        id=new_id(),
        at=datetime.now(UTC),
        test=comparer.name,
        metric=metric,
        smoke=False,
        good=good,
        bad=bad,
        end="unverified",
    )
    runs = 0
    skipped: list[str] = []

    def compare(base: str, head: str, *, explains: bool = False) -> Compared:
        nonlocal runs
        compared = comparer.compare(base, head, explains=explains)
        runs += 2 * compared.pairs
        return compared

    def ended(**known: object) -> Bisection:
        return found.model_copy(update={"runs": runs, "skipped": skipped, **known})

    pace = Pace()
    tell("reproducing it between the two ends")
    rows = compare(good, bad).rows
    drop = _row_of(rows, metric) if metric else rows[0]
    if drop is None and _was_measured(rows):
        return ended(end="not_reproduced")
    if drop is None or drop.unjudged:
        return ended(end="cannot_run", detail=(drop or rows[0]).note)
    found = found.model_copy(update={"metric": drop.metric or metric, "drop": drop.estimate.change})
    if drop.verdict != "worse":
        return ended(end="too_noisy" if drop.verdict == "undecided" else "not_reproduced")

    low, high = 0, len(commits) - 1
    while left := [place for place in range(low + 1, high) if commits[place] not in skipped]:
        middle = left[len(left) // 2]
        tell(pace.trying(commits[middle], high - low))
        has_it = _has_drop(compare(good, commits[middle]).rows, drop)
        if has_it is None:
            skipped.append(commits[middle])
        elif has_it:
            high = middle
        else:
            low = middle
    if high - low > 1:
        return ended(end="skipped", suspects=commits[low + 1 : high + 1])

    culprit = commits[high]
    tell(f"verifying {culprit[:8]} against its parent")
    verification = compare(commits[low], culprit, explains=True)
    step = _row_of(verification.rows, drop.metric)
    if step is None or step.verdict != "worse":
        return ended(suspects=commits[1:])
    for note in verification.notes:
        tell(note)
    return ended(
        end="found",
        culprit=culprit,
        suspects=[culprit],
        subject=subject_of(checkout, culprit),
        detail=step.note,
        change=step.estimate.change,
        low=step.estimate.low,
        high=step.estimate.high,
    )


def _row_of(rows: list[Row], metric: str | None) -> Row | None:
    return next((row for row in rows if row.metric == metric), None)


def _was_measured(rows: list[Row]) -> bool:
    """Then a row that is absent, as `start_time` may be, is not worse."""
    return _row_of(rows, CPU_TIME) is not None


def _has_drop(rows: list[Row], drop: Row) -> bool | None:
    """None if the commit cannot be measured."""
    row = _row_of(rows, drop.metric)
    if row is None:
        return False if _was_measured(rows) else None
    if row.unjudged:
        return None
    if row.estimate.change is None or drop.estimate.change is None:
        return row.verdict == "worse"
    return row.estimate.change >= THRESHOLD * drop.estimate.change

"""What one test's runs on one branch prove."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal, get_args

from rollmark.history.record import FAILING, ListedTest, Quarantine, Status
from rollmark.history.run import Run, short_time

DAY = 86400
FRESH_DAYS = {"nightly": 2, "multi": 2, "nightly-3x": 4, "weekly": 9, "any": 9}
LONGEST_FRESH_DAYS = 35  # for `monthly`, `manual` and no frequency
CLOCK_SLACK = 3600  # a run that is dated further ahead than this has a wrong date
FLAKY_WINDOW = 14

TestState = Literal[
    "passing", "failing", "damaged", "unfinished", "missing", "inconclusive", "partial", "stale"
]
Excuse = Literal["disabled", "unstable", "quarantined"]

_WORST_FIRST = (*FAILING, *(status for status in get_args(Status) if status not in ("passed", *FAILING)))
_SHORTFALLS = {
    "smoke": "in its smoke form",
    "dirty": "with uncommitted changes",
    "scaled": "on a scaled-down cluster",
}


@dataclass(frozen=True)
class Health:
    """One test of a suite, on one branch. Hardware plays no part: a failed launch has none."""

    test: str
    suite: str | None  # its file; None where the suite is known only from records
    frequency: str | None
    stable: bool
    state: TestState
    text: str  # the state in words that follow the test's name
    run: Run | None  # the run that the text is about
    flaky: bool
    smoke_only: bool  # its full form is disabled, so its smoke form is judged
    fresh_until: float | None  # set if it is passing
    quarantine: Quarantine | None  # set while one is in force

    @property
    def excuse(self) -> Excuse | None:
        """Why it does not count for the verdict."""
        if self.frequency == "disabled":
            return "disabled"
        return "quarantined" if self.quarantine else None if self.stable else "unstable"

    @property
    def problems(self) -> list[str]:
        return [*[self.state] * (self.state != "passing"), *["flaky"] * self.flaky]


def health_of(
    test: ListedTest,
    runs: Sequence[Run],
    now: float,
    *,
    suite: str | None = None,
    damaged: Sequence[str] = (),
    begun: float | None = None,
    quarantine: Quarantine | None = None,
) -> Health:
    """Judges a test.

    Args:
        test: What the suite says of it.
        runs: Its records on the branch, in commit order, without those that were excluded.
        now: The time to judge at.
        suite: The file that lists it.
        damaged: The keys of its records that cannot be read.
        begun: When the latest run began that has stored no record of it.
        quarantine: The one in force.
    """
    smoke_only = test.frequency == "disabled" and test.smoke_frequency not in (None, "disabled")
    frequency = test.smoke_frequency if smoke_only else test.frequency
    fresh_for = FRESH_DAYS.get(frequency or "", LONGEST_FRESH_DAYS) * DAY
    # A wrong date must not make a pass fresh, nor hide a failure.
    future = now + CLOCK_SLACK
    runs = [run for run in runs if run.time <= future or run.status in FAILING]
    groups = _by_run(runs)
    allowed = {"smoke"} if smoke_only else set()
    latest = next((group for group in reversed(groups) if _shortfalls(group[0]) <= allowed), [])
    began = min((run.time for run in latest), default=0)
    newest_id = max((run.id for run in latest), default="")

    def decide() -> tuple[TestState, str, Run | None]:
        if failure := _open_failure(groups):
            verb = "timed out" if failure.status == "timeout" else "failed"
            return "failing", _with_reason(f"{verb} {_circumstances(failure)}", failure), failure
        if hidden := [key for key in damaged if key.rpartition("/")[2] > newest_id]:
            return "damaged", f"has a record that cannot be read, and may be a failure: {max(hidden)}", None
        if begun and begun > began:
            text = (
                f"has no record from the run of {short_time(begun)} UTC, which is still going or was killed"
            )
            return "unfinished", text, None
        if not groups:
            return "missing", "has no run to judge", None
        if not latest:
            last = worst(groups[-1])
            return "partial", f"has no run that counts; it last ran {_circumstances(last)}", last
        run = worst(latest)
        if run.status != "passed":
            return "inconclusive", _with_reason(f"ended as {run.status} {_circumstances(run)}", run), run
        if gap := _gap(latest, count_skips=not smoke_only):
            return "partial", f"passed {_circumstances(run)}, but {gap}", run
        if now > began + fresh_for:
            return "stale", f"last passed {_circumstances(run)}; a pass lasts {fresh_for // DAY} days", run
        return "passing", f"passed {_circumstances(run)}", run

    state, text, run = decide()
    fresh_until = began + fresh_for if state == "passing" else None
    flaky = any(_is_flaky(runs, smoke) for smoke in (False, True))
    return Health(
        test.name, suite, frequency, test.stable, state, text, run, flaky, smoke_only, fresh_until, quarantine
    )


def worst(runs: Iterable[Run]) -> Run:
    """The run that speaks for several: the latest of those with the worst status."""

    def badness(run: Run) -> tuple[int, bool, float]:
        rank = _WORST_FIRST.index(run.status) if run.status in _WORST_FIRST else len(_WORST_FIRST)
        return -rank, run.flaky, run.time

    return max(runs, key=badness)


def _by_run(runs: Sequence[Run]) -> list[list[Run]]:
    """The repeats of each `rollmark run` together, in the order of the last of each."""
    groups: dict[tuple[str | None, bool], list[Run]] = {}
    for run in reversed(runs):
        groups.setdefault((run.run_id, run.smoke), []).append(run)
    return list(reversed(groups.values()))


def _shortfalls(run: Run) -> set[str]:
    """The ways in which it was not the test as committed. A smoke run is expected to be small."""
    found = {"smoke": run.smoke, "dirty": run.dirty, "scaled": run.scaled_down and not run.smoke}
    return {name for name, holds in found.items() if holds}


def _open_failure(groups: list[list[Run]]) -> Run | None:
    """The latest failure that no later pass answers. A pass answers only for what it ran."""
    passes: list[set[str]] = []
    for group in reversed(groups):
        run = group[0] if len(group) == 1 else worst(group)
        shortfalls = _shortfalls(run)
        if run.status in FAILING and not any(later <= shortfalls for later in passes):
            return run
        if run.status == "passed" and not _gap(group, count_skips=not (run.smoke or run.scaled_down)):
            if not shortfalls:
                return None
            passes += [shortfalls] * (shortfalls not in passes)
    return None


def _gap(passes: list[Run], *, count_skips: bool) -> str | None:
    """What the repeats of one run left out."""
    planned = max(max(run.repeat, run.repeats) for run in passes)
    if len(passes) < planned:
        return f"only {len(passes)} of its {planned} repeats are on record"
    for run in passes:
        if count_skips and run.skipped_parts:
            return "it skipped " + "; ".join(f"{part} ({why})" for part, why in run.skipped_parts.items())
        for metric, value in run.metrics.items():
            if value is None and run.rules.get(metric, {}).get("direction"):
                return f"its watched metric {metric} was not a number"
    return None


def _circumstances(run: Run) -> str:
    shortfalls = [words for name, words in _SHORTFALLS.items() if name in _shortfalls(run)]
    return " ".join([f"on {short_time(run.time)} UTC", *shortfalls])


def _with_reason(text: str, run: Run) -> str:
    return f"{text}: {run.reason}" if run.reason else text


def _is_flaky(runs: list[Run], smoke: bool) -> bool:
    """It passed only on a retry, failed on code that it also passed on, or kept flipping."""
    judged = (run for run in reversed(runs) if run.smoke == smoke and run.status in ("passed", *FAILING))
    runs = list(islice(judged, FLAKY_WINDOW))
    flips = [(a, b) for a, b in pairwise(runs) if (a.status == "passed") != (b.status == "passed")]
    return any(run.flaky for run in runs) or len(flips) >= 3 or any(_same_code(*flip) for flip in flips)


def _same_code(a: Run, b: Run) -> bool:
    return bool(a.commit) and not (a.dirty or b.dirty) and (a.commit, a.versions) == (b.commit, b.versions)

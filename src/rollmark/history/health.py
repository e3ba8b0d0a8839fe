"""What one test's runs prove of one commit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal, NamedTuple, get_args

from rollmark.history.ancestry import Lineage
from rollmark.history.record import FAILING, Bisection, Quarantine, Status
from rollmark.history.run import CLOCK_SLACK, DAY, Run, short_commit, short_time
from rollmark.history.series import History
from rollmark.history.suites import SuiteMember
from rollmark.phrasing import count

FRESH_DAYS = {"nightly": 2, "multi": 2, "nightly-3x": 4, "weekly": 9, "any": 9}
LONGEST_FRESH_DAYS = 35  # for `monthly`, `manual` and no frequency
RARER_THAN_NIGHTLY = ("nightly-3x", "weekly", "monthly", "manual")
FLAKY_WINDOW = 14

TestState = Literal[
    "passing", "failing", "damaged", "unfinished", "missing", "inconclusive", "partial", "stale"
]
Excuse = Literal["disabled", "unstable", "quarantined"]
Repeats = list[Run]  # one test's records from one `rollmark run`

_WORST_FIRST = (*FAILING, *(status for status in get_args(Status) if status not in ("passed", *FAILING)))


@dataclass(frozen=True)
class Health:
    """One test of a suite, at one commit. Hardware plays no part: a failed launch has none."""

    test: str
    suite: str | None  # its file; None where the suite is known only from records
    frequency: str | None
    stable: bool
    state: TestState
    text: str  # the state in words that follow the test's name
    run: Run | None  # the run that the text is about
    commits_back: int | None  # how far behind the judged commit that run was, if git knows
    flaky: bool
    smoke_only: bool  # its full form is disabled, so its smoke form is judged
    fresh_until: float | None  # set if it is passing
    quarantine: Quarantine | None  # set while one is in force
    failures: list[Run]  # those that no pass has answered
    bisection: Bisection | None  # that found the commit behind them

    @property
    def excuse(self) -> Excuse | None:
        """Why it does not count for the verdict."""
        if self.frequency == "disabled":
            return "disabled"
        if self.quarantine:
            return "quarantined"
        return None if self.stable else "unstable"

    @property
    def is_carried(self) -> bool:
        """Whether an ancestor's pass stands for this commit."""
        return self.state == "passing" and bool(self.commits_back)


class Standing(NamedTuple):
    state: TestState
    text: str
    run: Run | None = None
    fresh_until: float | None = None


class Examination:
    """Judges one test at one commit."""

    def __init__(self, test: SuiteMember, lineage: Lineage, now: float, history: History) -> None:
        self.test, self.lineage, self.now, self.history = test, lineage, now, history
        listed = test.listed
        self.smoke_only = listed.frequency == "disabled" and listed.smoke_frequency not in (None, "disabled")
        self.frequency = listed.smoke_frequency if self.smoke_only else listed.frequency
        # A wrong date or another file's run proves nothing, but neither may hide a failure.
        self.runs = [
            run
            for run in test.runs
            if run.status and not run.dirty and run.id not in history.excluded
            if run.status in FAILING or (run.time <= now + CLOCK_SLACK and run.id not in test.adopted)
        ]
        self.groups = as_repeats(self.runs)
        self.on_commit = [group for group in self.groups if group[0].commit == lineage.commit]
        self.failures = self._open_failures()
        self.bisection = self._bisection()

    def health(self, *, exact: bool, damaged: Sequence[str], quarantine: Quarantine | None) -> Health:
        """With `exact`, no pass is carried over. `damaged` has the keys of its unreadable records."""
        state, text, run, fresh_until = self._standing(exact, damaged)
        return Health(
            test=self.test.listed.name,
            suite=self.test.file,
            frequency=self.frequency,
            stable=self.test.listed.stable,
            state=state,
            text=text,
            run=run,
            commits_back=self._commits_back(run) if run else None,
            flaky=_is_flaky(self.runs, smoke=False) or _is_flaky(self.runs, smoke=True),
            smoke_only=self.smoke_only,
            fresh_until=fresh_until,
            quarantine=quarantine,
            failures=[run for group in self.failures for run in group if run.status in FAILING],
            bisection=self.bisection,
        )

    def _standing(self, exact: bool, damaged: Sequence[str]) -> Standing:
        if self.failures:
            failure = worst(self.failures[0])
            text = f"{'timed out' if failure.status == 'timeout' else 'failed'} {self._describe(failure)}"
            if (found := self.bisection) and found.culprit:
                text += f" (culprit {short_commit(found.culprit)}: {found.subject})"
            return Standing("failing", _with_reason(text, failure), failure)
        may_carry = self.frequency in RARER_THAN_NIGHTLY and not (exact or self.smoke_only)
        own = next(filter(self._is_full, reversed(self.on_commit)), [])
        proof = own or (self._nearest_full_run() if may_carry else [])
        newest_id = max((run.id for run in proof), default="")
        if hidden := [key for key in damaged if key.rpartition("/")[2] > newest_id]:
            return Standing(
                "damaged", f"has a record that cannot be read, and may be a failure: {max(hidden)}"
            )
        if begun := self._unrecorded_since(proof):
            text = (
                f"has no record from the run of {short_time(begun)} UTC, which is still going or was killed"
            )
            return Standing("unfinished", text)
        if not proof:
            return self._without_proof()
        standing = self._judge(proof)
        return self._with_smoke_form(standing) if standing.state == "passing" and not own else standing

    def _is_full(self, group: Repeats) -> bool:
        return self.smoke_only if group[0].smoke else not group[0].scaled_down

    def _nearest_full_run(self) -> Repeats:
        """After a merge each side has one, and the later counts."""
        nearest: list[Repeats] = []
        for group in filter(self._is_full, reversed(self.groups)):
            run = group[0]
            is_ancestor = self.lineage.place(run.commit, run.branch) is not None
            if is_ancestor and not any(self.lineage.contains(one[0].commit, run.commit) for one in nearest):
                nearest.append(group)
        return max(nearest, key=_began, default=[])

    def _open_failures(self) -> list[Repeats]:
        """Latest first. A pass answers a failure if it is as complete, and later or on a descendant."""
        found: list[Repeats] = []
        later: list[Repeats] = []
        for group in reversed(self.groups):
            if any(run.status in FAILING for run in group):
                failure = worst(group)
                if not any(self._answers(one, failure) for one in reversed(later)):
                    found.append(group)
            else:
                later.append(group)
        return found

    def _bisection(self) -> Bisection | None:
        """The latest that named the commit behind the open failures."""
        if not self.failures:
            return None
        failed = {group[0].commit for group in self.failures}
        first = self.failures[-1][0]
        passes = [run for run in self.runs if run.status == "passed" and run.smoke == first.smoke]
        first_failure_at = self.lineage.place(first.commit, first.branch)
        last_pass_at = self.lineage.place(passes[-1].commit, passes[-1].branch) if passes else None
        for found in reversed(self.history.bisections):
            culprit_at = self.lineage.place(found.culprit, None) if found.culprit else None
            if found.metric or culprit_at is None or first_failure_at is None:
                continue
            # The user may have given ends that the suite never ran.
            is_between = (last_pass_at or 0) < culprit_at <= first_failure_at
            if found.bad in failed or is_between:
                return found
        return None

    def _answers(self, group: Repeats, failure: Run) -> bool:
        run = worst(group)
        return (
            run.status == "passed"
            and set(_shortfalls(run)) <= set(_shortfalls(failure))
            and self.lineage.contains(run.commit, failure.commit)
            and not _gap(group, count_skips=not _shortfalls(run))
        )

    def _unrecorded_since(self, proof: Repeats) -> float | None:
        """When the latest run began that should have replaced the proof, and has stored no record."""
        times = []
        for listing in self.test.unrecorded:
            commit, at = listing.source.commit, listing.at.timestamp()
            if not proof:
                replaces = commit == self.lineage.commit
            elif commit == proof[0].commit:
                replaces = at > _began(proof)
            else:
                replaces = not self.lineage.contains(proof[0].commit, commit) and at > _began(proof)
            if replaces:
                times.append(at)
        return max(times, default=None)

    def _without_proof(self) -> Standing:
        commit = self.lineage.commit
        uncommitted = [run for run in self.test.runs if run.dirty and run.commit == commit]
        if self.on_commit or uncommitted:
            last = worst(self.on_commit[-1]) if self.on_commit else uncommitted[-1]
            return Standing("partial", f"has no run that counts; it last ran {self._describe(last)}", last)
        if self.groups:
            last = worst(self.groups[-1])
            return Standing(
                "missing", f"has not run on this commit; it last ran {self._describe(last)}", last
            )
        return Standing("missing", "has no run to judge")

    def _judge(self, group: Repeats) -> Standing:
        run = worst(group)
        when = self._describe(run)
        if run.status != "passed":
            return Standing("inconclusive", _with_reason(f"ended as {run.status} {when}", run), run)
        if gap := _gap(group, count_skips=not self.smoke_only):
            return Standing("partial", f"passed {when}, but {gap}", run)
        days = FRESH_DAYS.get(self.frequency or "", LONGEST_FRESH_DAYS)
        if self.now > (fresh_until := _began(group) + days * DAY):
            return Standing("stale", f"last passed {when}; a pass lasts {days} days", run)
        return Standing("passing", f"passed {when}", run, fresh_until)

    def _with_smoke_form(self, carried: Standing) -> Standing:
        """An ancestor's pass holds only if the smoke form, where there is one, passed on this commit."""
        if smoke := next((group for group in reversed(self.on_commit) if group[0].smoke), None):
            standing = self._judge(smoke)
            if standing.state != "passing":
                return standing
            return carried._replace(fresh_until=min(carried.fresh_until or 0, standing.fresh_until or 0))
        if self._has_smoke_form():
            text = f"{carried.text}, but its smoke form has not run on this commit"
            return Standing("partial", text, carried.run)
        return carried

    def _has_smoke_form(self) -> bool:
        listed = self.test.listed
        if listed.has_smoke_form is not None:
            return listed.has_smoke_form
        # Releases before 0.2 did not store it.
        has_own_frequency = listed.smoke_frequency not in (None, "disabled", listed.frequency)
        return has_own_frequency or any(run.smoke for run in self.runs)

    def _commits_back(self, run: Run) -> int | None:
        if self.lineage.place(run.commit, run.branch) is None:
            return None
        return self.lineage.commits_since(run.commit) if run.commit else 0

    def _describe(self, run: Run) -> str:
        words = [f"on {short_time(run.time)} UTC", *_shortfalls(run)]
        if run.commit and run.commit != self.lineage.commit:
            back = self._commits_back(run)
            distance = f", {count(back, 'commit')} back" if back else ""
            words.append(f"(at {short_commit(run.commit)}{distance})")
        return " ".join(words)


def worst(runs: Iterable[Run]) -> Run:
    """The run that speaks for several: the latest of those with the worst status."""

    def badness(run: Run) -> tuple[int, bool, float]:
        rank = _WORST_FIRST.index(run.status) if run.status in _WORST_FIRST else len(_WORST_FIRST)
        return -rank, run.flaky, run.time

    return max(runs, key=badness)


def as_repeats(runs: Sequence[Run]) -> list[Repeats]:
    """In the order of the last of each."""
    groups: dict[tuple[str | None, bool, str | None], Repeats] = {}
    for run in reversed(runs):
        groups.setdefault((run.run_id, run.smoke, run.commit), []).append(run)
    return list(reversed(groups.values()))


def _began(group: Repeats) -> float:
    return min(run.time for run in group)


def _shortfalls(run: Run) -> list[str]:
    """The ways in which it was not the test as committed. A smoke run is expected to be small."""
    found = []
    if run.smoke:
        found.append("in its smoke form")
    elif run.scaled_down:
        found.append("on a scaled-down cluster")
    if run.dirty:
        found.append("with uncommitted changes")
    return found


def _gap(passes: Repeats, *, count_skips: bool) -> str | None:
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


def why_no_proof(passes: Repeats) -> str | None:
    """What keeps the passes of a committed run from proving anything, whichever commit is judged."""
    run = passes[0]
    if run.scaled_down and not run.smoke:
        return "it ran on a scaled-down cluster"
    return _gap(passes, count_skips=True)


def _with_reason(text: str, run: Run) -> str:
    return f"{text}: {run.reason}" if run.reason else text


def _is_flaky(runs: list[Run], smoke: bool) -> bool:
    """It passed only on a retry, failed on code that it also passed on, or kept flipping."""
    judged = (run for run in reversed(runs) if run.smoke == smoke and run.status in ("passed", *FAILING))
    runs = list(islice(judged, FLAKY_WINDOW))
    flips = [(a, b) for a, b in pairwise(runs) if (a.status == "passed") != (b.status == "passed")]
    return any(run.flaky for run in runs) or len(flips) >= 3 or any(_same_code(*flip) for flip in flips)


def _same_code(a: Run, b: Run) -> bool:
    return bool(a.commit) and (a.commit, a.versions) == (b.commit, b.versions)

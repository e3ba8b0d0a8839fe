"""Can we ship? `judge` is the one function that says; every report only shows its answer."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from rollmark.history.continuity import RETIRED_AFTER_DAYS, Restart, is_shared
from rollmark.history.detection.alarms import Assessment, Change, worst_first
from rollmark.history.evidence import Evidence, TestEvidence
from rollmark.history.health import CLOCK_SLACK, DAY, Health, TestState, health_of
from rollmark.history.record import FAILING, ListedTest, SuiteListing
from rollmark.history.run import Run, short_time
from rollmark.history.series import Series
from rollmark.history.store.store import safe_name
from rollmark.history.suites import BranchSuites, runs_begun, suites_of
from rollmark.phrasing import count

Verdict = Literal["ready", "unproven", "blocked"]
ReasonKind = TestState | Literal["regressed", "restarted", "empty"]
BLOCKING: tuple[ReasonKind, ...] = ("failing", "regressed")


@dataclass(frozen=True)
class Note:
    """Something to know that does not change the verdict."""

    test: str | None  # None if it is about the store or the suite
    text: str  # words that follow the test's name


@dataclass(frozen=True)
class Reason(Note):
    """Something that stands between a branch and "ready"."""

    kind: ReasonKind
    alarm: Change | None = None


@dataclass
class Gate:
    """The answer for one branch."""

    branch: str | None
    branches: list[str | None]  # the store's main branch, then the others that are in use
    now: float
    reasons: list[Reason] = field(default_factory=list)  # those that block come first
    notes: list[Note] = field(default_factory=list)
    tests: list[Health] = field(default_factory=list)  # the whole suite, whether or not a test counts
    alarms: list[Change] = field(default_factory=list)  # open and not retired, worst first; excused ones too
    warnings: list[Assessment] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)
    watched: list[Assessment] = field(default_factory=list)  # the series with a direction that are in use
    series_notes: list[Note] = field(default_factory=list)  # what `reasons` and `notes` say of series
    expires: float | None = None  # when "ready" ends if nothing more is stored; None unless it is ready

    @property
    def verdict(self) -> Verdict:
        if any(reason.kind in BLOCKING for reason in self.reasons):
            return "blocked"
        return "unproven" if self.reasons else "ready"


def judge(evidence: Evidence, branch: str | None) -> Gate:
    """Says whether a branch can ship.

    It is ready when each stable test of its suite has a fresh, whole, full pass and no open alarm.

    Args:
        evidence: The store's contents, from `read_evidence`.
        branch: Usually `evidence.main_branch`. None stands for the runs that were on no branch.

    Example:
        >>> evidence = read_evidence(open_store(".rollmark"))
        >>> judge(evidence, evidence.main_branch).verdict
        'unproven'
    """
    gate = Gate(branch, evidence.branches, evidence.now)
    suites = suites_of(evidence, branch)
    quarantines, damaged = evidence.quarantines, defaultdict(list)
    for key in evidence.store.damaged:
        if key.startswith("records/"):
            damaged[key.split("/")[1]].append(key)

    for test, suite, runs, begun in _suite_tests(evidence, suites, branch):
        gate.tests.append(
            health_of(
                test,
                runs,
                evidence.now,
                suite=suite,
                damaged=damaged.get(safe_name(test.name), ()),
                begun=begun,
                quarantine=quarantines.get(test.name),
            )
        )
    _weigh_tests(gate)
    _weigh_series(gate, evidence)
    _weigh_store(gate, evidence, suites)
    if not gate.reasons and all(test.excuse or test.smoke_only for test in gate.tests):
        text = "no stable test counts" if gate.tests else "no test has run"
        gate.reasons.append(Reason(None, f"{text}, so nothing is proven", "empty"))
    gate.reasons.sort(key=lambda reason: reason.kind not in BLOCKING)
    gate.expires = None if gate.reasons else _expiry(gate, evidence)
    return gate


def _expiry(gate: Gate, evidence: Evidence) -> float:
    """When the first pass goes stale, or the first quarantine that is needed runs out."""
    excused = {test: held.until.timestamp() for test, held in evidence.quarantines.items() if held.until}
    ends = [
        max(test.fresh_until or 0, excused.get(test.test, 0))
        for test in gate.tests
        if test.stable and test.excuse != "disabled"
    ]
    troubled = {alarm.series.test for alarm in gate.alarms}
    troubled |= {restart.series.test for restart in gate.restarts if restart.worse}
    troubled -= {test.test for test in gate.tests if not test.stable or test.excuse == "disabled"}
    return min(ends + [excused[test] for test in troubled if test in excused])


def _suite_tests(
    evidence: Evidence, suites: BranchSuites, branch: str | None
) -> Iterator[tuple[ListedTest, str | None, list[Run], float | None]]:
    """Each test that the branch must pass, with its file, its runs, and when a run last owed a record."""
    listed, listed_at = set(), None
    for file in suites.files:
        if not (listing := file.listing):
            continue
        if _is_the_projects_suite(listing, evidence):
            listed_at = max(listed_at or 0, listing.at.timestamp())
        begun, foreign = runs_begun(file, branch), suites.foreign_listings(evidence.listing_keys, file)
        for test in listing.tests:
            listed.add(test.name)
            found = evidence.tests.get(test.name)
            runs = [run for run in found.runs.get(branch, []) if run.listing not in foreign] if found else []
            lost = [at for key, at in begun.get(test.name, []) if not (found and key in found.listings)]
            yield test, listing.file, runs, max(lost, default=None)

    # An earlier release stores no listing. Its suite is the tests that it has run of late.
    main = evidence.main_branch
    for name, found in evidence.tests.items():
        for source in [] if name in listed else [branch, main]:
            since = evidence.last_run.get(source, 0) - RETIRED_AFTER_DAYS * DAY
            # Excluding a test's only run leaves it unproven, and does not take it out of the suite.
            runs = found.runs.get(source) or [run for run in found.excluded if run.branch == source]
            if any(run.time >= max(since, listed_at or 0) and not (run.listing and listed) for run in runs):
                last = next((run for run in reversed(runs) if not run.smoke), runs[-1])
                test = ListedTest(name=name, stable=runs[-1].stable, frequency=last.frequency)
                yield test, None, found.runs.get(branch, []), None
                break


def _is_the_projects_suite(listing: SuiteListing, evidence: Evidence) -> bool:
    """Whether it may say that a test from before there were listings has left. A scratch file may not."""
    if listing.source.commit and not listing.committed:
        return False
    known = (evidence.tests[test.name] for test in listing.tests if test.name in evidence.tests)
    return listing.file.endswith("release_tests.yaml") or any(None in test.listings for test in known)


def _weigh_tests(gate: Gate) -> None:
    names = Counter(test.test for test in gate.tests)
    for test in gate.tests:
        text = f"(in {test.suite}) {test.text}" if names[test.test] > 1 else test.text
        if (held := test.quarantine) and held.until:
            until = short_time(held.until.timestamp())
            excuse = f"is quarantined until {until} UTC by {held.by} ({held.reason})"
            gate.notes.append(Note(test.test, f"{excuse}, and {text}"))
        elif test.excuse:
            if test.state != "passing":
                gate.notes.append(Note(test.test, f"is {test.excuse}, and {text}"))
        elif test.state != "passing":
            gate.reasons.append(Reason(test.test, text, test.state))
        elif test.smoke_only:
            gate.notes.append(Note(test.test, "is judged by its smoke form, since its full form is disabled"))


def _weigh_series(gate: Gate, evidence: Evidence) -> None:
    in_suite = {test.test for test in gate.tests}
    counted = {test.test for test in gate.tests if not test.excuse}
    recent = (
        max(evidence.last_run.get(branch, 0) for branch in (gate.branch, None)) - RETIRED_AFTER_DAYS * DAY
    )
    notes: list[Note] = []
    for name, found in evidence.tests.items():
        # What is only ever imported is in no suite, and is watched for as long as imports come.
        is_imported = not found.runs and (found.last_import or 0) >= recent
        if name in in_suite or is_imported:
            notes += _watch(gate, name, found, recent)
        else:
            notes += _departure(name, found, gate.branch, recent)
        if is_imported and name not in in_suite and name not in evidence.quarantines:
            counted.add(name)

    gate.alarms = worst_first(alarm for one in gate.watched for alarm in one.open_alarms)
    gate.warnings = [one for one in gate.watched if one.state == "warning"]
    for alarm in gate.alarms:
        name, text = alarm.series.test, f"has an open alarm{_size(alarm)} on {_where(alarm.series)}"
        if proof := alarm.confirmed:
            text += ", confirmed" + ("" if proof.low is None else f" ({proof.low:+.1%} to {proof.high:+.1%})")
        if name in counted:
            gate.reasons.append(Reason(name, text, "regressed", alarm))
        else:
            notes.append(Note(name, f"{text}, which does not count for the verdict"))
    for one in gate.watched:
        if one.series.test in counted and _recovered_uncommitted(one):
            text = f"recovered on {_where(one.series)} only with uncommitted changes"
            gate.reasons.append(Reason(one.series.test, text, "partial"))
    for restart in gate.restarts:
        name, old = restart.series.test, restart.previous.key
        place = old.branch if old.branch != restart.series.key.branch else old.hardware or "unnamed hardware"
        text = (
            f"restarted its series of {_where(restart.series)} at {restart.after:.4g}, "
            f"{'worse than' if restart.worse else 'after'} {restart.before:.4g} "
            f"on {place}"
        )
        if restart.worse and name in counted:
            gate.reasons.append(Reason(name, text, "restarted"))
        else:
            notes.append(Note(name, text))
    gate.notes += notes
    gate.series_notes = [*(reason for reason in gate.reasons if reason.kind == "restarted"), *notes]


def _recovered_uncommitted(assessment: Assessment) -> bool:
    """A trial of a fix closes an alarm in the series, but the branch does not have the fix yet."""
    if assessment.open_alarms or not assessment.alarms:
        return False
    shift, runs = assessment.alarms[-1].shift, assessment.series.runs
    trials = all(run.dirty for run in runs[shift.closed :])
    return shift.outcome == "recovered" and trials and not runs[shift.first].dirty


def _watch(gate: Gate, name: str, found: TestEvidence, recent: float) -> Iterator[Note]:
    """Adds a test's series to the gate, and tells of those that have ended."""

    def belongs(series: Series) -> bool:
        return series.key.branch == gate.branch or is_shared(series)

    for one in found.watched:
        series = one.series
        if belongs(series) and series not in found.continuity.retired:
            gate.watched.append(one)
            if series.former_unit and one.state == "insufficient":
                units = f"{series.former_unit} cannot be converted to {series.rule.unit}"
                yield Note(name, f"restarted its series of {_where(series)}, since {units}")
        elif (
            belongs(series)
            and (alarm := one.open_alarm)
            and series.runs[-1].time >= recent - RETIRED_AFTER_DAYS * DAY
        ):
            yield Note(
                name, f"no longer measures {_where(series)}, where an alarm{_size(alarm)} never closed"
            )
    gate.restarts += [restart for restart in found.continuity.restarts if belongs(restart.series)]
    for series in filter(belongs, found.continuity.dropped):
        yield Note(name, f"has not reported {series.metric} since {short_time(series.runs[-1].time)} UTC")


def _departure(name: str, found: TestEvidence, branch: str | None, recent: float) -> list[Note]:
    """A test that left the suite counts no more, but one that left in trouble does not go without a word."""
    runs = found.runs.get(branch)
    if not runs or runs[-1].time < recent - RETIRED_AFTER_DAYS * DAY:
        return []
    if runs[-1].status in FAILING:
        return [Note(name, "is not in the suite, and was failing when it last ran")]
    if any(one.open_alarm and one.series.key.branch == branch for one in found.watched):
        return [Note(name, "is not in the suite, and had an open alarm when it last ran")]
    return []


def _weigh_store(gate: Gate, evidence: Evidence, suites: BranchSuites) -> None:
    """What cannot be read may be what would have blocked."""
    for file in suites.files:
        if file.key not in file.listings:
            text = f"the suite's latest listing is missing or damaged: {file.key}; any run stores a new one"
            gate.reasons.append(Reason(None, text, "damaged"))
    readable = set(map(safe_name, evidence.tests))
    for key in sorted(evidence.store.damaged):
        folder, name = key.split("/")[:2]
        # With no listing, nothing else knows of a test whose every record is damaged.
        unknown = folder == "records" and name not in readable and not suites.files
        if unknown or folder in ("confirmations", "decisions", "quarantines", "imports", "running"):
            gate.reasons.append(Reason(None, f"{key} cannot be read; restore or delete it", "damaged"))
    if owed := sum(
        one.purpose == "suite" and one.source.branch == gate.branch for one in evidence.store.owed_records
    ):
        text = f"the store could not take {count(owed, 'record')}, which only this machine can see"
        gate.reasons.append(Reason(None, text, "unfinished"))
    if gate.tests and not suites.files:
        gate.notes.append(Note(None, "no run has stored its suite, so a test that never ran is not missed"))
    for listing in suites.scratch:
        if listing.at.timestamp() >= evidence.now - RETIRED_AFTER_DAYS * DAY:
            gate.notes.append(Note(None, f"{listing.file} was not committed, so its runs do not count"))
    future = evidence.now + CLOCK_SLACK
    for name, found in evidence.tests.items():
        for run in found.runs.get(gate.branch, []):
            if run.time > future:
                gate.notes.append(
                    Note(name, f"has a run dated in the future, which proves nothing: {run.id}")
                )


def _where(series: Series) -> str:
    lane = ", ".join(filter(None, ["smoke" if series.key.smoke else None, series.key.hardware]))
    return f"{series.metric} ({lane})" if lane else series.metric


def _size(alarm: Change) -> str:
    return "" if alarm.share is None else f" of {alarm.share:+.1%}"

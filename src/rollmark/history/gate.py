"""Can we ship this commit? `judge` is the one function that says; every report only shows its answer."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from rollmark.history.ancestry import Lineage
from rollmark.history.continuity import Restart, Vanished
from rollmark.history.detection.alarms import Assessment, Change, worst_first
from rollmark.history.evidence import Evidence
from rollmark.history.health import Examination, Health, TestState
from rollmark.history.record import FAILING, Quarantine
from rollmark.history.run import CLOCK_SLACK, DAY, RETIRED_AFTER_DAYS, Run, short_time
from rollmark.history.series import History, Series
from rollmark.history.store.store import safe_name
from rollmark.history.suites import CommitSuite, SuiteMember
from rollmark.history.watch import Watch, watch
from rollmark.phrasing import amount, count
from rollmark.system.git import UNSHALLOW

Verdict = Literal["ready", "unproven", "blocked"]
ReasonKind = TestState | Literal["regressed", "collapsed", "restarted", "vanished", "unlisted", "empty"]
BLOCKING: tuple[ReasonKind, ...] = ("failing", "regressed")


@dataclass(frozen=True)
class Note:
    """Something to know that does not change the verdict."""

    test: str | None  # None if it is about the store or the suite
    text: str  # words that follow the test's name


@dataclass(frozen=True)
class Reason(Note):
    """Something that stands between a commit and "ready"."""

    kind: ReasonKind
    alarm: Change | None = None
    series: Series | None = None  # set if `regressions accept` would end it


@dataclass
class Gate:
    """The answer for one commit."""

    commit: str | None  # None outside git
    branch: str | None
    branches: list[str | None]  # the store's main branch, then the others that are in use
    now: float
    quarantines: dict[str, Quarantine]
    reasons: list[Reason] = field(default_factory=list)  # those that block come first
    notes: list[Note] = field(default_factory=list)
    tests: list[Health] = field(default_factory=list)  # the whole suite, whether or not a test counts
    watches: list[Watch] = field(default_factory=list)  # of every test that has run, also outside the suite
    watched: list[Assessment] = field(default_factory=list)  # the series with a direction that are in use
    alarms: list[Change] = field(default_factory=list)  # open and not retired, worst first; excused ones too
    restarts: list[Restart] = field(default_factory=list)
    vanished: list[Vanished] = field(default_factory=list)
    series_notes: list[Note] = field(default_factory=list)  # what `reasons` and `notes` say of series
    expires: float | None = None  # when "ready" ends if nothing more is stored; None unless it is ready

    @property
    def verdict(self) -> Verdict:
        if any(reason.kind in BLOCKING for reason in self.reasons):
            return "blocked"
        return "unproven" if self.reasons else "ready"

    @property
    def warnings(self) -> list[Assessment]:
        return [one for one in self.watched if one.state == "warning"]

    @property
    def mere_warnings(self) -> list[Assessment]:
        """Without the collapses, which the reasons and the notes tell of."""
        return [one for one in self.warnings if not one.findings.collapsed]

    @property
    def carried(self) -> list[Health]:
        """The tests that count, and are proven by an ancestor's pass."""
        return [test for test in self.tests if test.is_carried and not test.excuse]


def judge(evidence: Evidence, lineage: Lineage, *, exact: bool = False) -> Gate:
    """Says whether a commit can ship.

    It is ready when each stable test of its suite has a fresh, whole, full pass on it, and no open alarm.

    Args:
        evidence: The store's contents.
        lineage: The commit, from one of the evidence's methods.
        exact: Whether to refuse an ancestor's pass also for a test that is rarer than nightly.

    Example:
        >>> evidence = Evidence(open_store(".rollmark"))
        >>> judge(evidence, evidence.checked_out()).verdict
        'unproven'
    """
    quarantines = evidence.quarantines(lineage.commit)
    gate = Gate(lineage.commit, lineage.branch, evidence.branches, evidence.now, quarantines)
    suite = CommitSuite(evidence, lineage)
    _weigh_tests(gate, evidence, lineage, suite, exact)
    _weigh_series(gate, evidence, lineage, suite)
    _weigh_store(gate, evidence, suite)
    _note_limits(gate, evidence, lineage, suite)
    if not gate.reasons:
        for file, listing in suite.files.items():
            if suite.is_outdated(listing):
                text = f"{file} may have changed since it last ran; run any of its tests on this commit"
                gate.reasons.append(Reason(None, text, "unlisted"))
    if not gate.reasons and all(test.excuse or test.smoke_only for test in gate.tests):
        text = "no stable test counts" if gate.tests else "no test has run"
        gate.reasons.append(Reason(None, f"{text}, so nothing is proven", "empty"))
    gate.reasons.sort(key=lambda reason: reason.kind not in BLOCKING)
    gate.expires = None if gate.reasons else _expiry(gate)
    return gate


def _weigh_tests(gate: Gate, evidence: Evidence, lineage: Lineage, suite: CommitSuite, exact: bool) -> None:
    damaged = defaultdict(list)
    for key in evidence.store.damaged:
        if key.startswith("records/"):
            damaged[key.split("/")[1]].append(key)
    for test in suite.tests:
        name = test.listed.name
        history = evidence.histories.get(name) or History(name, [])
        health = Examination(test, lineage, evidence.now, history).health(
            exact=exact, damaged=damaged[safe_name(name)], quarantine=gate.quarantines.get(name)
        )
        gate.tests.append(health)
        text = _file_prefix(suite, test) + health.text
        if (held := health.quarantine) and held.until:
            excuse = f"is quarantined until {short_time(held.until.timestamp())} UTC by {held.by}"
            gate.notes.append(Note(name, f"{excuse} ({held.reason}), and {text}"))
        elif health.excuse:
            if health.state != "passing":
                gate.notes.append(Note(name, f"is {health.excuse}, and {text}"))
        elif health.state != "passing":
            gate.reasons.append(Reason(name, text, health.state))
        elif health.smoke_only:
            gate.notes.append(Note(name, "is judged by its smoke form, since its full form is disabled"))


def _file_prefix(suite: CommitSuite, test: SuiteMember) -> str:
    """It tells a test from one of the same name in another file."""
    return f"(in {test.file}) " if suite.names[test.listed.name] > 1 else ""


def _weigh_series(gate: Gate, evidence: Evidence, lineage: Lineage, suite: CommitSuite) -> None:
    latest = max(evidence.last_run.get(branch, 0) for branch in (*lineage.branches, None))
    recent = latest - RETIRED_AFTER_DAYS * DAY

    for test, health in zip(suite.tests, gate.tests, strict=True):
        if test.runs:
            found = watch(evidence.histories[health.test], test.runs, lineage, evidence.now, test.file)
            gate.watches.append(found)
            _weigh_watch(gate, found, recent, _file_prefix(suite, test), counts=not health.excuse)
    for name, runs in suite.runs.items():
        if not runs or name in suite.names:
            continue
        found = watch(evidence.histories[name], runs, lineage, evidence.now)
        gate.watches.append(found)
        records = [run for run in runs if run.status and not run.dirty]
        if records:
            _note_departure(gate, found, records[-1], recent)
        elif any(run.time >= recent for run in runs if not run.status):
            # What is only ever imported is in no suite, and is watched for as long as imports come.
            _weigh_watch(gate, found, recent, "", counts=name not in gate.quarantines)
    gate.alarms = worst_first(alarm for one in gate.watched for alarm in one.open_alarms)
    rank = {id(alarm): position for position, alarm in enumerate(gate.alarms)}
    gate.reasons.sort(key=lambda reason: rank.get(id(reason.alarm), -1))


def _weigh_watch(gate: Gate, found: Watch, recent: float, prefix: str, *, counts: bool) -> None:
    name, continuity = found.test, found.continuity

    def note(text: str) -> None:
        gate.notes.append(Note(name, prefix + text))
        gate.series_notes.append(gate.notes[-1])

    def object_to(text: str, kind: ReasonKind, series: Series, alarm: Change | None = None) -> None:
        if not counts:
            note(f"{text}, which does not count for the verdict")
            return
        gate.reasons.append(Reason(name, prefix + text, kind, alarm, series))
        if kind in ("restarted", "vanished"):
            gate.series_notes.append(gate.reasons[-1])

    for one in found.assessments:
        series = one.series
        if not series.rule.direction:
            continue
        if series in continuity.retired:
            if (alarm := one.open_alarm) and series.runs[-1].time >= recent - RETIRED_AFTER_DAYS * DAY:
                note(f"no longer measures {_where(series)}, where an alarm{_size(alarm)} never closed")
            continue
        gate.watched.append(one)
        for alarm in one.open_alarms:
            object_to(_alarm_text(alarm), "regressed", series, alarm)
        if one.findings.collapsed and not _is_told_as_failure(gate, series):
            levels = f"{amount(series.values[-1], series.rule.unit)}, from a usual {amount(one.usual)}"
            object_to(f"has {_where(series)} at {levels}; run it again", "collapsed", series)
        if series.former_unit and one.state == "insufficient":
            units = f"{series.former_unit} cannot be converted to {series.rule.unit}"
            note(f"restarted its series of {_where(series)}, since {units}")
    gate.restarts += continuity.restarts
    for restart in continuity.restarts:
        text = (
            f"restarted its series of {_where(restart.series)} at {restart.after:.4g}, "
            f"{'worse than' if restart.worse else 'after'} {restart.before:.4g} "
            f"on {restart.previous.key.hardware or 'unnamed hardware'}"
        )
        if restart.worse:
            object_to(text, "restarted", restart.series)
        else:
            note(text)
    gate.vanished += continuity.vanished
    for series, _ in continuity.vanished:
        since = short_time(series.runs[-1].time)
        object_to(f"has not reported {_where(series)} since {since} UTC", "vanished", series)


def _is_told_as_failure(gate: Gate, series: Series) -> bool:
    """Whether its last point is from a failure that is still open, such as an audit with a new finding."""
    last = {run.id for run, _ in series.samples(len(series.runs) - 1)}
    return any(run.id in last for test in gate.tests if test.test == series.test for run in test.failures)


def _note_departure(gate: Gate, found: Watch, last: Run, recent: float) -> None:
    """A test that left the suite counts no more, but one that left in trouble does not go without a word."""
    if last.time < recent - RETIRED_AFTER_DAYS * DAY:
        return
    if last.status in FAILING:
        trouble = "was failing"
    elif any(one.open_alarm for one in found.assessments):
        trouble = "had an open alarm"
    else:
        return
    gate.notes.append(Note(found.test, f"is not in the suite, and {trouble} when it last ran"))
    gate.series_notes.append(gate.notes[-1])


def _weigh_store(gate: Gate, evidence: Evidence, suite: CommitSuite) -> None:
    """What cannot be read may be what would have blocked."""
    for key in suite.unreadable_listings():
        text = f"a listing of the suite is missing or damaged: {key}; any run stores a new one"
        gate.reasons.append(Reason(None, text, "damaged"))
    readable = set(map(safe_name, evidence.histories))
    for key_text in sorted(evidence.store.damaged):
        folder, name = key_text.split("/")[:2]
        # With no listing, nothing else knows of a test whose every record is damaged.
        unknown = folder == "records" and name not in readable and not suite.files
        if unknown or folder in ("confirmations", "decisions", "quarantines", "imports", "running"):
            gate.reasons.append(Reason(None, f"{key_text} cannot be read; restore or delete it", "damaged"))
    owed = [one for one in evidence.store.owed_records if one.purpose == "suite"]
    if number := sum(one.source.commit == gate.commit and not one.source.dirty for one in owed):
        text = f"the store could not take {count(number, 'record')}, which only this machine can see"
        gate.reasons.append(Reason(None, text, "unfinished"))


def _note_limits(gate: Gate, evidence: Evidence, lineage: Lineage, suite: CommitSuite) -> None:
    """What the verdict has left out, or could not know."""

    def note(text: str) -> None:
        gate.notes.append(Note(None, text))

    if gate.tests and not suite.files:
        note("no run has stored its suite, so a test that never ran is not missed")
    for file in suite.uncommitted_files():
        note(f"{file} was not committed, so its runs do not count")
    records = [run for runs in suite.runs.values() for run in runs if run.status and not run.dirty]
    if lineage.has_gap and any(lineage.place(run.commit, run.branch) is None for run in records):
        cure = UNSHALLOW if evidence.checkout else "judge it in a checkout"
        note(f"part of the ancestry is unknown, so earlier runs were taken by branch and date; {cure}")
    for run in records:
        if run.time > evidence.now + CLOCK_SLACK:
            gate.notes.append(
                Note(run.test, f"has a run dated in the future, which proves nothing: {run.id}")
            )


def _expiry(gate: Gate) -> float:
    """When the first pass goes stale, or the first quarantine that is needed runs out."""
    excused = {test: held.until.timestamp() for test, held in gate.quarantines.items() if held.until}
    counted = [test for test in gate.tests if test.stable and test.excuse != "disabled"]
    ends = [max(test.fresh_until or 0, excused.get(test.test, 0)) for test in counted]
    troubled = {one.series.test for one in gate.watched if one.open_alarms or one.findings.collapsed}
    troubled |= {restart.series.test for restart in gate.restarts if restart.worse}
    troubled |= {one.series.test for one in gate.vanished}
    troubled -= {test.test for test in gate.tests} - {test.test for test in counted}
    return min(ends + [excused[test] for test in troubled if test in excused])


def _alarm_text(alarm: Change) -> str:
    text = f"has an open alarm{_size(alarm)} on {_where(alarm.series)}"
    if proof := alarm.confirmed:
        text += ", confirmed" + ("" if proof.low is None else f" ({proof.low:+.1%} to {proof.high:+.1%})")
    return text


def _where(series: Series) -> str:
    kind = str(series.key._replace(branch=None))
    return f"{series.title} ({kind})" if kind else series.title


def _size(alarm: Change) -> str:
    return "" if alarm.share is None else f" of {alarm.share:+.1%}"

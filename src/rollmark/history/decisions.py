"""What people decide about history: accepting a new level, excluding a run and quarantining a test."""

import getpass
import os
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.continuity import Restart, continuity_of
from rollmark.history.detection.alarms import Change, assess
from rollmark.history.evidence import Evidence, read_evidence
from rollmark.history.gate import judge
from rollmark.history.health import DAY
from rollmark.history.record import Decision, Quarantine, new_id
from rollmark.history.run import Run, short_time
from rollmark.history.series import matches, read_histories
from rollmark.history.store.store import Store

MAX_REASON_LENGTH = 2000
MAX_QUARANTINE_DAYS = 365


def accept(store: Store, test: str, metric: str | None, branch: str | None, reason: str) -> list[Change]:
    """Close the matching open alarms. The level of each series' last one is its baseline from here on."""
    _check(reason)
    regressed = [
        one for history in read_histories(store, test, branch) for one in assess(history) if one.open_alarms
    ]
    chosen = [one for one in regressed if matches(one.series.metric, metric)]
    if not chosen:
        hint = did_you_mean(metric, [one.series.metric for one in regressed]) if metric else ""
        raise UsageError(f"{test} has no open alarm{f' on {metric!r}' if metric else ''}{hint}")
    for one in chosen:
        series, level = one.series, one.open_alarms[-1].shift.after
        _decide(
            store, "accept", series.runs[-1], reason, metric=series.metric, level=level, unit=series.rule.unit
        )
    return [alarm for one in chosen for alarm in one.open_alarms]


def accept_restarts(
    store: Store, test: str, metric: str | None, branch: str | None, reason: str
) -> list[Restart]:
    """Take the worse level of the matching series that restarted on other hardware. There may be none."""
    _check(reason)
    chosen = [
        restart
        for history in read_histories(store, test)
        for restart in continuity_of(history, assess(history), time.time()).restarts
        if restart.worse and matches(restart.series.metric, metric)
        if branch is None or restart.series.key.branch in (branch, None)
    ]
    for restart in chosen:
        series = restart.series
        level = {"level": restart.after, "unit": series.rule.unit}
        _decide(store, "accept", series.runs[-1], reason, metric=series.metric, **level)
    return chosen


def exclude(store: Store, run_id: str, reason: str) -> list[Run]:
    """Drop one record from its series and from the gate, or every record of one `rollmark run`."""
    _check(reason)
    chosen: list[Run] = []
    hint = "; `rollmark history TEST` shows the ids"
    for history in read_histories(store):
        chosen += [run for run in history.runs if run_id in (run.id, run.run_id)]
        if history.test == run_id:
            latest = history.runs[-1]
            hint = f"; that test's latest run is {latest.id} ({short_time(latest.time)})"
    if not chosen:
        raise UsageError(f"no run has the id {run_id!r}{hint}")
    for run in chosen:
        _decide(store, "exclude", run, reason)
    return chosen


def quarantine(store: Store, test: str, reason: str, seconds: float) -> list[Quarantine]:
    """Keep the matching tests out of every branch's verdict. A glob stands for those that it matches now."""
    _check(reason)
    if seconds > MAX_QUARANTINE_DAYS * DAY:
        limit = f"--for is longer than the limit of {MAX_QUARANTINE_DAYS} days"
        raise UsageError(f"{limit}; `stable: false` in the suite has no end")
    evidence = read_evidence(store)
    listed = {one.test for branch in evidence.branches for one in judge(evidence, branch).tests}
    names = _chosen(test, {*evidence.tests, *listed}, f"{store.location} knows no test {test!r}")
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    return [_put_quarantine(store, name, until, reason) for name in names]


def lift_quarantine(store: Store, test: str, reason: str | None) -> list[Quarantine]:
    if reason is not None:
        _check(reason)
    names = _chosen(test, Evidence(store).quarantines, f"{test!r} is not quarantined")
    return [_put_quarantine(store, name, None, reason or "") for name in names]


def _chosen(pattern: str, names: Collection[str], problem: str) -> list[str]:
    if chosen := [pattern] if pattern in names else sorted(name for name in names if matches(name, pattern)):
        return chosen
    raise UsageError(problem + did_you_mean(pattern, names))


def _put_quarantine(store: Store, test: str, until: datetime | None, reason: str) -> Quarantine:
    made = Quarantine(id=new_id(), test=test, until=until, reason=reason, by=_user(), at=datetime.now(UTC))
    store.put_quarantine(made)
    return made


def _check(reason: str) -> None:
    if not reason.strip():
        raise UsageError("--reason is empty; say why, for whoever reads the history later")
    if len(reason) > MAX_REASON_LENGTH:
        raise UsageError(f"--reason is longer than the limit of {MAX_REASON_LENGTH} characters")


def _decide(store: Store, kind: Literal["accept", "exclude"], run: Run, reason: str, **accepted: Any) -> None:
    store.put_decision(
        Decision(
            id=new_id(),
            kind=kind,
            test=run.test,
            run=run.id,
            reason=reason,
            by=_user(),
            at=datetime.now(UTC),
            **accepted,
        )
    )


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return os.environ.get("GITHUB_ACTOR") or getpass.getuser()
    return "unknown"

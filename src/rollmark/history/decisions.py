"""What people decide about history: accepting a new level, excluding a run and quarantining a test."""

import getpass
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.checkout import Checkout
from rollmark.history.evidence import Evidence
from rollmark.history.gate import Gate, judge
from rollmark.history.record import Decision, Quarantine, new_id
from rollmark.history.run import DAY, Run, short_time
from rollmark.history.series import Series, matches, read_histories
from rollmark.history.store.store import Store

MAX_REASON_LENGTH = 2000
MAX_QUARANTINE_DAYS = 365


class Acceptance(NamedTuple):
    """What accepting takes as normal for one series."""

    cause: Literal["alarm", "collapse", "restart", "vanished"]
    series: Series
    run: Run  # it holds for this run's commit and that commit's descendants
    before: float | None = None
    level: float | None = None


def accept(
    store: Store,
    test: str,
    metric: str | None,
    branch: str | None,
    reason: str,
    checkout: Checkout | None = None,
) -> list[Acceptance]:
    """Ends what the matching series hold against the latest run of each branch, and against the checkout."""
    _check(reason)
    evidence = Evidence(store, checkout, test=test)
    lineages = [*map(evidence.tip_of, evidence.last_run), evidence.checked_out()]
    if branch is not None:  # imports that name no branch belong to any
        lineages = [one for one in lineages if one.branch == branch] or [evidence.tip_of(branch)]
    found = [one for lineage in dict.fromkeys(lineages) for one in _acceptable(judge(evidence, lineage))]
    chosen = [one for one in found if matches(one.series.metric, metric)]
    if not chosen:
        hint = did_you_mean(metric, [one.series.metric for one in found]) if metric else ""
        raise UsageError(f"{test} has no open alarm{f' on {metric!r}' if metric else ''}{hint}")
    # Two branches may share a run. Of a series' alarms, the last has its present level.
    for one in {(one.run.id, one.series.metric, one.series.rule.unit): one for one in chosen}.values():
        series = one.series
        _decide(
            store, "accept", one.run, reason, metric=series.metric, level=one.level, unit=series.rule.unit
        )
    return list({(one.run.id, one.series.metric, one.before): one for one in chosen}.values())


def _acceptable(gate: Gate) -> Iterator[Acceptance]:
    for watch in gate.watches:
        for restart in watch.continuity.restarts:
            if restart.worse:
                series = restart.series
                yield Acceptance("restart", series, series.runs[-1], restart.before, restart.after)
        for one in watch.assessments:
            series = one.series
            if one.findings.collapsed:
                yield Acceptance("collapse", series, series.runs[-1], one.usual, series.values[-1])
            for alarm in one.open_alarms:
                yield Acceptance("alarm", series, series.runs[-1], alarm.shift.before, alarm.shift.after)
        for series, missed_by in watch.continuity.vanished:
            yield Acceptance("vanished", series, missed_by)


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


def quarantine(evidence: Evidence, test: str, reason: str, seconds: float) -> list[Quarantine]:
    """Keep the matching tests out of every verdict. A glob stands for those that it matches now."""
    _check(reason)
    if seconds > MAX_QUARANTINE_DAYS * DAY:
        limit = f"--for is longer than the limit of {MAX_QUARANTINE_DAYS} days"
        raise UsageError(f"{limit}; `stable: false` in the suite has no end")
    listed = {one.name for listing in evidence.listings.values() for one in listing.tests}
    names = _chosen(test, {*evidence.histories, *listed}, f"{evidence.store.location} knows no test {test!r}")
    until = datetime.now(UTC) + timedelta(seconds=seconds)
    repository = evidence.repository_of(evidence.own_commit)
    return [_put_quarantine(evidence.store, name, until, reason, repository) for name in names]


def lift_quarantine(evidence: Evidence, test: str, reason: str | None) -> list[Quarantine]:
    if reason is not None:
        _check(reason)
    names = _chosen(test, evidence.quarantines(evidence.own_commit), f"{test!r} is not quarantined")
    repository = evidence.repository_of(evidence.own_commit)
    return [_put_quarantine(evidence.store, name, None, reason or "", repository) for name in names]


def _chosen(pattern: str, names: Collection[str], problem: str) -> list[str]:
    if chosen := [pattern] if pattern in names else sorted(name for name in names if matches(name, pattern)):
        return chosen
    raise UsageError(problem + did_you_mean(pattern, names))


def _put_quarantine(
    store: Store, test: str, until: datetime | None, reason: str, repository: str | None
) -> Quarantine:
    made = Quarantine(
        id=new_id(),
        test=test,
        until=until,
        repository=repository,
        reason=reason,
        by=_user(),
        at=datetime.now(UTC),
    )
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

"""What people decide about history: accepting a new level, and excluding a run."""

import getpass
import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.detection.alarms import Change, assess
from rollmark.history.record import Decision, new_id
from rollmark.history.run import Run, short_time
from rollmark.history.series import matches, read_histories
from rollmark.history.store.store import Store

MAX_REASON_LENGTH = 2000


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


def exclude(store: Store, run_id: str, reason: str) -> list[Run]:
    """Drop one record from its series, or every record of one `rollmark run`."""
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

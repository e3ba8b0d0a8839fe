"""The data of a test's page and of a run's page."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rollmark.files.logs import printable
from rollmark.history.detection.alarms import Assessment
from rollmark.history.record import FAILING, Record
from rollmark.history.series import History
from rollmark.history.store.store import Store
from rollmark.metrics import OWN_KEY, Curve
from rollmark.reports import wording

LOG_TAIL_BYTES = 128 * 1024
_CURVE = TypeAdapter(Curve)
_RUN_FIELDS = (
    *("id", "time", "status", "reason", "flaky", "smoke", "hardware", "branch"),
    *("commit", "dirty", "versions", "seconds", "attempts", "metrics"),
)


def history_page(
    history: History, assessments: list[Assessment], run_files: dict[str, str], store: str
) -> dict[str, Any]:
    positions = {run.id: position for position, run in enumerate(history.runs)}
    runs = []
    for run in history.runs:
        fields = {name: getattr(run, name) for name in _RUN_FIELDS}
        decision = history.excluded.get(run.id)
        fields["excluded"] = decision and f"Excluded by {decision.by}: {decision.reason}"
        fields |= {"lane": str(run.key), "file": run_files.get(run.id)}
        runs.append({name: value for name, value in fields.items() if value is not None})
    last = history.runs[-1]
    return {
        "name": history.test,
        "team": last.team,
        "frequency": last.frequency,
        "stable": last.stable,
        "runs": runs,
        "series": [_series(one, positions, store) for one in assessments],
    }


def _series(assessment: Assessment, positions: dict[str, int], store: str) -> dict[str, Any]:
    series = assessment.series
    return {
        "metric": series.metric,
        "lane": str(series.key),
        **series.rule.model_dump(),
        "state": assessment.state,
        "runs": [positions[run.id] for run in series.runs],
        "baselines": [
            (at, float(f"{level:.7g}"), float(f"{noise:.3g}"))
            for at, (level, noise) in sorted(assessment.findings.baselines.items())
        ],
        "changes": [
            {
                "kind": change.shift.kind,
                "first": change.shift.first,
                "last": change.shift.last,
                "open": change.is_open,
                "size": wording.size(change),
                "details": wording.alarm_details(change),
                "outcome": wording.outcome(change),
            }
            for change in assessment.changes
        ],
        "accept": wording.accept_command(series, store) if assessment.open_alarm else None,
    }


def run_pages(store: Store, history: History, count: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """For the latest `count` runs, and as many of the latest failures."""
    recorded = [run for run in history.runs if run.status]
    failures = [run for run in recorded[:-count] if run.status in FAILING]
    records = store.records_of(failures[-count:] + recorded[-count:])
    keys = [attempt.log for record in records for attempt in record.attempts if attempt.log]
    tails = dict(zip(keys, store.blobs.read(keys, LOG_TAIL_BYTES), strict=True))
    for record in records:
        page = record.model_dump(
            include={"script", "cluster", "notes", "skipped_parts", "attempts"}, mode="json"
        )
        for attempt in page["attempts"]:
            tail = tails.get(attempt["log"])
            attempt["text"] = None if tail is None else _as_shown(tail)
            attempt["cut"] = len(tail or b"") == LOG_TAIL_BYTES
        yield record.id, {**page, "curves": _curves(record)}


def _as_shown(log: bytes) -> str:
    """A progress bar's carriage returns become line ends."""
    return printable(log.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n"))


def _curves(record: Record) -> list[Curve]:
    """A script may write anything there; what is not a curve is left out."""
    own = (record.result or {}).get(OWN_KEY)
    listed = own.get("curves") if isinstance(own, dict) else None
    curves = []
    for curve in listed if isinstance(listed, list) else []:
        with suppress(ValidationError):
            curves.append(_CURVE.validate_python(curve))
    return curves

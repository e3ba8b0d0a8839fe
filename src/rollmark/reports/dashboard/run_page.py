"""The data of a run's page: what only the whole record and its logs hold."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rollmark.files.logs import printable, tracebacks
from rollmark.history.causes import with_cause
from rollmark.history.detection.alarms import Assessment
from rollmark.history.loads import HELD, curves_of
from rollmark.history.record import FAILING, Record
from rollmark.history.run import Run
from rollmark.history.series import History
from rollmark.history.store.store import Store
from rollmark.metrics import Curve

LOG_TAIL_BYTES = 128 * 1024
SEARCHED_BYTES = 16 * 2**20  # of a failure's log, for a traceback that its end lacks
MAX_TRACEBACK_LINES = 200
_BARE_EXIT = re.compile(r"the (script|prepare step) (exited with code \d+|was ended by signal \d+ \(.*\))")
_PART_OF_A_LINE = re.compile(r"\A.{0,1000}\n")


def detailed_runs(history: History, assessments: list[Assessment], cited: list[Run], count: int) -> list[Run]:
    """The runs that a verdict cites, and up to `count` of each other kind that a reader looks for."""
    recorded = [run for run in history.runs if run.status]
    failures = [run for run in recorded[:-count] if run.status in FAILING]
    # However many smoke runs or timeouts follow it, the last pass keeps its curves and its log.
    passes = {run.key: run for run in recorded if run.status == "passed" and run.id not in history.excluded}
    last_passes = sorted(passes.values(), key=lambda run: (run.branch in ("main", "master"), run.time))
    ends = {run.id: run for one in assessments for alarm in one.open_alarms for run in alarm.bounds}
    kinds = (recorded, failures, last_passes, list(ends.values()))
    chosen = cited + [run for runs in kinds for run in runs[-count:]]
    return list({run.id: run for run in chosen if run.status}.values())


def run_pages(store: Store, runs: list[Run]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each run's id and page."""
    records = store.records_of(runs)
    keys = [attempt.log for record in records for attempt in record.attempts if attempt.log]
    tails = dict(zip(keys, store.blobs.read(keys, LOG_TAIL_BYTES), strict=True))
    for record in records:
        page = record.model_dump(
            include={"script", "prepare", "cluster", "notes", "skipped_parts", "attempts"}, mode="json"
        )
        log = None
        for attempt in page["attempts"]:
            tail = tails.get(attempt["log"])
            attempt["cut"] = len(tail or b"") == LOG_TAIL_BYTES
            attempt["text"] = log = None if tail is None else _as_shown(tail)
            if log and attempt["cut"]:
                attempt["text"] = _PART_OF_A_LINE.sub("", log)
                if attempt["status"] != "passed" and not any(tracebacks(log.splitlines())):
                    attempt["traceback"] = _last_traceback(store, attempt["log"])
            attempt["pruned"] = store.pruned_on(record.id) if attempt["log"] and tail is None else None
        yield record.id, {**page, "curves": _curves(record), "why": _why(record, log or "")}


def _as_shown(log: bytes) -> str:
    """A progress bar's carriage returns become line ends."""
    return printable(log.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n"))


def _last_traceback(store: Store, key: str) -> str | None:
    [log] = store.blobs.read([key], SEARCHED_BYTES)
    lines = _as_shown(log or b"").splitlines(keepends=True)
    found = list(tracebacks([line.rstrip() for line in lines]))
    return "".join(lines[at] for at in found[-1][-MAX_TRACEBACK_LINES:]) if found else None


def _why(record: Record, log: str) -> str | None:
    """For the records of earlier releases, whose reasons lack the cause."""
    if record.status not in FAILING:
        return None
    why = with_cause(record.reason, record.result, log if _BARE_EXIT.fullmatch(record.reason or "") else "")
    return None if why == record.reason else why


def _curves(record: Record) -> list[dict[str, Any]]:
    return [
        {
            **asdict(curve),
            "reached": record.metrics.get(f"{curve.name}/{curve.y_label}"),
            "brokeAt": _breaking_level(curve, record),
        }
        for curve in curves_of(record)
    ]


def _breaking_level(curve: Curve, record: Record) -> float | None:
    """`rollmark stress` goes no further than the first level that does not hold."""
    if curve.kind != "stress" or (held := record.metrics.get(HELD)) is None:
        return None
    return min((x for line in curve.lines for x in line.x if x > held), default=None)

"""Adds rows to a store, less those that it already holds."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from rollmark.errors import UsageError
from rollmark.files.csv_values import parse_time
from rollmark.history.importing.csv_rows import csv_rows
from rollmark.history.importing.json_rows import json_rows
from rollmark.history.importing.rows import Origin, Row
from rollmark.history.importing.rules import ImportRules
from rollmark.history.record import Imported, ImportedRun
from rollmark.history.run import Run
from rollmark.history.store.store import Store
from rollmark.history.units import convert, parse_unit
from rollmark.phrasing import count

MAX_NOTES_SHOWN = 20


@dataclass
class Tally:
    added: int = 0
    known: int = 0
    conflicting: int = 0  # the store has another value for that time, and keeps it
    empty: int = 0
    notes: list[str] = field(default_factory=list, compare=False)  # what was assumed, or kept apart

    def __str__(self) -> str:
        parts = {
            "already there": self.known,
            "unlike the value stored for that time, which is kept": self.conflicting,
            "left empty in the file": self.empty,
        }
        rest = "".join(f"; {number:,} {what}" for what, number in parts.items() if number)
        notes = self.notes[:MAX_NOTES_SHOWN]
        if more := len(self.notes) - len(notes):
            notes.append(f"And {count(more, 'more note')}; --json lists them all.")
        return "\n".join([f"Added {count(self.added, 'value')}{rest}.", *notes])


def import_files(store: Store, paths: Sequence[Path], test: str | None, time: str | None) -> Tally:
    """Every file is read before any is stored, so a refusal leaves the store as it was."""
    try:
        when = parse_time(time) if time else None
        if time and parse_time(time, day_first=True) != when:
            raise ValueError
    except ValueError:
        raise UsageError(f"--time {time!r}: write a date as YYYY-MM-DD") from None
    files = {path: _read_rows(path, test, when) for path in paths}
    tally = Tally()
    guessed = [_import_rows(store, rows, path.name, tally) for path, rows in files.items()]
    if any(guessed):
        tally.notes.insert(
            0,
            "Some metrics have no direction. If a guess below is wrong, delete the test's newest file under "
            f"{store.location.rstrip('/')}/imports, and import again with a direction column.",
        )
    tally.notes = list(dict.fromkeys(tally.notes))
    return tally


def _read_rows(path: Path, test: str | None, time: datetime | None) -> list[Row]:
    """`test` and `time` stand in for what the file does not hold."""
    rows = (json_rows if path.suffix.lower() == ".json" else csv_rows)(path, test, time)
    if not any(row.value is not None for row in rows):
        raise UsageError(f"{path}: holds no values")
    seen: dict[tuple[Any, ...], str] = {}
    for row in rows:
        series = row.origin.test, row.metric, row.origin.key, row.unit and parse_unit(row.unit)[0]
        if row.direction and (first := seen.setdefault(series, row.direction)) != row.direction:
            raise UsageError(
                f"{path}: {row.metric} of {row.origin.test} has two directions, "
                f"{first!r} and {row.direction!r}"
            )
    return rows


def _import_rows(store: Store, rows: list[Row], file: str, tally: Tally) -> bool:
    """Returns whether a direction was guessed."""
    rows_by_test = defaultdict(list)
    for row in rows:
        rows_by_test[row.origin.test].append(row)
    guessed = False
    for test, its_rows in rows_by_test.items():
        stored = next(store.runs_by_test(test), [])
        new = _new_rows(its_rows, stored, tally)
        rules = ImportRules(test, its_rows, stored)
        runs = _as_runs(new, rules)
        tally.notes += rules.notes(new)
        guessed |= bool(rules.guesses)
        if runs:
            store.put_import(Imported(name=test, file=file, runs=runs))
            next(store.runs_by_test(test))  # indexed now, so that the first query is as quick as the rest
    if rows[0].origin.digest and runs:
        tally.notes.append(f"{file} has no time, so it is dated now; --time gives it one.")
    return guessed


def _new_rows(rows: list[Row], stored: list[Run], tally: Tally) -> list[Row]:
    """A date can hold several runs, so rows are matched to stored points one for one."""
    ids = {run.id[-12:] for run in stored}
    unmatched = defaultdict(list)
    for run in stored:
        for metric, value in run.metrics.items():
            unit = run.rules.get(metric, {}).get("unit")
            unmatched[run.time, run.key, run.commit, metric].append((value, unit))
    unknown = []
    for row in rows:
        values = unmatched.get(_point(row), [])
        if row.value is None:
            tally.empty += 1
        elif same := next((one for one in values if _is_same(*one, row.value, row.unit)), None):
            values.remove(same)
        elif not (row.origin.digest and row.origin.digest[:12] in ids):
            unknown.append(row)
    new = []
    for row in unknown:
        if values := unmatched.get(_point(row), []):
            values.pop()
            tally.conflicting += 1
        else:
            new.append(row)
    tally.added += len(new)
    tally.known += sum(row.value is not None for row in rows) - len(unknown)
    return new


def _is_same(stored: float | None, stored_unit: str | None, value: float, unit: str | None) -> bool:
    converted = stored and convert(stored, stored_unit, unit)
    return converted is not None and math.isclose(converted, value, rel_tol=1e-12)


def _point(row: Row) -> tuple[Any, ...]:
    return row.origin.time.timestamp(), row.origin.key, row.origin.commit, row.metric


def _as_runs(rows: list[Row], rules: ImportRules) -> list[ImportedRun]:
    rows_by_run: dict[tuple[Origin, int], list[Row]] = defaultdict(list)
    repeats: Counter[tuple[Origin, str]] = Counter()
    for row in rows:
        repeats[row.origin, row.metric] += 1
        rows_by_run[row.origin, repeats[row.origin, row.metric]].append(row)
    runs = []
    for (origin, repeat), its_rows in rows_by_run.items():
        metrics: dict[str, Any] = {row.metric: row.value for row in its_rows}
        digest = origin.digest or hashlib.sha256(repr((origin, repeat, metrics)).encode()).hexdigest()
        runs.append(
            ImportedRun(
                id=f"{origin.time:%Y%m%dT%H%M%SZ}-{digest[:12]}",
                time=origin.time,
                **origin.key._asdict(),
                commit=origin.commit,
                commit_time=origin.commit_time.timestamp() if origin.commit_time else None,
                run_id=origin.run_id,
                versions=dict(pair.split("=", 1) for pair in origin.versions.split() if "=" in pair),
                metrics=metrics,
                metric_rules={row.metric: rules.of(row) for row in its_rows},
            )
        )
    return runs

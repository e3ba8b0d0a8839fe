"""Adds rows to a store, less those that it already holds."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollmark.errors import UsageError
from rollmark.files.csv_values import parse_time
from rollmark.history.importing.formats import Origin, Row, read_rows
from rollmark.history.record import Imported, ImportedRun
from rollmark.history.run import Run
from rollmark.history.store.store import Store


@dataclass
class Tally:
    added: int = 0
    known: int = 0
    conflicting: int = 0  # the store has another value for that time, and keeps it
    empty: int = 0

    def __str__(self) -> str:
        parts = {
            "already there": self.known,
            "unlike the value stored for that time, which is kept": self.conflicting,
            "left empty in the file": self.empty,
        }
        rest = "".join(f"; {number:,} {what}" for what, number in parts.items() if number)
        return f"Added {self.added:,} value{'s' * (self.added != 1)}{rest}."


def import_files(store: Store, paths: Sequence[Path], test: str | None, time: str | None) -> Tally:
    """Every file is read before any is stored, so a refusal leaves the store as it was."""
    try:
        when = parse_time(time) if time else None
        if time and parse_time(time, day_first=True) != when:
            raise ValueError
    except ValueError:
        raise UsageError(f"--time {time!r}: write a date as YYYY-MM-DD") from None
    files = {path: read_rows(path, test, when) for path in paths}
    for path, rows in files.items():
        _refuse_mixed_rules(rows, path)
    tally = Tally()
    for path, rows in files.items():
        _import_rows(store, rows, path.name, tally)
    return tally


def _import_rows(store: Store, rows: list[Row], file: str, tally: Tally) -> None:
    rows_by_test = defaultdict(list)
    for row in rows:
        rows_by_test[row.origin.test].append(row)
    for test, its_rows in rows_by_test.items():
        stored = next(store.runs_by_test(test), [])
        if new := _new_rows(its_rows, stored, tally):
            store.put_import(Imported(name=test, file=file, runs=_as_runs(new, _rules(its_rows, stored))))
            next(store.runs_by_test(test))  # indexed now, so that the first query is as quick as the rest


def _refuse_mixed_rules(rows: list[Row], file: Path) -> None:
    for part in ("direction", "unit"):
        seen: dict[tuple[str, str], str] = {}
        for row in rows:
            if (said := getattr(row, part)) and seen.setdefault((row.origin.test, row.metric), said) != said:
                first = seen[row.origin.test, row.metric]
                raise UsageError(
                    f"{file}: {row.metric} of {row.origin.test} has two {part}s, {first!r} and {said!r}"
                )


def _new_rows(rows: list[Row], stored: list[Run], tally: Tally) -> list[Row]:
    """A date can hold several runs, so rows are matched to stored points one for one."""
    ids = {run.id[-12:] for run in stored}
    unmatched = defaultdict(list)
    for run in stored:
        for metric, value in run.metrics.items():
            unmatched[run.time, run.key, run.commit, metric].append(value)
    unknown = []
    for row in rows:
        values = unmatched.get(_point(row), [])
        if row.value is None:
            tally.empty += 1
        elif row.value in values:
            values.remove(row.value)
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


def _point(row: Row) -> tuple[Any, ...]:
    return row.origin.time.timestamp(), row.origin.key, row.origin.commit, row.metric


def _rules(rows: list[Row], stored: list[Run]) -> dict[str, dict[str, Any]]:
    """What the file says of each metric, over what the store says, over `higher`."""
    rules: dict[str, dict[str, Any]] = defaultdict(lambda: {"direction": "higher"})
    for run in stored:
        rules.update({metric: dict(run.rules.get(metric, {})) for metric in run.metrics})
    for row in rows:
        if row.direction:
            rules[row.metric]["direction"] = None if row.direction == "none" else row.direction
        if row.unit:
            rules[row.metric]["unit"] = row.unit
    return rules


def _as_runs(rows: list[Row], rules: dict[str, dict[str, Any]]) -> list[ImportedRun]:
    metrics_by_run: dict[tuple[Origin, int], dict[str, Any]] = defaultdict(dict)
    repeats: Counter[tuple[Origin, str]] = Counter()
    for row in rows:
        repeats[row.origin, row.metric] += 1
        metrics_by_run[row.origin, repeats[row.origin, row.metric]][row.metric] = row.value
    runs = []
    for (origin, repeat), metrics in metrics_by_run.items():
        digest = origin.digest or hashlib.sha256(repr((origin, repeat, metrics)).encode()).hexdigest()
        runs.append(
            ImportedRun(
                id=f"{origin.time:%Y%m%dT%H%M%SZ}-{digest[:12]}",
                time=origin.time,
                **origin.key._asdict(),
                commit=origin.commit,
                versions=dict(pair.split("=", 1) for pair in origin.versions.split() if "=" in pair),
                metrics=metrics,
                metric_rules={metric: rules[metric] for metric in metrics},  # type: ignore[misc]
            )
        )
    return runs

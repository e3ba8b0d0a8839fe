"""Adds rows to a store, less those that it already holds."""

import hashlib
import math
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from time import gmtime, strftime
from typing import Any

import orjson

from rollmark.errors import UsageError
from rollmark.files.times import parse_time
from rollmark.history.importing.csv_rows import read_csv
from rollmark.history.importing.json_rows import read_json
from rollmark.history.importing.matching import CONFLICTING, KNOWN, StoredPoints, by_time, match
from rollmark.history.importing.rows import Origin, Rows
from rollmark.history.importing.rules import ImportRules
from rollmark.history.record import encode_import
from rollmark.history.store.store import Store
from rollmark.history.units import parse_unit
from rollmark.metrics import json_safe
from rollmark.phrasing import count

MAX_NOTES_SHOWN = 20
PART_VALUES = 20_000  # about so many go into one stored file, since each is parsed whole
MAX_INDEXED_VALUES = 200_000  # past this, indexing is left to the first query

Advance = Callable[[int], object]
Progress = Callable[[int, str, str], AbstractContextManager[Advance]]  # as in (12, "value", "stored")


@dataclass
class ImportTally:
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


def _no_progress(total: int, noun: str, verb: str) -> AbstractContextManager[Advance]:
    return nullcontext(lambda steps: None)


def import_files(
    store: Store, paths: Sequence[Path], test: str | None, time: str | None, progress: Progress = _no_progress
) -> ImportTally:
    """Every file is read before any is stored, so a refusal leaves the store as it was."""
    try:
        when = parse_time(time) if time else None
    except ValueError:
        raise UsageError(f"--time {time!r}: write a date as YYYY-MM-DD") from None
    paths, rows, tally = list(dict.fromkeys(paths)), Rows(), ImportTally()
    sizes = [path.stat().st_size // 1000 + 1 if path.is_file() else 1 for path in paths]
    with progress(sum(sizes), "kilobyte", "read") as advance:
        for number, (path, size) in enumerate(zip(paths, sizes, strict=True)):
            start = len(rows)
            if path.suffix.lower() == ".json":
                tally.notes += read_json(path, rows, test, when)
                advance(size)
            else:
                tally.notes += read_csv(path, rows, json_safe(test), when, _in_steps(size, advance))
            _check(path, rows, start)
            rows.files += array("I", [number]) * (len(rows) - start)

    importer = _Importer(store, rows, [json_safe(path.name) for path in paths], tally)
    with progress(len(rows) - tally.empty, "value", "stored") as advance:
        store.put_imports(importer.documents(advance))
    if importer.values_seen <= MAX_INDEXED_VALUES:
        for name in importer.changed:
            next(store.runs_by_test(name))  # indexed now, so that the first query is as quick as the rest
    if importer.has_guessed:
        tally.notes.insert(
            0,
            "Some metrics have no direction. If a guess below is wrong, delete the test's newest files under "
            f"{store.location.rstrip('/')}/imports, and import again with a direction column.",
        )
    tally.notes = list(dict.fromkeys(tally.notes))
    return tally


def _in_steps(total: int, advance: Advance) -> Callable[[float], None]:
    """Takes the share of the total that is done."""
    done = 0

    def reach(share: float) -> None:
        nonlocal done
        advance(step := round(total * share) - done)
        done += step

    return reach


def _check(path: Path, rows: Rows, start: int) -> None:
    """Of the rows from `start` on."""
    places = range(start, len(rows))
    if all(math.isnan(rows.values[row]) for row in places):
        raise UsageError(f"{path}: holds no values")
    seen: dict[tuple[Any, ...], str] = {}
    said = (
        (rows.tests[row], rows.origins[row].key, one)
        for row in places
        if (one := rows.quantities[row]).direction
    )
    for test, key, (metric, unit, direction) in dict.fromkeys(said):
        series = test, metric, key, unit and parse_unit(unit)[0]
        if direction and (first := seen.setdefault(series, direction)) != direction:
            raise UsageError(f"{path}: {metric} of {test} has two directions, {first!r} and {direction!r}")


class _Importer:
    def __init__(self, store: Store, rows: Rows, files: list[str], tally: ImportTally) -> None:
        self.store, self.rows, self.files, self.tally = store, rows, files, tally
        self.changed: dict[str, None] = {}  # the tests that got a value
        self.has_guessed = False
        self.values_seen = len(rows)
        self._fates = array("i", [0]) * len(rows)
        tally.empty = sum(map(math.isnan, rows.values))

    def documents(self, advance: Advance) -> Iterator[tuple[str, bytes]]:
        """What each file adds to each test. The store is read once for a test, however many files have it."""
        places_by_test: dict[str, array[int]] = defaultdict(partial(array, "I"))
        for row, test in enumerate(self.rows.tests):
            places_by_test[test].append(row)
        for test, places in places_by_test.items():
            yield from ((test, document) for document in self._documents_of(test, places, advance))
        self.tally.known, self.tally.conflicting = self._fates.count(KNOWN), self._fates.count(CONFLICTING)

    def _documents_of(self, test: str, places: Sequence[int], advance: Advance) -> Iterator[bytes]:
        rows = self.rows
        measured = by_time(
            array("I", (row for row in places if not math.isnan(rows.values[row]))), rows.times
        )
        if not measured:
            return
        digests = {digest[:12] for row in measured if (digest := rows.origins[row].digest)}
        stored = StoredPoints(
            self.store.each_run(test), rows.times[measured[0]], rows.times[measured[-1]], digests
        )
        self.values_seen += stored.count
        for part in _parts(measured, rows.times):
            match(rows, part, stored, self._fates)
            advance(sum(self._fates[row] < 0 for row in part))
        new_by_file: dict[int, array[int]] = defaultdict(partial(array, "I"))
        for row in measured:
            if self._fates[row] >= 0:
                new_by_file[rows.files[row]].append(row)
        for file, of_file in groupby(places, rows.files.__getitem__):
            new = new_by_file[file]
            rules = ImportRules(test, map(rows.quantities.__getitem__, of_file), stored.rules)
            for size, runs in self._runs(test, new, rules):
                yield encode_import(test, self.files[file], runs)
                advance(size)
            latest = {rows.quantities[row]: rows.times[row] for row in new}
            self.tally.notes += rules.notes(list(latest))
            for quantity, time in latest.items():
                stored.note_rule(quantity.metric, time, rules.of(quantity))
            self.has_guessed |= bool(rules.guesses)
            self.tally.added += len(new)
            if new:
                self.changed[test] = None
                if rows.origins[new[0]].digest:
                    self.tally.notes.append(
                        f"{self.files[file]} has no clear time, so it is dated now; --time gives it one."
                    )

    def _runs(self, test: str, new: Sequence[int], rules: ImportRules) -> Iterator[tuple[int, list[Any]]]:
        """In parts, each with its count of values. A metric's second row from one origin is a second run."""
        rows, latest = self.rows, None
        repeats: dict[Any, int] = {}
        for part in _parts(new, rows.times, at_most=2 * PART_VALUES):
            runs: dict[Any, dict[str, Any]] = {}
            for row in part:
                time, origin, quantity = rows.times[row], rows.origins[row], rows.quantities[row]
                if time != latest:
                    latest, repeats = time, {}
                repeat = repeats[origin, quantity.metric] = repeats.get((origin, quantity.metric), 0) + 1
                if not (run := runs.get((time, origin, repeat))):
                    run = runs[time, origin, repeat] = {
                        # For now what tells it from an equal run, in this file or in the store.
                        "id": (test, repeat + self._fates[row]),
                        "time": datetime.fromtimestamp(time, UTC),
                        **_fields(origin),
                        "metrics": {},
                        "metric_rules": {},
                    }
                if not math.isnan(commit_time := rows.commit_times[row]):
                    run["commit_time"] = commit_time
                run["metrics"][quantity.metric] = rows.values[row]
                run["metric_rules"][quantity.metric] = rules.of(quantity)
            for (time, origin, _), run in runs.items():
                digest = origin.digest or hashlib.blake2s(orjson.dumps(run)).hexdigest()
                run["id"] = strftime("%Y%m%dT%H%M%SZ-", gmtime(time)) + digest[:12]
            yield len(part), list(runs.values())


@lru_cache(maxsize=1024)
def _fields(origin: Origin) -> dict[str, Any]:
    versions = dict(pair.split("=", 1) for pair in origin.versions.split() if "=" in pair)
    fields = {**origin.key._asdict(), "commit": origin.commit, "run_id": origin.run_id}
    return {name: value for name, value in fields.items() if value} | {"versions": versions}


def _parts(
    places: Sequence[int], times: Sequence[float], at_most: float = math.inf
) -> Iterator[Sequence[int]]:
    """The rows of one time stay together, unless that would pass `at_most`."""
    start = 0
    while start < len(places):
        last = min(start + PART_VALUES, len(places)) - 1
        end = int(
            min(bisect_right(places, times[places[last]], last, key=times.__getitem__), start + at_most)
        )
        yield places[start:end]
        start = end

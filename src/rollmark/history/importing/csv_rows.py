"""Reads metrics from CSV."""

import math
import sys
from array import array
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

from rollmark.errors import did_you_mean
from rollmark.files.csv_file import CsvFile, Table
from rollmark.files.csv_values import NumberColumn, TimeColumn
from rollmark.history.importing.rows import MAX_NAME_LENGTH, Origin, Quantity, Rows, commit_or_none
from rollmark.history.run import SeriesKey

Word = TypeVar("Word")

_key = lru_cache(maxsize=1024)(SeriesKey)  # here and below, a cache lets equal rows share their memory
_ORIGIN_COLUMNS = ("hardware", "branch", "commit", "versions", "repeat_group")
_SYNONYMS = {
    **dict.fromkeys(["timestamp", "datetime", "date"], "time"),
    **dict.fromkeys(["test_name", "name"], "test"),
    **dict.fromkeys(["sha", "commit_sha"], "commit"),
    "metric_name": "metric",
    "units": "unit",
}
_DIRECTIONS = {
    **dict.fromkeys(["higher", "higher is better", "up", "throughput"], "higher"),
    **dict.fromkeys(["lower", "lower is better", "down", "latency"], "lower"),
    "none": "none",
    "": None,
}
_BOOLEANS = {
    **dict.fromkeys(["true", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "no", "n", "0", ""], False),
}


def read_csv(
    path: Path, rows: Rows, test: str | None, time: float | None, reach: Callable[[float], None]
) -> list[str]:
    """Adds to `rows`, and tells `reach` the share that is read. Returns what its author should know."""
    given = {"test": bool(test), "time": time is not None}
    required = [column for column in ("test", "metric", "time", "value") if not given.get(column)]
    file, start = CsvFile(path, required, _SYNONYMS), len(rows)
    times, commit_times, values = (
        TimeColumn("time"),
        TimeColumn("committed_at", optional=True),
        NumberColumn("value"),
    )
    for table in file.tables():
        columns, count = table.columns, len(table.lines)
        metrics = _names(table, "metric")  # first, so that a row of totals is refused for what it is
        rows.tests += [test] * count if test else map(sys.intern, _names(table, "test"))
        if time is None:
            if "date" in columns:  # beside `time`, which is then the time of day
                columns["time"] = list(map(_day_and_hour, columns["date"], columns["time"]))
            times.add(table)
        if "committed_at" in columns:
            commit_times.add(table)
        values.add(table)
        units, *texts = (columns.get(name, [""] * count) for name in ("unit", *_ORIGIN_COLUMNS))
        rows.origins += map(cache(_origin), _words(table, "smoke", _BOOLEANS), *texts)
        rows.quantities += map(cache(_quantity), metrics, units, _words(table, "direction", _DIRECTIONS))
        reach(table.lines[-1] / file.line_count)

    count = len(rows.tests) - start
    series = ((rows.tests[row], rows.quantities[row]) for row in range(start, start + count))
    rows.times += times.values() if time is None else array("d", [time]) * count
    rows.commit_times += commit_times.values() or array("d", [math.nan]) * count
    rows.values += values.values(series, is_continental=file.delimiter == ";" or times.is_dotted)
    notes = times.notes + commit_times.notes
    if lines := file.commented_out:
        more = f", with {len(lines) - 1:,} more" if len(lines) > 1 else ""
        cure = "To keep such a row, put its first cell in quotes."
        notes.append(f"{path}:{lines[0]}: a row that starts with # was left out{more}. {cure}")
    return notes


def _day_and_hour(day: str, hour: str) -> str:
    return f"{day} {hour}".strip() if len(hour) < 16 else hour


def _origin(smoke: bool, hardware: str, branch: str, commit: str, versions: str, repeat_group: str) -> Origin:
    return Origin(
        _key(smoke, hardware or None, branch or None), commit_or_none(commit), versions, repeat_group or None
    )


def _quantity(metric: str, unit: str, direction: str | None) -> Quantity:
    return Quantity(metric, unit or None, direction)


def _names(table: Table, column: str) -> list[str]:
    cells = table.columns[column]
    problem = f"{column} must be 1 to {MAX_NAME_LENGTH} characters"
    if bad := [row for row, cell in enumerate(cells) if not 0 < len(cell) <= MAX_NAME_LENGTH]:
        raise table.refuse(
            [
                (row, problem if cells[row] else f"{column} is empty; delete rows that hold no measurement")
                for row in bad
            ]
        )
    return cells


def _words(table: Table, column: str, words: dict[str, Word]) -> list[Word]:
    if column not in table.columns:
        return [words[""]] * len(table.lines)
    cells = [cell.lower().replace("_", " ") for cell in table.columns[column]]
    if bad := [(row, cell) for row, cell in enumerate(cells) if cell not in words]:
        allowed = " or ".join(dict.fromkeys(str(word).lower() for word in words.values() if word is not None))
        raise table.refuse(
            [
                (row, f"{column} {cell!r} is not {allowed}{did_you_mean(cell, words)}")
                for row, cell in bad[:100]
            ]
        )
    return [words[cell] for cell in cells]

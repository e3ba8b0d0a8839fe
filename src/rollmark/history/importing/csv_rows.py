"""Reads metrics from CSV."""

from datetime import datetime
from pathlib import Path
from typing import TypeVar

from rollmark.errors import did_you_mean
from rollmark.files.csv_file import Table, read_table
from rollmark.files.csv_values import number_column, time_column
from rollmark.history.importing.rows import MAX_NAME_LENGTH, Origin, Row, commit_or_none
from rollmark.history.run import SeriesKey

Word = TypeVar("Word")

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


def csv_rows(path: Path, test: str | None, time: datetime | None) -> list[Row]:
    required = [*([] if test else ["test"]), "metric", *([] if time else ["time"]), "value"]
    table = read_table(path, required, _SYNONYMS)
    columns, count = table.columns, len(table.lines)
    if "date" in columns:  # beside `time`, which is then the time of day
        days_and_hours = zip(columns["date"], columns["time"], strict=True)
        columns["time"] = [
            f"{day} {hour}".strip() if len(hour) < 16 else hour for day, hour in days_and_hours
        ]

    def optional(name: str) -> list[str | None]:
        return [cell or None for cell in columns.get(name, [""] * count)]

    metrics = _names(table, "metric")  # first, so that a row of totals is refused for what it is
    keys = map(SeriesKey, _words(table, "smoke", _BOOLEANS), optional("hardware"), optional("branch"))
    origins = map(
        Origin,
        [test] * count if test else _names(table, "test"),
        [time] * count if time else time_column(table, "time"),
        keys,
        map(commit_or_none, columns.get("commit", [""] * count)),
        columns.get("versions", [""] * count),
        _optional_times(table, "committed_at"),
        optional("repeat_group"),
    )
    values, directions = number_column(table, "value"), _words(table, "direction", _DIRECTIONS)
    return list(map(Row, origins, metrics, values, optional("unit"), directions))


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
    cells = [cell.lower().replace("_", " ") for cell in table.columns.get(column, [""] * len(table.lines))]
    if bad := [(row, cell) for row, cell in enumerate(cells) if cell not in words]:
        allowed = " or ".join(dict.fromkeys(str(word).lower() for word in words.values() if word is not None))
        raise table.refuse(
            [
                (row, f"{column} {cell!r} is not {allowed}{did_you_mean(cell, words)}")
                for row, cell in bad[:100]
            ]
        )
    return [words[cell] for cell in cells]


def _optional_times(table: Table, column: str) -> list[datetime | None]:
    cells = table.columns.get(column, [])
    if not (filler := next(filter(None, cells), None)):
        return [None] * len(table.lines)
    table.columns[column] = [cell or filler for cell in cells]
    return [time if cell else None for cell, time in zip(cells, time_column(table, column), strict=True)]

"""Reads metrics that were measured elsewhere: CSV, and the result files of Ray's release tests."""

import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.csv_file import Table, read_table
from rollmark.files.csv_values import number_column, parse_time, time_column
from rollmark.files.text import read_text
from rollmark.history.run import SeriesKey
from rollmark.metrics import read_metrics

Word = TypeVar("Word")

MAX_NAME_LENGTH = 500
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


class Origin(NamedTuple):
    """What the rows of one run have in common."""

    test: str
    time: datetime
    key: SeriesKey
    commit: str | None = None
    versions: str = ""  # ray=2.61.0 torch=2.13.0
    digest: str | None = None  # of a file that carries no time, to know it again by


class Row(NamedTuple):
    origin: Origin
    metric: str
    value: float | None
    unit: str | None
    direction: str | None  # higher, lower or none; None if the file does not say


def read_rows(path: Path, test: str | None, time: datetime | None) -> list[Row]:
    """`test` and `time` stand in for what the file does not hold."""
    rows = _result_rows(path, test, time) if path.suffix.lower() == ".json" else _csv_rows(path, test, time)
    if not any(row.value is not None for row in rows):
        raise UsageError(f"{path}: holds no values")
    return rows


def _csv_rows(path: Path, test: str | None, time: datetime | None) -> list[Row]:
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
        optional("commit"),
        columns.get("versions", [""] * count),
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


def _result_rows(path: Path, test: str | None, time: datetime | None) -> list[Row]:
    result = _read_object(path)
    # Ray keeps these as release_logs/2.6.0/stress_tests/NAME.json; copies are often NAME.2.6.0.json.
    name, version = re.fullmatch(r"(.+?)(?:[._-](\d+\.\d+\.\d+))?", path.stem, re.DOTALL).groups()  # type: ignore[union-attr]
    folders = [part for part in path.parts[-4:-1] if re.fullmatch(r"\d+\.\d+\.\d+\w*", part)]
    version = version or (folders[-1] if folders else None)
    time = time or _heartbeat(result)
    content = json.dumps([version, result], sort_keys=True).encode()
    origin = Origin(
        test or name,
        time or datetime.now(UTC),
        SeriesKey(result.get("smoke_test") is True, None, None),
        versions=f"ray={version}" if version else "",
        digest=None if time else hashlib.sha256(content).hexdigest(),
    )
    return [
        Row(origin, name, metric.value, metric.unit, metric.direction or "none")
        for name, metric in read_metrics(result).items()
    ]


def _read_object(path: Path) -> dict[str, Any]:
    try:
        result = json.loads(read_text(path))
        read_metrics(result if isinstance(result, dict) else {})  # recurses deeper than the parser
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path}: nested too deeply, or holds an absurdly long number") from None
    if not isinstance(result, dict):
        raise UsageError(f"{path}: a result file is a JSON object; to move a history, use `history --csv`")
    return result


def _heartbeat(result: dict[str, Any]) -> datetime | None:
    try:
        return parse_time(str(result.get("last_update", "")))
    except ValueError:
        return None

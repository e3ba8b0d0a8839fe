"""Reads JSON: a script's result file, or pytest-benchmark's. The files of other tools are refused."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from time import time as now
from typing import Any

from rollmark.errors import UsageError
from rollmark.files.text import read_text
from rollmark.files.times import parse_time
from rollmark.history.importing.pytest_benchmark import is_pytest_benchmark, read_benchmarks
from rollmark.history.importing.rows import Origin, Quantity, Rows
from rollmark.history.run import SeriesKey
from rollmark.metrics import OWN_KEY, non_numbers, read_metrics, unread_entries

_RESULT_MARKS = {"perf_metrics", "last_update", OWN_KEY}
_TIME_KEYS = ("last_update", "datetime", "date", "timestamp")
_OTHER_TOOLS = {
    "asv": {"commit_hash", "results"},
    "github-action-benchmark": {"entries", "lastUpdate"},
    "Google Benchmark": {"context", "benchmarks"},
}
_CURE = "convert it to CSV with the columns test, metric, time and value"


def read_json(path: Path, rows: Rows, test: str | None, time: float | None) -> list[str]:
    """Adds to `rows`. Returns what its author should know."""
    content = _read_object(path)
    if not _RESULT_MARKS & content.keys():
        if is_pytest_benchmark(content):
            read_benchmarks(content, path, rows, test, time)
            return []
        _refuse_other_tools(content, path)
    _read_result(content, path, rows, test, time)
    return [f"{path}: {note}." for note in (*unread_entries(content), *_quoted_numbers(content))]


def _quoted_numbers(result: dict[str, Any]) -> Iterator[str]:
    """They are not guessed at, since text such as "3.11" may as well be a version."""
    imported = {*read_metrics(result), *_TIME_KEYS}
    for name, value in non_numbers(result).items():
        if name not in imported and isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value):
            yield f"{name} is in quotes, so it was taken for text and left out"


def _refuse_other_tools(content: dict[str, Any], path: Path) -> None:
    for tool, keys in _OTHER_TOOLS.items():
        if keys <= content.keys():
            raise UsageError(f"{path}: the format of {tool} is not read; {_CURE}")
    if place := _list_of_objects(content):
        raise UsageError(
            f"{path}: {place!r} is a list of objects, whose numbers would be known only by position; {_CURE}"
        )
    if {name.rpartition("/")[2] for name in read_metrics(content)} <= {"version", *_TIME_KEYS}:
        raise UsageError(f"{path}: holds no values")


def _list_of_objects(content: dict[str, Any]) -> str | None:
    for key, value in content.items():
        if isinstance(value, list) and any(isinstance(item, dict) and read_metrics(item) for item in value):
            return key
        if isinstance(value, dict) and (inner := _list_of_objects(value)):
            return f"{key}/{inner}"
    return None


def _read_result(
    result: dict[str, Any], path: Path, rows: Rows, test: str | None, time: float | None
) -> None:
    # Ray keeps these as release_logs/2.6.0/stress_tests/NAME.json; copies are often NAME.2.6.0.json.
    name, version = re.fullmatch(r"(.+?)(?:[._-](\d+\.\d+\.\d+))?", path.stem, re.DOTALL).groups()  # type: ignore[union-attr]
    folders = [part for part in path.parts[-4:-1] if re.fullmatch(r"\d+\.\d+\.\d+\w*", part)]
    version = version or (folders[-1] if folders else None)
    times = {key: when for key in _TIME_KEYS if key in result and (when := _time_or_none(result[key]))}
    time = next(iter(times.values()), None) if time is None else time
    content = json.dumps([version, result], sort_keys=True).encode()
    origin = Origin(
        SeriesKey(result.get("smoke_test") is True, None, None),
        versions=f"ray={version}" if version else "",
        digest=None if time is not None else hashlib.sha256(content).hexdigest(),
    )
    values = {
        Quantity(metric, one.unit, one.direction or "none"): one.value
        for metric, one in read_metrics(result).items()
        if metric not in times
    }
    rows.add_run(test or name, round(now(), 6) if time is None else time, origin, values)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
        read_metrics(content if isinstance(content, dict) else {})  # recurses deeper than the parser
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path}: nested too deeply, or holds an absurdly long number") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path}: a result file is a JSON object; to move a history, use `history --csv`")
    return content


def _time_or_none(value: Any) -> float | None:
    try:
        return parse_time(str(value))
    except ValueError:
        return None

"""The result file: how a script tells the runner what it measured.

It is a JSON object at `$TEST_OUTPUT_JSON`. Outside a suite the variable is unset and nothing is written.
"""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from rollmark.files.atomic import is_stream, write_atomically
from rollmark.files.result_file import ResultFile

RESULT_VARIABLE = "TEST_OUTPUT_JSON"
SMOKE_VARIABLE = "IS_SMOKE_TEST"
PAIR_VARIABLE = "ROLLMARK_PAIR"
CPU_FALLBACK_VARIABLE = "ROLLMARK_CPU_FALLBACK"
# Under this key: curves, floors, stand_ins, random_play, notes, skipped, skipped_parts, infra_error and
# kills_nodes. None is a metric.
OWN_KEY = "rollmark"
# Files beside the result that become artifacts: each holds a few of a rollout's episodes.
SAMPLE_FILES, SAMPLE_FORMAT, MAX_SAMPLES = "rollout-sample-*.json", 1, 8
MAX_LISTED_NUMBERS = 32  # a longer list is raw samples, not named measurements

Direction = Literal["higher", "lower"]
_PERF_TYPES: dict[Direction, str] = {"higher": "THROUGHPUT", "lower": "LATENCY"}
_RESULT_FILE = ResultFile()


@dataclass(frozen=True)
class Metric:
    value: float | None  # None stands for NaN and infinity, which JSON lacks
    unit: str | None = None
    direction: Direction | None = None


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float | None]


@dataclass(frozen=True)
class Curve:
    """A chart of one run: a line per seed, or a line per latency percentile."""

    name: str
    kind: Literal["learning", "stress"]
    x_label: str
    y_label: str
    lines: Sequence[Line]
    threshold: float | None = None


def report_metric(
    name: str, value: float, *, unit: str | None = None, direction: Direction | None = None
) -> None:
    """Records a number for the running test, and refreshes its heartbeat. Outside a suite it does nothing.

    Args:
        name: The metric's name. Reporting it again replaces the value.
        value: The number. NaN and infinity are stored as missing, and so are `True` and `False`.
        unit: What is shown after the value.
        direction: `"higher"` or `"lower"`, whichever is better. Only a metric that has one raises alarms.

    Raises:
        ValueError: If `direction` is anything else.

    Example:
        >>> rollmark.report_metric("ppo/steps_per_s", 5400, unit="steps/s", direction="higher")
    """
    report_metrics(
        {name: Metric(value if isinstance(json_safe(value), bool) else float(value), unit, direction)}
    )


def report_metrics(metrics: Mapping[str, Metric]) -> None:
    entries = [_perf_entry(name, metric) for name, metric in metrics.items()]
    if (path := _result_path()) and not is_stream(path):
        with _locked(path):
            if _RESULT_FILE.patch(path, json_safe(entries)):
                return
    with editing_result() as result:
        others = [old for old in result.get("perf_metrics", []) if old["perf_metric_name"] not in metrics]
        result["perf_metrics"] = others + entries


def comparison_pair() -> int | None:
    """Under `rollmark compare`, the number of this run's pair, from 0. Both sides take seeds from it."""
    pair = os.environ.get(PAIR_VARIABLE, "")
    return int(pair) if pair.isdecimal() else None


def report_floor(metric: str, value: float) -> None:
    """The metric's value with no learning. A comparison gives changes as shares of the gain over it."""
    with editing_result() as result:
        result.setdefault(OWN_KEY, {}).setdefault("floors", {})[metric] = value


def report_stand_in(metric: str, stand_in: str) -> None:
    """A nightly run reports `metric`, and a comparison measures `stand_in` in its place."""
    with editing_result() as result:
        result.setdefault(OWN_KEY, {}).setdefault("stand_ins", {})[metric] = stand_in


def report_random_play(metrics: Sequence[str]) -> None:
    """These are scores of random play, so a comparison does not take a rise for good news."""
    with editing_result() as result:
        result.setdefault(OWN_KEY, {}).setdefault("random_play", []).extend(metrics)


def report_curve(curve: Curve) -> None:
    with editing_result() as result:
        own = result.setdefault(OWN_KEY, {})
        own["curves"] = [old for old in own.get("curves", []) if old["name"] != curve.name] + [asdict(curve)]


def report_note(note: str) -> None:
    """Adds a sentence to the running test's record and summary. Outside a suite it does nothing.

    Args:
        note: What a reader of the result should know.

    Example:
        >>> rollmark.report_note("Half of the tasks were left out to save time.")
    """
    with editing_result() as result:
        result.setdefault(OWN_KEY, {}).setdefault("notes", []).append(note)


def report_skip(reason: str, *, part: str | None = None) -> None:
    """Records that the running test, or a part of it, cannot run here. Outside a suite it does nothing.

    It does not end the script, which must still exit with 0.

    Args:
        reason: What is missing.
        part: The name of the part. Without it the whole test's status is `skipped`.

    Example:
        >>> rollmark.report_skip("MODEL_URL names no engine", part="terminus-2")
    """
    with editing_result() as result:
        own = result.setdefault(OWN_KEY, {})
        if part is None:
            own["skipped"] = reason
        else:
            own.setdefault("skipped_parts", {})[part] = reason


def report_infra_error(reason: str) -> None:
    """The script is about to exit non-zero through no fault of the code under test."""
    with editing_result() as result:
        result.setdefault(OWN_KEY, {})["infra_error"] = reason


def report_node_kill() -> None:
    """The script ends nodes on purpose, so a lost node does not excuse its failure."""
    with editing_result() as result:
        result.setdefault(OWN_KEY, {})["kills_nodes"] = True


@contextmanager
def editing_result() -> Iterator[dict[str, Any]]:
    """Yield the result so far; it is written back with a fresh heartbeat."""
    if not (path := _result_path()):
        yield {}
        return
    if is_stream(path):  # it cannot be read back, and has no room beside it for a lock
        result: dict[str, Any] = {}
        yield result
        write_atomically(path, json.dumps(json_safe(result)).encode() + b"\n")
        return
    with _locked(path):
        result = json.loads(path.read_bytes() or b"{}") if path.exists() else {}
        yield result
        _RESULT_FILE.write(path, json_safe(result))


def _result_path() -> Path | None:
    return Path(location) if (location := os.environ.get(RESULT_VARIABLE)) else None


def _locked(path: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(path.with_name(f".{path.name}.lock"))


def json_safe(value: Any) -> Any:
    """The value in strict JSON's types: NumPy values unwrapped, NaN and infinity as None."""
    if isinstance(value, Mapping):
        return {json_safe(str(key)): json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if hasattr(value, "tolist"):
        return json_safe(value.tolist())
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a lone surrogate has no UTF-8 form
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_metrics(result: Mapping[str, Any]) -> dict[str, Metric]:
    """Every number in a result, named by its path (`stats/ppo/reward`), and every `perf_metrics` entry."""
    metrics = {name: Metric(_finite(value)) for name, value in _measured(result) if _is_number(value)}
    for name, entry in _perf_entries(result):
        unit = entry.get("perf_metric_unit")
        metrics[name] = Metric(
            _finite(entry.get("perf_metric_value")),
            str(unit) if unit else None,
            _direction_of(entry),
        )
    return metrics


def read_own(result: Mapping[str, Any] | None, key: str, kind: type) -> Any:
    """What the script reported under OWN_KEY, or an empty value if that is not of this kind."""
    own = (result or {}).get(OWN_KEY)
    value = own.get(key) if isinstance(own, dict) else None
    return value if isinstance(value, kind) else kind()


def unread_entries(result: Mapping[str, Any]) -> Iterator[str]:
    """A note on each `perf_metrics` entry that will raise no alarm, though its author meant it to."""
    entries = result.get("perf_metrics")
    for number, entry in enumerate(entries if isinstance(entries, list) else [], 1):
        if not _has_name(entry):
            yield f"entry {number} of perf_metrics has no perf_metric_name, and was left out"
        elif entry.get("perf_metric_type") and not _direction_of(entry):
            name, kind = entry["perf_metric_name"], entry["perf_metric_type"]
            yield f"the type of {name} is {kind!r}, and only THROUGHPUT or LATENCY gives it a direction"


def non_numbers(result: Mapping[str, Any]) -> dict[str, Any]:
    """The values that would be metrics if they were numbers, by the same names."""
    listed = ((name, entry.get("perf_metric_value")) for name, entry in _perf_entries(result))
    return {name: value for name, value in (*_measured(result), *listed) if not _is_number(value)}


_NOT_MEASURED = (OWN_KEY, "perf_metrics", "last_update")


def _perf_entry(name: str, metric: Metric) -> dict[str, Any]:
    entry: dict[str, Any] = {"perf_metric_name": name, "perf_metric_value": metric.value}
    if metric.direction is not None:
        if metric.direction not in _PERF_TYPES:
            raise ValueError(f"direction must be 'higher' or 'lower', not {metric.direction!r}")
        entry["perf_metric_type"] = _PERF_TYPES[metric.direction]
    if metric.unit:
        entry["perf_metric_unit"] = metric.unit
    return entry


def _perf_entries(result: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    entries = result.get("perf_metrics")
    for entry in entries if isinstance(entries, list) else []:
        if _has_name(entry):
            yield str(entry["perf_metric_name"]), entry


def _has_name(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.get("perf_metric_name") not in (None, "")


def _direction_of(entry: Mapping[str, Any]) -> Direction | None:
    written = str(entry.get("perf_metric_type")).strip().upper()
    return next((direction for direction, kind in _PERF_TYPES.items() if kind == written), None)


def _measured(result: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    return _leaves({key: value for key, value in result.items() if key not in _NOT_MEASURED}, "")


def _leaves(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and len(value) <= MAX_LISTED_NUMBERS:
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{prefix}{key}/")
    else:
        yield prefix.removesuffix("/"), value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _finite(value: Any) -> float | None:
    if isinstance(value, bool):
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None

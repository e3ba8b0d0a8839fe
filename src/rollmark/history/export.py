"""Series as rows of a table: a row per run and metric."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import orjson

from rollmark.files.csv_file import write_table
from rollmark.history.run import iso_time
from rollmark.history.series import Series

POINT_COLUMNS = (
    *("test", "metric", "time", "value", "unit", "direction"),
    *("smoke", "hardware", "branch", "commit", "versions", "status", "run"),
    *("committed_at", "repeat_group"),
)


def points(series: Series) -> Iterator[dict[str, Any]]:
    """A row per run, by time and in the series' unit, with the keys POINT_COLUMNS."""
    samples = (sample for position in range(len(series.runs)) for sample in series.samples(position))
    for run, value in sorted(samples, key=lambda sample: sample[0].time):
        yield {
            "test": series.test,
            "metric": series.metric,
            "time": iso_time(run.time),
            "value": value,
            "unit": series.rule.unit,
            "direction": series.rule.direction,
            "smoke": run.smoke,
            "hardware": run.hardware,
            "branch": run.branch,
            "commit": run.commit,
            "versions": run.versions,
            "status": run.status,
            "run": run.id,
            "committed_at": None if run.commit_time is None else iso_time(run.commit_time),
            "repeat_group": run.run_id,
        }


def write_json(file: TextIO, found: Iterable[Series]) -> None:
    """A list, with a row on each line."""
    rows = (orjson.dumps(point).decode() for series in found for point in points(series))
    file.write("[\n" + next(rows, ""))  # a bad selection raises here, before anything is out
    file.writelines(f",\n{row}" for row in rows)
    file.write("\n]\n")


def write_csv(file: TextIO, found: Iterable[Series]) -> None:
    rows = (_as_cells(point) for series in found for point in points(series))
    first = list(islice(rows, 1))  # a bad selection raises here, before the header is out
    write_table(file, POINT_COLUMNS, chain(first, rows))


def _as_cells(point: dict[str, Any]) -> Iterable[object]:
    point["direction"] = point["direction"] or "none"  # an empty cell would be read back as `higher`
    point["smoke"] = str(point["smoke"]).lower()
    point["versions"] = " ".join(f"{name}={version}" for name, version in point["versions"].items())
    return point.values()

"""The history as a pandas DataFrame."""

import os

import pandas as pd

from rollmark.history.export import POINT_COLUMNS, points
from rollmark.history.series import read_series
from rollmark.history.store.store import open_store


def load_history(
    store: str | os.PathLike[str] = ".rollmark",
    *,
    test: str | None = None,
    metric: str | None = None,
    branch: str | None = None,
) -> pd.DataFrame:
    """A row per run and metric, with the columns of `rollmark history --json`.

    `store` is a folder or `s3://bucket/prefix`; `test` and `metric` may be globs. Times are in UTC.
    """
    found = read_series(open_store(os.fspath(store)), test, metric, branch)
    frame = pd.DataFrame([point for series in found for point in points(series)], columns=POINT_COLUMNS)
    for column in ("time", "committed_at"):
        frame[column] = pd.to_datetime(frame[column], format="ISO8601", utc=True)
    return frame.astype({"value": float, "smoke": bool})

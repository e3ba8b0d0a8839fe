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
    """Reads a store's metrics into a pandas DataFrame.

    Args:
        store: A folder, `s3://bucket/prefix` or `git:REMOTE#BRANCH`.
        test: Only the tests that match this name or glob.
        metric: Only the metrics that match this name or glob.
        branch: Only this branch's series.

    Returns:
        A row for each run and metric, with the columns of `rollmark history --json`. Times are in UTC.

    Raises:
        UsageError: If `store` is none of those, or a pattern matches nothing.
        InfraError: If the store cannot be reached.

    Example:
        >>> frame = rollmark.load_history(".rollmark", test="rollouts", metric="speed")
        >>> speeds = frame.set_index("time")["value"]
    """
    found = read_series(open_store(os.fspath(store)), test, metric, branch)
    frame = pd.DataFrame([point for series in found for point in points(series)], columns=POINT_COLUMNS)
    for column in ("time", "committed_at"):
        frame[column] = pd.to_datetime(frame[column], format="ISO8601", utc=True)
    return frame.astype({"value": float, "smoke": bool})

"""What every format is read into."""

from datetime import datetime
from typing import NamedTuple

from rollmark.history.run import SeriesKey

MAX_NAME_LENGTH = 500
_NO_COMMIT = {"", "-", "n/a", "na", "none", "null", "unknown", "unversioned", "head"}


class Origin(NamedTuple):
    """What the rows of one run have in common."""

    test: str
    time: datetime
    key: SeriesKey
    commit: str | None = None
    versions: str = ""  # ray=2.61.0 torch=2.13.0
    commit_time: datetime | None = None
    run_id: str | None = None
    digest: str | None = None  # of a file that carries no time, to know it again by


class Row(NamedTuple):
    origin: Origin
    metric: str
    value: float | None
    unit: str | None
    direction: str | None  # higher, lower or none; None if the file does not say


def commit_or_none(text: str) -> str | None:
    """Runs that share a commit are kept together, so a placeholder must not pass for one."""
    return None if text.lower() in _NO_COMMIT else text

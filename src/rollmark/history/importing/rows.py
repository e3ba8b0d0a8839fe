"""What every format is read into."""

import math
from array import array
from collections.abc import Mapping
from typing import NamedTuple

from rollmark.history.run import SeriesKey
from rollmark.metrics import json_safe

MAX_NAME_LENGTH = 500
_NO_COMMIT = {"", "-", "n/a", "na", "none", "null", "unknown", "unversioned", "head"}


class Origin(NamedTuple):
    """What the rows of one run have in common, beside their test and their times."""

    key: SeriesKey
    commit: str | None = None
    versions: str = ""  # ray=2.61.0 torch=2.13.0
    run_id: str | None = None
    digest: str | None = None  # of a file that carries no time, to know it again by


class Quantity(NamedTuple):
    metric: str
    unit: str | None
    direction: str | None  # higher, lower or none; None if the file does not say


class Rows:
    """The values of an import, by column, since there may be millions. NaN stands for a missing number."""

    def __init__(self) -> None:
        self.tests: list[str] = []
        self.origins: list[Origin] = []
        self.quantities: list[Quantity] = []
        self.times = array("d")
        self.commit_times = array("d")
        self.values = array("d")
        self.files = array("I")  # each row's place among the files; the importer fills it in

    def __len__(self) -> int:
        return len(self.values)

    def add_run(
        self,
        test: str,
        time: float,
        origin: Origin,
        values: Mapping[Quantity, float | None],
        commit_time: float | None = None,
    ) -> None:
        """JSON and file names can hold lone surrogates, which could not be stored."""
        origin = Origin(SeriesKey(*json_safe(origin.key)), *json_safe(origin[1:]))
        self.tests += [json_safe(test)] * len(values)
        self.origins += [origin] * len(values)
        self.quantities += (Quantity(*json_safe(quantity)) for quantity in values)
        self.times.extend([time] * len(values))
        self.commit_times.extend([math.nan if commit_time is None else commit_time] * len(values))
        self.values.extend(math.nan if value is None else value for value in values.values())


def commit_or_none(text: str) -> str | None:
    """Runs that share a commit are kept together, so a placeholder must not pass for one."""
    return None if text.lower() in _NO_COMMIT else text

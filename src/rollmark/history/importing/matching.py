"""Which of a test's rows are new. A time can hold several runs, so they are matched one for one."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from rollmark.history.importing.rows import Rows
from rollmark.history.run import Run
from rollmark.history.units import convert

KNOWN, CONFLICTING = -1, -2  # the fate of a new row is a count instead: of the values that its point had
_ROUNDING = 1e-12  # what a conversion or a spreadsheet may change


def by_time(places: Sequence[int], times: Sequence[float]) -> Sequence[int]:
    if all(times[earlier] <= times[later] for earlier, later in pairwise(places)):  # a sort takes much memory
        return places
    return array("I", sorted(places, key=times.__getitem__))


class StoredPoints:
    """What a store holds of a test. Of its points, only those from `first` to `last` are kept, by column."""

    def __init__(self, runs: Iterable[Run], first: float, last: float, digests: set[str]) -> None:
        self.rules: dict[str, tuple[float, dict[str, Any]]] = {}  # each metric's latest, with its time
        self.digests: set[str] = set()  # those of `digests` that are stored
        self.count = 0
        self._times, self._values, self._ids = array("d"), array("d"), array("q")
        self._sources: list[Hashable] = []
        self._quantities: list[tuple[str, str | None]] = []
        shared: dict[Any, Any] = {}
        source = None
        for run in runs:
            self.count += len(run.values)
            if run.id[-12:] in digests:
                self.digests.add(run.id[-12:])
            key = run.smoke, run.hardware, run.branch
            if source != (key, run.commit):
                source = shared.setdefault(key, key), run.commit
            for metric, value in zip(run.metric_names, run.values, strict=True):
                self.note_rule(metric, run.time, rule := run.rules.get(metric, {}))
                if first <= run.time <= last:
                    quantity = metric, rule.get("unit")
                    self._times.append(run.time)
                    self._values.append(math.nan if value is None else value)
                    self._ids.append(hash(run.id))
                    self._sources.append(source)
                    self._quantities.append(shared.setdefault(quantity, quantity))
        self._order = by_time(range(len(self._times)), self._times)
        self._times = array("d", map(self._times.__getitem__, self._order))

    def note_rule(self, metric: str, time: float, rule: dict[str, Any]) -> None:
        if metric not in self.rules or time >= self.rules[metric][0]:
            self.rules[metric] = time, rule

    def points_at(self, time: float) -> "_Points | None":
        start = bisect_left(self._times, time)
        if not (places := self._order[start : bisect_right(self._times, time, start)]):
            return None
        points, seen = _Points(), set()
        for at in places:
            metric, unit = self._quantities[at]
            if (point := hash((self._ids[at], metric))) not in seen:  # a copy of a run counts once
                seen.add(point)
                points.add((self._sources[at], metric), unit, self._values[at])
        return points


Point = tuple[Hashable, str]  # a series' key and a commit, and a metric


class _Points:
    """Those of one time."""

    def __init__(self) -> None:
        self.counts: dict[Point, int] = {}
        self._values: dict[Point, dict[str | None, dict[str, int]]] = defaultdict(dict)  # by unit

    def add(self, point: Point, unit: str | None, value: float) -> None:
        self.counts[point] = self.counts.get(point, 0) + 1
        values, rounded = self._values[point].setdefault(unit, {}), _rounded(value)
        values[rounded] = values.get(rounded, 0) + 1

    def like(self, point: Point, unit: str | None, value: float) -> Iterator[tuple[Hashable, int]]:
        """Each value that it could be, with how many points have that."""
        for its_unit, values in self._values.get(point, {}).items():
            if (converted := convert(value, unit, its_unit)) is not None:
                for nudge in (1, 1 - _ROUNDING, 1 + _ROUNDING):
                    if count := values.get(rounded := _rounded(converted * nudge)):
                        yield (point, its_unit, rounded), count


def _rounded(value: float) -> str:
    return f"{value + 0.0:.11e}"


def match(rows: Rows, places: Sequence[int], stored: StoredPoints, fates: "array[int]") -> None:
    """Sets the fate of the rows at `places`, which are by time. A file's new rows count for the next file."""
    for time, group in groupby(places, rows.times.__getitem__):
        alike, points = array("I", group), stored.points_at(time)
        if not (points or rows.origins[alike[0]].digest) and rows.files[alike[0]] == rows.files[alike[-1]]:
            continue
        points = points or _Points()
        for file, of_file in groupby(alike, rows.files.__getitem__):
            new = _match_file(rows, of_file, points, stored.digests, fates)
            if file == rows.files[alike[-1]]:
                continue  # no later file needs its rows
            for row in new:
                points.add(_point(rows, row), rows.quantities[row].unit, rows.values[row])


def _match_file(
    rows: Rows, places: Iterable[int], points: _Points, digests: set[str], fates: "array[int]"
) -> Sequence[int]:
    """Returns the rows that are new."""
    taken: dict[Hashable, int] = defaultdict(int)  # by point, and by value
    unknown, new = array("I"), array("I")
    for row in places:
        point, digest = _point(rows, row), rows.origins[row].digest
        for same, count in points.like(point, rows.quantities[row].unit, rows.values[row]):
            if taken[same] < count:
                taken[same] += 1
                taken[point] += 1
                fates[row] = KNOWN
                break
        else:
            if digest and digest[:12] in digests:
                fates[row] = KNOWN
            else:
                unknown.append(row)
    for row in unknown:
        if taken[point := _point(rows, row)] < (count := points.counts.get(point, 0)):
            taken[point] += 1
            fates[row] = CONFLICTING
        else:
            fates[row] = count
            new.append(row)
    digests.update(digest[:12] for row in new if (digest := rows.origins[row].digest))
    return new


def _point(rows: Rows, row: int) -> Point:
    origin = rows.origins[row]
    return (origin.key, origin.commit), rows.quantities[row].metric

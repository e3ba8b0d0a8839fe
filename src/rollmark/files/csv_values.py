"""Numbers and times in a CSV column. The whole column settles its spelling; doubt is an error."""

import math
import re
import unicodedata
from array import array
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from functools import partial
from itertools import combinations, filterfalse

from rollmark.errors import UsageError
from rollmark.files.csv_file import Table
from rollmark.files.times import ORDERS, PLAIN_MARKS, has_year_last, read_plain_time, read_time

Reader = Callable[[str], float]  # raises ValueError

_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "infinity"}
# By decimal mark. Digits are grouped by the other mark or by spaces, in threes or the Indian way.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{other} ]\d{{2,3}})*[{other} ]\d{{3}}|\d*)(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_DOTTED_DATE = re.compile(r"\b\d+\. ?\d{1,2}\. ?\d")


class _SpeltColumn:
    """Takes a file's tables in turn, and keeps the column in each spelling that has read all of it."""

    kind: str
    fix: str

    def __init__(self, name: str, plain: Reader | None, spellings: dict[str, Reader]) -> None:
        """`plain` reads the cells that are the same in every spelling."""
        self.name, self._plain, self._spellings = name, plain, spellings
        self.readings = {spelling: array("d") for spelling in spellings}
        self.doubts: dict[tuple[str, str], tuple[str, float, float]] = {}  # where two first differ, and how

    def add(self, table: Table) -> set[str]:
        """Returns the cells that were not plain."""
        cells = table.columns[self.name]
        others = set(cells)
        plain = _read_all(others, self._plain) if self._plain else {}
        others -= plain.keys()
        read = {spelling: _read_all(others, self._spellings[spelling]) for spelling in self.readings}
        self.readings = {one: held for one, held in self.readings.items() if len(read[one]) == len(others)}
        if not self.readings:
            bad = others - max(read.values(), key=len).keys()
            raise table.refuse([(row, self._problem(cell)) for row, cell in enumerate(cells) if cell in bad])
        for spelling, values in self.readings.items():
            value_of = plain | read[spelling]
            values.extend([value_of[cell] for cell in cells])
        for one, other in combinations(self.readings, 2):
            if (one, other) not in self.doubts and read[one] != read[other]:
                differing = {cell for cell in others if _differ(read[one][cell], read[other][cell])}
                row, cell = next((row, cell) for row, cell in enumerate(cells) if cell in differing)
                place = f"{table.path}:{table.lines[row]}: {self.name} {cell!r}"
                self.doubts[one, other] = place, read[one][cell], read[other][cell]
        return others

    def _problem(self, cell: str) -> str:
        readable = any(_read_all([cell], spelling) for spelling in self._spellings.values())
        why = f"is spelled unlike the rest of its column; {self.fix}" if readable else f"is not a {self.kind}"
        return f"{self.name} {cell[:60]!r} {why}"

    def _only_reading(self, shown: Callable[[float], object]) -> "array[float]":
        for pair in combinations(self.readings, 2):
            if pair in self.doubts:
                place, one, other = self.doubts[pair]
                raise UsageError(f"{place} could be {shown(one)} or {shown(other)}; {self.fix}")
        return next(iter(self.readings.values()))


class NumberColumn(_SpeltColumn):
    """NaN stands for an empty or N/A cell. `12%` is 0.12, as in a spreadsheet."""

    kind = "number"
    fix = "write one decimal mark throughout and no thousands separator, and 1.2340 for a decimal like 1.234"

    def __init__(self, name: str) -> None:
        super().__init__(name, None, {mark: partial(_number, mark) for mark in _NUMBERS})
        self._has_commas = False

    def add(self, table: Table) -> set[str]:
        self._has_commas |= "," in "".join(cells := super().add(table))
        return cells

    def values(self, series: Iterable[Hashable], *, is_continental: bool) -> "array[float]":
        """1.210 is a decimal, unless the file's other habits or the rest of its series say otherwise."""
        rests_on_series = len(self.readings) > 1 and self.doubts and not (is_continental or self._has_commas)
        if rests_on_series and not _fit_better_as_thousands(series, self.readings["."], self.readings[","]):
            del self.readings[","]
        return self._only_reading(float)


def _fit_better_as_thousands(
    series: Iterable[Hashable], as_decimals: Iterable[float], as_thousands: Iterable[float]
) -> bool:
    """As 1.210 does beside 988."""
    least_dotted: dict[Hashable, float] = {}
    most_whole: dict[Hashable, float] = {}
    for one, decimal, thousands in zip(series, map(abs, as_decimals), map(abs, as_thousands), strict=True):
        if decimal < thousands:
            least_dotted[one] = min(decimal, least_dotted.get(one, decimal))
        elif decimal > most_whole.get(one, 0):
            most_whole[one] = decimal
    return any(most_whole.get(one, 0) > least * math.sqrt(1000) for one, least in least_dotted.items())


class TimeColumn(_SpeltColumn):
    """In Unix seconds. If it is optional, NaN stands for an empty cell."""

    kind = "date"
    fix = "write dates as YYYY-MM-DD"

    def __init__(self, name: str, *, optional: bool = False) -> None:
        def plain(cell: str) -> float:
            return math.nan if optional and not cell else read_plain_time(cell)

        super().__init__(name, plain, {order: partial(read_time, order=order) for order in ORDERS})
        self.is_dotted = False
        self.notes: list[str] = []

    def add(self, table: Table) -> set[str]:
        self.is_dotted |= any(map(_DOTTED_DATE.match, cells := super().add(table)))
        return cells

    def values(self) -> "array[float]":
        usual = next(iter(self.readings))
        doubt = "ymd" in self.readings and self.doubts.get((usual, "ymd"))
        if doubt and has_year_last(_bounds(self.readings[usual]), _bounds(self.readings["ymd"])):
            del self.readings["ymd"]
            self.notes.append(f"{doubt[0]} was read as {_shown(doubt[1])}, with the year last.")
        return self._only_reading(_shown)


def _differ(one: float, other: float) -> bool:
    return one != other and not (math.isnan(one) and math.isnan(other))


def _bounds(times: "array[float]") -> tuple[float, float]:
    return min(filterfalse(math.isnan, times)), max(filterfalse(math.isnan, times))


def _shown(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}"


def _read_all(cells: Iterable[str], reader: Reader) -> dict[str, float]:
    read = {}
    for cell in cells:
        try:  # noqa: SIM105, since `suppress` would double the time of a large file
            read[cell] = reader(cell)
        except ValueError:
            pass
    return read


def _number(mark: str, cell: str) -> float:
    if mark == "." or "." not in cell:
        try:  # the usual case, many times quicker
            return number if math.isfinite(number := float(cell)) else math.nan
        except ValueError:
            pass
    text = unicodedata.normalize("NFKC", cell).lower().translate(PLAIN_MARKS).strip()
    if text in _MISSING:
        return math.nan
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    digits = text.removesuffix("%").rstrip()
    if not _NUMBERS[mark].fullmatch(digits):
        raise ValueError(cell)
    number = float(re.sub(f"[^0-9e+{mark}-]", "", digits).replace(",", "."))
    if not math.isfinite(number):
        return math.nan
    return number / 100 if text.endswith("%") else number

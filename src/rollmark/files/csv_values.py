"""Numbers and times in a CSV column. The whole column settles its spelling; doubt is an error."""

import math
import re
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from dateutil import parser

from rollmark.files.csv_file import Table

Value = TypeVar("Value")

_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "infinity"}
_SPELLINGS = str.maketrans({"−": "-", "’": " ", "'": " ", "\xa0": " ", "\u202f": " ", "\u2009": " "})
# By decimal mark. Digits are grouped by the other mark or by spaces, in threes or the Indian way.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{other} ]\d{{2,3}})*[{other} ]\d{{3}}|\d*)(?:[{mark}]\d*)?(?:e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_NUMERIC_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(?:\d{4}|\d{2})\b")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def number_column(table: Table, name: str) -> list[float | None]:
    """None for an empty or N/A cell. `12%` is 0.12, as in a spreadsheet."""
    cells = table.columns[name]
    if table.delimiter == ",":
        with suppress(ValueError):  # the usual case, many times quicker
            return [number if math.isfinite(number := float(cell)) else None for cell in cells]
    fix = "write it with no thousands separator, and a decimal point"
    with_point, with_comma = (lambda cell: _number(cell, ".")), (lambda cell: _number(cell, ","))
    # With commas or tabs between the cells and none in the numbers, 1.234 is what it seems.
    if table.delimiter != ";" and not any("," in cell for cell in cells):
        return _settle(table, name, "number", fix, with_point)
    return _settle(table, name, "number", fix, with_point, with_comma)


def time_column(table: Table, name: str) -> list[datetime]:
    fix = "write dates as YYYY-MM-DD"
    return _settle(table, name, "date", fix, parse_time, lambda cell: parse_time(cell, day_first=True))


def _settle(table: Table, name: str, kind: str, fix: str, *spellings: Callable[[str], Value]) -> list[Value]:
    """The column in the one spelling that reads all of it."""
    cells = table.columns[name]
    readings = [_read_all(set(cells), spelling) for spelling in spellings]
    best = max(readings, key=len)
    problems = []
    for row, cell in enumerate(cells):
        if cell not in best:
            readable = any(cell in reading for reading in readings)
            why = f"is spelled unlike the rest of its column; {fix}" if readable else f"is not a {kind}"
            problems.append((row, f"{name} {cell[:60]!r} {why}"))
    if problems:
        raise table.refuse(problems)
    for other in readings:
        if len(other) == len(best) and other != best:
            row, cell = next((row, cell) for row, cell in enumerate(cells) if other[cell] != best[cell])
            raise table.refuse([(row, f"{name} {cell!r} could be {best[cell]} or {other[cell]}; {fix}")])
    return [best[cell] for cell in cells]


def _read_all(cells: set[str], spelling: Callable[[str], Value]) -> dict[str, Value]:
    read = {}
    for cell in cells:
        with suppress(ValueError):
            read[cell] = spelling(cell)
    return read


def _number(cell: str, mark: str) -> float | None:
    text = unicodedata.normalize("NFKC", cell).lower().translate(_SPELLINGS).strip()
    if text in _MISSING:
        return None
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    digits = text.removesuffix("%").rstrip()
    if not _NUMBERS[mark].fullmatch(digits):
        raise ValueError(cell)
    number = float(re.sub(f"[^0-9e+{mark}-]", "", digits).replace(",", "."))
    return (number / 100 if text.endswith("%") else number) if math.isfinite(number) else None


def parse_time(text: str, *, day_first: bool = False) -> datetime:
    """UTC unless the text says otherwise. Raises ValueError."""
    try:
        time = _parse_time(text.translate(_SPELLINGS), day_first)
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (OverflowError, OSError, parser.UnknownTimezoneWarning):
        raise ValueError(text) from None
    if not 1970 <= time.year < 2200:
        raise ValueError(text)
    return time


def _parse_time(text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's count of days
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if re.fullmatch(r"(\d{9,10}|\d{13})(\.\d+)?", text):  # Unix seconds or milliseconds
        return datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if numeric := _NUMERIC_DATE.search(text) if not re.match(r"\d{4}", text) else None:
        day_first = day_first or numeric[2] == "."  # no one writes the month first with dots
        if int(numeric[3 if day_first else 1]) > 12:
            raise ValueError(text)
    if re.search(r"(?:GMT|UTC)[+-]\d", text):  # dateutil would reverse the offset, as POSIX does
        text = re.sub(r"GMT|UTC|\(.*\)", "", text)
    with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
        # A part that the text leaves out comes from the default, so two defaults expose it.
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first and bool(numeric))
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
    if first != second:
        raise ValueError(text)
    return first

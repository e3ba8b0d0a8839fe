"""Dates and times as people and spreadsheets write them, in Unix seconds. UTC unless the text says."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from time import time as now

from dateutil import parser

ORDERS = ("mdy", "dmy", "ymd")

PLAIN_MARKS = str.maketrans({"−": "-", "’": " ", "'": " ", "\xa0": " ", "\u202f": " ", "\u2009": " "})
_UNIX_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_NUMBER = re.compile(r"(?P<days>\d{5}([.,]\d+)?)|(\d{9,10}|\d{13})(\.\d+)?")
_NUMERIC_DATE = re.compile(r"(?<!\d)(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{4}|\d{1,2})\b")
_FULL_YEAR_FIRST = re.compile(r"\d{4}[/. -]+\d|^\d{8}")
_WITH_CLOCK = re.compile(r"([^:]+?),? ([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?(?: ?([AaPp])[Mm])?")
_YEAR_2200 = datetime(2200, 1, 1, tzinfo=UTC).timestamp()


def parse_time(text: str) -> float:
    """Raises ValueError, also for a date that can be read in two ways."""
    if (seconds := read_time(text, "mdy")) != read_time(text, "dmy"):
        raise ValueError(text)
    year_first = seconds
    with suppress(ValueError):
        year_first = read_time(text, "ymd")
    if year_first != seconds and not has_year_last((seconds, seconds), (year_first, year_first)):
        raise ValueError(text)
    return seconds


def has_year_last(year_last: tuple[float, float], year_first: tuple[float, float]) -> bool:
    """For dates with two-digit years, given the first and last of each reading.

    14/03/26 is the usual way to write 2026-03-14, so that reading stands if it is nearer to today than the
    other, and no more scattered.
    """
    today = now()

    def span(bounds: tuple[float, float]) -> float:
        return bounds[1] - bounds[0]

    def distance(bounds: tuple[float, float]) -> float:
        return max(abs(today - time) for time in bounds)

    return span(year_last) <= span(year_first) and distance(year_last) < distance(year_first)


def read_plain_time(text: str) -> float:
    """One that has no order to doubt: ISO 8601, or a number. Raises ValueError."""
    if not (number := _NUMBER.fullmatch(text)):
        return _checked(datetime.fromisoformat(text))
    if number["days"]:
        return _checked(_SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400)))
    return _checked(datetime.fromtimestamp(float(text) / (1000 if float(text) > 1e11 else 1), UTC))


def read_time(text: str, order: str) -> float:
    """`order` is one of ORDERS. Raises ValueError if the text does not fit it."""
    text = text.translate(PLAIN_MARKS)
    with suppress(ValueError):
        return read_plain_time(text)
    # Parsing is slow, and a file has far fewer days than times.
    clock = _WITH_CLOCK.fullmatch(text)
    if clock and (day := _parsed(clock[1], order)) and not (day.tzinfo or day.hour):
        hour, half = int(clock[2]), clock[5]
        if half:
            hour = hour % 12 + (12 if half in "Pp" else 0)
        return _checked(day.replace(hour=hour, minute=int(clock[3]), second=int(clock[4] or 0)))
    if (clock and not day and _NUMERIC_DATE.fullmatch(clock[1])) or not (parsed := _parsed(text, order)):
        raise ValueError(text)
    return _checked(parsed)


def _checked(parsed: datetime) -> float:
    seconds = parsed.timestamp() if parsed.tzinfo else (parsed - _UNIX_EPOCH).total_seconds()
    if not 0 <= seconds < _YEAR_2200:
        raise ValueError(parsed)
    return seconds


@lru_cache(maxsize=2**15)
def _parsed(text: str, order: str) -> datetime | None:
    numeric = None if re.match(r"\d{4}", text) else _NUMERIC_DATE.search(text)
    if numeric:
        if order == "mdy" and numeric[2] == ".":  # no one writes the month first with dots
            order = "dmy"
        # dateutil would try another order, and so read each cell of a column in its own.
        parts = dict(zip(order, map(int, numeric.group(1, 3, 4)), strict=True))
        if parts["m"] > 12 or parts["d"] > 31:
            return None
    if re.search(r"(?:GMT|UTC)[+-]\d", text):  # dateutil would reverse the offset, as POSIX does
        text = re.sub(r"GMT|UTC|\(.*\)", "", text)
    day_first = order == "dmy" and bool(numeric or not _FULL_YEAR_FIRST.search(text))
    with (
        suppress(ValueError, OverflowError, parser.UnknownTimezoneWarning),
        warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning),
    ):
        # A part that the text leaves out comes from the default, so two defaults expose it.
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, yearfirst=order == "ymd")
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        return first if first == second else None
    return None

"""What differs between equal episodes, such as clocks and ids. It is found by playing, never by a name."""

import re
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from rollmark.rounding import is_alike

VARIES = "<varies>"  # stands for any value, or within a text for any one word

_WORD = re.compile(r"\w+(?:[.:+-]\w+)*")
_WORD_WITH_DIGIT = rf"(?=[\w.:+-]*\d){_WORD.pattern}"
_LEAD = re.compile(r"\D{0,12}\Z")
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_NEAR_SECONDS = 3600


class Varying:
    """A field is a path with `[]` for any item, so what one episode shows holds for all."""

    def __init__(self) -> None:
        self._whole: set[str] = set()
        self._leads: dict[str, set[str]] = defaultdict(set)  # by field, the texts before the words that vary
        self.by_chance: set[str] = set()  # the fields that varied as no clock or id does

    def learn(self, one: Any, other: Any, field: str) -> None:
        """Takes the same value from two plays of an episode."""
        if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
            for key in one:
                self.learn(one[key], other[key], f"{field}.{key}")
        elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
            for pair in zip(one, other, strict=True):
                self.learn(pair[0], pair[1], f"{field}[]")
        elif not is_alike(one, other):
            leads = _leads(one, other) if isinstance(one, str) and isinstance(other, str) else None
            if leads is None:
                self._whole.add(field)
                if not (_may_be_clock_or_id(one, field) and _may_be_clock_or_id(other, field)):
                    self.by_chance.add(field)
            else:
                self._leads[field] |= leads

    def masked(self, value: Any, field: str) -> Any:
        """With VARIES for what was seen to vary, and for the present time, which two plays may share."""
        if field in self._whole:
            return VARIES
        if isinstance(value, dict):
            return {key: self.masked(item, f"{field}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked(item, f"{field}[]") for item in value]
        value = _without_the_present(value)
        if isinstance(value, str):
            for lead in sorted(self._leads.get(field, ())):
                value = re.sub(f"({lead}){_WORD_WITH_DIGIT}", rf"\1{VARIES}", value)
        return value


def fits(pattern: Any, value: Any) -> bool:
    """Whether a single value is what a masked one allows."""
    if pattern == VARIES or is_alike(pattern, value):
        return True
    if not (isinstance(pattern, str) and isinstance(value, str) and VARIES in pattern):
        return False
    *parts, last = pattern.split(VARIES)
    at = 0
    for part in parts:
        word = value.startswith(part, at) and _WORD.match(value, at + len(part))
        if not word:
            return False
        at = word.end()
    return value[at:] == last


def without_clocks_and_ids(value: Any) -> Any:
    """Masks the present time and UUIDs. For values that are already known to differ between two plays."""
    if isinstance(value, dict):
        return {key: without_clocks_and_ids(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_clocks_and_ids, value))
    value = _without_the_present(value)
    return _RANDOM_ID.sub(VARIES, value) if isinstance(value, str) else value


def _may_be_clock_or_id(value: Any, field: str) -> bool:
    """One word with a digit, or a number that is neither negative nor a part of a vector."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"\S+", value) and re.search(r"\d", value))
    return type(value) in (int, float) and value >= 0 and not field.endswith("[]")


def _without_the_present(value: Any) -> Any:
    """A count of seconds or milliseconds since 1970, or a date that is today's in some time zone."""
    if isinstance(value, int | float):
        now = time.time()
        is_now = any(
            unit * (now - _NEAR_SECONDS) < value < unit * (now + _NEAR_SECONDS) for unit in (1, 1000)
        )
        return VARIES if is_now else value
    if isinstance(value, str) and "-" in value:
        moment = datetime.now(UTC)
        for day in {(moment + timedelta(hours=hours)).date().isoformat() for hours in (-12, 0, 14)}:
            if day in value:
                value = re.sub(rf"(?<={day} )\d\d:{_WORD.pattern}", VARIES, value)
                value = _WORD.sub(lambda word: VARIES if day in word[0] else word[0], value)  # noqa: B023
    return value


def _leads(one: str, other: str) -> set[str] | None:
    """Patterns for what comes before the words that differ. None if more differs than numbers and ids."""
    one, other = _without_the_present(one), _without_the_present(other)
    if _WORD.split(one) != _WORD.split(other):
        return None
    leads = set()
    for word, partner in zip(_WORD.finditer(one), _WORD.findall(other), strict=True):
        if word[0] != partner:
            if word[0] == one or not re.search(r"\d", word[0]):
                return None
            lead = _LEAD.findall(one[max(0, word.start() - 12) : word.start()])[0]
            leads.add(re.escape(lead) or "^")
    return leads

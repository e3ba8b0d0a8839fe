"""What differs between equal episodes, such as clocks and ids. It is found by playing, never by a name."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from rollmark.rounding import is_alike

VARIES = "<varies>"  # stands for any value, or within a text for any one word
WHOLE: Literal["all"] = "all"

Masks = Mapping[str, Literal["all"] | Sequence[str]]  # by field: WHOLE, or the leads of the words that vary

_WORD = re.compile(r"\w+(?:[.:+-]\w+)*")
_NUMBER_OR_ID = re.compile(r"\d|(?<![a-zA-Z])[a-fA-F]{4,}$")  # a short hex id may have no digit
_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_LEAD_LENGTH = 12
_NEAR_SECONDS = 3600


class Varying:
    """A field is a path with `[]` for any item, so what one episode shows holds for all.

    In a text, only a number or an id is masked. It is known by its lead: the text just before it.
    """

    def __init__(self, masks: Masks | None = None) -> None:
        self._whole: set[str] = set()
        self._leads: dict[str, set[str]] = defaultdict(set)
        self.by_chance: set[str] = set()  # the fields that varied as no clock or id does
        for field, mask in (masks or {}).items():
            if mask == WHOLE:
                self._whole.add(field)
            else:
                self._leads[field] = set(mask)

    @property
    def masks(self) -> dict[str, Literal["all"] | list[str]]:
        fields = sorted(self._whole | self._leads.keys())
        return {field: WHOLE if field in self._whole else sorted(self._leads[field]) for field in fields}

    def learn(self, one: Any, other: Any, field: str) -> None:
        """Takes the same value from two plays of an episode. They may share the present, which varies too."""
        if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
            for key in one:
                self.learn(one[key], other[key], f"{field}.{key}")
        elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
            for item, partner in zip(one, other, strict=True):
                self.learn(item, partner, f"{field}[]")
        elif not is_alike(one, other) or not is_alike(one, _without_the_present(one)):
            if leads := _varying_leads(one, other):
                self._leads[field] |= leads
                return
            self._whole.add(field)
            is_only_the_present = is_alike(_without_the_present(one), _without_the_present(other))
            are_clocks_or_ids = _may_be_clock_or_id(one, field) and _may_be_clock_or_id(other, field)
            if not (is_only_the_present or are_clocks_or_ids):
                self.by_chance.add(field)

    def masked(self, value: Any, field: str) -> Any:
        """With VARIES for what was seen to vary."""
        if field in self._whole:
            return VARIES
        if isinstance(value, dict):
            return {key: self.masked(item, f"{field}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked(item, f"{field}[]") for item in value]
        if isinstance(value, str) and field in self._leads:
            leads = self._leads[field]
            return "".join(
                before + (VARIES if word and before[-_LEAD_LENGTH:] in leads else word)
                for before, word in _numbers_and_ids(value)
            )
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


def _todays() -> set[str]:
    """The date in every time zone."""
    now = datetime.now(UTC)
    return {(now + timedelta(hours=hours)).date().isoformat() for hours in (-12, 0, 14)}


def _without_the_present(value: Any) -> Any:
    """Masks a count of seconds or milliseconds since 1970, and today's date with its time."""
    if isinstance(value, int | float):
        now = time.time()
        is_now = any(
            unit * (now - _NEAR_SECONDS) < value < unit * (now + _NEAR_SECONDS) for unit in (1, 1000)
        )
        return VARIES if is_now else value
    if isinstance(value, str) and "-" in value and any(day in value for day in _todays()):
        return "".join(before + (VARIES if is_now else word) for before, word, is_now in _dated(value))
    return value


def _numbers_and_ids(text: str) -> Iterator[tuple[str, str]]:
    """Each with the text since the one before. Last comes the rest of the text, with an empty word."""
    at = 0
    for word in _WORD.finditer(text):
        if _NUMBER_OR_ID.search(word[0]):
            yield text[at : word.start()], word[0]
            at = word.end()
    yield text[at:], ""


def _dated(text: str) -> Iterator[tuple[str, str, bool]]:
    """As `_numbers_and_ids`, and whether each is today's date or the time after it."""
    days, is_now = _todays(), False
    for before, word in _numbers_and_ids(text):
        is_its_time = is_now and before == " " and ":" in word
        is_now = is_its_time or any(day in word for day in days)
        yield before, word, is_now


def _varying_leads(one: Any, other: Any) -> set[str]:
    """Empty unless they are texts of several words, in which only numbers and ids vary."""
    if not (isinstance(one, str) and isinstance(other, str)) or _WORD.fullmatch(one):
        return set()
    ours, theirs = list(_dated(one)), list(_numbers_and_ids(other))
    if [before for before, *_ in ours] != [before for before, _ in theirs]:
        return set()
    return {
        before[-_LEAD_LENGTH:]
        for (before, word, is_now), (_, partner) in zip(ours, theirs, strict=True)
        if is_now or word != partner
    }

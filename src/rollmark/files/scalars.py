"""YAML scalars that keep their spelling, since only the reader of a key knows whether it takes text.

`007`, `12:30`, `1.10` and `off` are numbers and booleans to YAML, and text as an argument or a name.
A scalar that is spelt as JSON would spell it, such as `7` or `true`, stays a built-in value.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

# Spellings that are at least as often meant as text. `1e-4`, `0.50`, `1_000` and `True` are not among them.
_DOUBTFUL = re.compile(r"yes|no|on|off|[-+]?0\d+|[-+]?\d+(:\d+)+(\.\d*)?|[1-9]\d*\.\d*[1-9]0+", re.IGNORECASE)

KeyPath = tuple[Any, ...]  # the keys and indexes that lead to a value


class Written:
    text: str
    value: Any

    def __str__(self) -> str:
        return self.text


class WrittenInt(Written, int):
    pass


class WrittenFloat(Written, float):
    pass


class WrittenBool(Written, str):
    """Text, since `bool` has no subclasses. A `bool` field reads it as one, and so does `plain`."""


def with_spelling(value: bool | int | float, text: str) -> Any:
    if json.dumps(value) == text:
        return value
    written: Written
    if isinstance(value, bool):
        written = WrittenBool(text)
    else:
        written = WrittenInt(value) if isinstance(value, int) else WrittenFloat(value)
    written.text, written.value = text, value
    return written


def as_text(value: object) -> object:
    """A number or a boolean as it was written. Anything else stays."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, Written | int | float) else value


def plain(value: Any) -> Any:
    """The value in built-in types alone, for handing to other libraries."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Written) else value


def spelt_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Written]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from spelt_in(item, (*path, step))
    elif isinstance(value, Written):
        yield path, value


def doubt(path: KeyPath, text: str, value: object) -> str | None:
    """What to tell the author of a value that nothing gives a type to."""
    if not _DOUBTFUL.fullmatch(text):
        return None
    key, read = next(step for step in reversed(path) if isinstance(step, str)), json.dumps(value)
    return f'`{key}: {text}` is read as {read}; write "{text}" if it is text, or else {read}'

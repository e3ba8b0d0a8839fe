"""Reads nested values by a dotted path, such as `observation.grade.total`."""

from collections.abc import Sequence
from typing import Any

ABSENT = object()


def names_in(path: str) -> tuple[str, ...]:
    return tuple(path.split("."))


def value_at(value: Any, names: Sequence[str], default: Any = ABSENT) -> Any:
    for name in names:
        if not isinstance(value, dict) or name not in value:
            return default
        value = value[name]
    return value

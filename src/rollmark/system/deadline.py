"""Limits on how long to wait, by a clock that never jumps."""

from __future__ import annotations  # bare nodes run this too, on any Python

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._at - time.monotonic())

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._at


def wait_for(condition: Callable[[], T], seconds: float, every: float = 0.05) -> T:
    """The condition's first true value, or its last false one once the time is up."""
    deadline = Deadline(seconds)
    while not (value := condition()) and not deadline.passed:
        time.sleep(min(every, deadline.left))
    return value

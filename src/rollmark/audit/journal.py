"""The episode that a worker is playing, in memory that it shares with its parent.

A hung env may hold the interpreter's lock, so only the parent can end it, and must know what led there.
"""

import mmap
import os
import struct
import time
from typing import Any

from rollmark.envs.exact_json import loads

SIZE = 8 * 2**20
_HEADER = struct.Struct("dQ")  # when the env must have answered, or 0; and the end of the lines


class StepJournal:
    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, SIZE)
        self._memory = mmap.mmap(descriptor, SIZE)
        self._end = _HEADER.size

    def clear(self) -> None:
        self._end = _HEADER.size
        self.answered()

    def ask(self, request: bytes, seconds: float) -> None:
        """A request is a case, and then each action."""
        if (end := self._end + len(request) + 1) <= SIZE:
            self._memory[self._end : end] = request + b"\n"
            self._end = end
        _HEADER.pack_into(self._memory, 0, time.monotonic() + seconds, self._end)

    def answered(self) -> None:
        _HEADER.pack_into(self._memory, 0, 0, self._end)

    @property
    def is_overdue(self) -> bool:
        return 0 < _HEADER.unpack_from(self._memory)[0] < time.monotonic()

    def requests(self) -> list[Any]:
        """Empty unless the env was being asked."""
        deadline, end = _HEADER.unpack_from(self._memory)
        return list(map(loads, self._memory[_HEADER.size : end].splitlines())) if deadline else []

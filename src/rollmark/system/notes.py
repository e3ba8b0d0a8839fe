"""Remarks for the user, which a process on a cluster may hold back so that its driver prints each once."""

import sys
from functools import cache

from rollmark.files.logs import printable

_held: list[str] | None = None


def note(text: str) -> None:
    if _held is None:
        print(f"note: {printable(text)}", file=sys.stderr, flush=True)
    else:
        _held.append(text)


@cache
def note_once(text: str) -> None:
    """For a remark on a file that one command reads several times."""
    note(text)


def take_notes() -> list[str]:
    """The notes since the last call. From the first call on, this process prints none."""
    global _held
    taken, _held = _held or [], []
    return taken

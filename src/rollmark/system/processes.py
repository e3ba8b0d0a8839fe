"""Ends every process that this one started, however it detached itself.

It also runs in Harbor's interpreter and on bare nodes, so on Linux it needs the standard library alone.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollmark.system.deadline import wait_for

KILL_SECONDS = 10
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """From now on a descendant whose parent exits becomes our child. Only Linux offers this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def is_running(process: Any) -> bool:
    """Of a `psutil.Process`, whose own answer counts a zombie."""
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_descendants(*, grace: float = 0, spare: Collection[int] = ()) -> None:
    """Terminate, wait `grace` seconds, then kill. The children in `spare` are left, with their own."""
    if grace and (asked := _signal_descendants(signal.SIGTERM, spare)):
        wait_for(lambda: asked.isdisjoint(dict(_running())), grace)
    # Again and again, since a process may fork while it is being listed.
    wait_for(lambda: not _signal_descendants(signal.SIGKILL, spare), KILL_SECONDS, every=0.02)


def reap_children() -> dict[int, int]:
    """Pid → exit code of the children that have ended, adopted ones included."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _signal_descendants(number: int, spare: Collection[int]) -> set[int]:
    parents = {pid: parent for pid, parent in _running() if pid not in spare}
    found, generation = set(), {os.getpid()}
    while generation := {pid for pid, parent in parents.items() if parent in generation}:
        found |= generation
    for pid in found:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
    return found


def _running() -> Iterator[tuple[int, int]]:
    """Each process with its parent."""
    if sys.platform != "linux":
        import psutil

        yield from ((one.pid, one.info["ppid"]) for one in psutil.process_iter(["ppid"]) if is_running(one))
        return
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
            if state != b"Z" or threads > 1:  # it shows as a zombie once its first thread has ended
                yield int(pid), parent

"""Finds and ends every process that this one started, however it detached itself.

It also runs in Harbor's interpreter and on bare nodes, which lack psutil, so on Linux it reads /proc.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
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
        wait_for(lambda: asked.isdisjoint(parents()), grace)
    # Again and again, since a process may fork while it is being listed.
    wait_for(lambda: not _signal_descendants(signal.SIGKILL, spare), KILL_SECONDS, every=0.02)


def end_marked(variable: str) -> None:
    """Kills the processes that inherited the variable, and their descendants, who may have dropped it."""
    if sys.platform != "linux":
        return
    parent_of = parents()
    marked = {pid for pid in parent_of if f"{variable}=".encode() in read_proc(pid, "environ")}
    _signal((marked | _descendants(marked, parent_of)) - {os.getpid()}, signal.SIGKILL)


def reap_children() -> dict[int, int]:
    """Pid → exit code of the children that have ended, adopted ones included."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def parents() -> dict[int, int]:
    """Pid → its parent's, of each running process."""
    if sys.platform != "linux":
        import psutil

        return {one.pid: one.info["ppid"] for one in psutil.process_iter(["ppid"]) if is_running(one)}
    parent_of = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := read_proc(pid, "stat").rpartition(b")")[2].split():
            state, parent, threads = fields[0], int(fields[1]), int(fields[17])
            if state != b"Z" or threads > 1:  # it shows as a zombie once its first thread has ended
                parent_of[pid] = parent
    return parent_of


def descendants() -> set[int]:
    return _descendants({os.getpid()}, parents()) - {os.getpid()}


def read_proc(pid: int, name: str) -> bytes:
    """Empty if the process has ended or is another user's."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _signal_descendants(number: int, spare: Collection[int]) -> set[int]:
    parent_of = {pid: parent for pid, parent in parents().items() if pid not in spare}
    found = _descendants({os.getpid()}, parent_of)
    _signal(found, number)
    return found


def _descendants(roots: set[int], parent_of: dict[int, int]) -> set[int]:
    found: set[int] = set()
    generation = roots
    while generation := {pid for pid, parent in parent_of.items() if parent in generation} - found:
        found |= generation
    return found


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)

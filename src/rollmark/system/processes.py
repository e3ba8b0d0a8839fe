"""Ends every process that this one started, however it detached itself.

Runs on cluster nodes too, so it needs nothing that a bare Ray lacks.
"""

import ctypes
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

try:
    import psutil
except ImportError:
    import ray  # noqa: F401, I001  (puts its bundled psutil on the path)
    import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """From now on a descendant whose parent exits becomes our child. Only Linux offers this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def end_descendants(*, grace: float = 0, spare: Iterable[int] = ()) -> None:
    """Terminate, wait `grace` seconds, then kill. The children in `spare` are left, with their own."""
    spared = set(spare)

    def living() -> list[psutil.Process]:
        found = psutil.Process().children(recursive=True)
        kept = {child.pid for root in found if root.pid in spared for child in _family(root)}
        return [process for process in found if process.pid not in kept and is_running(process)]

    asked = living() if grace else []
    for process in asked:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + grace
    while any(map(is_running, asked)) and time.monotonic() < deadline:
        time.sleep(0.05)
    # Again and again, since a process may fork while it is being listed.
    deadline = time.monotonic() + 10
    while (remaining := living()) and time.monotonic() < deadline:
        for process in remaining:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def reap_children() -> dict[int, int]:
    """Pid → exit code of the children that have ended, adopted ones included."""
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _family(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return [root]

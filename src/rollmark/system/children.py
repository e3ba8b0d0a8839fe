"""Children that end with us, even after SIGKILL: we hold their stdin open, and only our end closes it.

As a script, this is the tether: `children.py COMMAND…`.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

STOP_GRACE = 2


class Child(subprocess.Popen[bytes]):
    """For a program of ours that watches its stdin, and cleans up after itself when that closes."""

    def __init__(self, command: Sequence[Any], log: IO[bytes] | None, **options: Any) -> None:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        # In a session of its own, since Ctrl-C is ours to handle and must not cut a teardown short.
        super().__init__(command, start_new_session=True, **streams | options)


class Tethered(Child):
    """For any other program. Its process group ends with `stop`, with a `with` block, or with us."""

    def __init__(self, command: Sequence[Any], log: IO[bytes], **options: Any) -> None:
        super().__init__([sys.executable, "-IS", __file__, *command], log, **options)

    def stop(self, grace: float = STOP_GRACE) -> None:
        assert self.stdin is not None
        if self.stdin.closed:
            return
        with self.stdin:
            self.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.wait(grace)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # its watcher keeps the group's id from being reused
        self.wait()

    def __exit__(self, *_: object) -> None:
        self.stop()


def _become(command: list[str]) -> None:
    """Leaves a watcher in the process group. It is a process, since a hung program stalls its threads."""
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.closerange(1, max(map(int, os.listdir("/dev/fd"))) + 1)  # or a dead server's port would stay open
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _become(sys.argv[1:])

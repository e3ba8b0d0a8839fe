"""Children that end with us, even after SIGKILL: we hold their stdin open, and only our end closes it.

As a script, this is the tether: `children.py MARK COMMAND…`.
"""

import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

STOP_GRACE = 2
_MARK = "ROLLMARK_TETHER"


class Child(subprocess.Popen[bytes]):
    """For a program of ours that watches its stdin, and cleans up after itself when that closes."""

    def __init__(self, command: Sequence[Any], log: IO[bytes] | None, **options: Any) -> None:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        # In a session of its own, since Ctrl-C is ours to handle and must not cut a teardown short.
        super().__init__(command, start_new_session=True, **streams | options)


class Tethered(Child):
    """For any other program. Its process group ends with `stop`, with a `with` block, or with us."""

    def __init__(
        self, command: Sequence[Any], log: IO[bytes], *, sweep: bool = False, **options: Any
    ) -> None:
        """With `sweep`, so does what it started outside the group. That takes Linux."""
        self._mark = uuid.uuid4().hex if sweep else ""
        super().__init__([sys.executable, "-IS", __file__, self._mark, *command], log, **options)

    def stop(self, grace: float = STOP_GRACE) -> None:
        assert self.stdin is not None
        if self.stdin.closed:
            return
        with self.stdin:
            self.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.wait(grace)
            _end_marked(self._mark)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # its watcher keeps the group's id from being reused
        self.wait()

    def __exit__(self, *_: object) -> None:
        self.stop()


def _end_marked(mark: str) -> None:
    """Kills the processes that inherited the mark, and their descendants, who may have dropped it."""
    if not mark:
        return
    parents, generation = {}, set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parents[int(folder.name)] = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            if f"{_MARK}_{mark}=".encode() in (folder / "environ").read_bytes():
                generation.add(int(folder.name))
    found: set[int] = set()
    while generation:
        found |= generation
        generation = {pid for pid, parent in parents.items() if parent in generation} - found
    for pid in found - {os.getpid()}:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _become(mark: str, command: list[str]) -> None:
    """Leaves a watcher in the process group. It is a process, since a hung program stalls its threads."""
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.closerange(1, max(map(int, os.listdir("/dev/fd"))) + 1)  # or a dead server's port would stay open
        os.read(0, 1)
        _end_marked(mark)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if mark:
        os.environ[f"{_MARK}_{mark}"] = "1"  # in the name, so that tethers within tethers keep theirs
    os.execvp(command[0], command)


if __name__ == "__main__":
    _become(sys.argv[1], sys.argv[2:])

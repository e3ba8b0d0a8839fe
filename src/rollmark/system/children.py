"""Children that end with us, even after SIGKILL: we hold their stdin open, and only our end closes it.

A tethered program is started through `become`, which leaves a watcher beside it.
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

from rollmark.system.processes import end_marked

STOP_GRACE = 2
# Without site-packages or the program's PYTHONPATH, so that it starts at once and imports nothing of theirs.
_TETHER = [
    sys.executable,
    "-ISc",
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!a}); "
    f"from {__name__} import become; become(sys.argv[1], sys.argv[2:])",
]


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
        # A variable's name, not its value, so that tethers within tethers keep theirs.
        self._mark = f"ROLLMARK_TETHER_{uuid.uuid4().hex}" if sweep else ""
        super().__init__([*_TETHER, self._mark, *command], log, **options)

    def stop(self, grace: float = STOP_GRACE) -> None:
        assert self.stdin is not None
        if self.stdin.closed:
            return
        with self.stdin:
            self.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.wait(grace)
            if self._mark:
                end_marked(self._mark)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # its watcher keeps the group's id from being reused
        self.wait()

    def __exit__(self, *_: object) -> None:
        self.stop()


def become(mark: str, command: list[str]) -> None:
    """Leaves a watcher in the process group. It is a process, since a hung program stalls its threads."""
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.closerange(1, max(map(int, os.listdir("/dev/fd"))) + 1)  # or a dead server's port would stay open
        os.read(0, 1)
        if mark:
            end_marked(mark)
        os.killpg(0, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if mark:
        os.environ[mark] = "1"
    os.execvp(command[0], command)

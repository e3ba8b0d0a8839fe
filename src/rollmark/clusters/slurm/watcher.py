"""Stays beside the runner, and ends a cluster whose runner was killed, also one that is still in the queue.

Run as `python -m … FOLDER`. The runner holds the other end of stdin.
"""

import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from rollmark.clusters.slurm.folder import HEARTBEAT, LEASE, end, is_kept, write

HEARTBEAT_SECONDS = 30


def main(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is meant for the runner, whose end is ours too
    while not select.select([sys.stdin], [], [], HEARTBEAT_SECONDS)[0]:
        with suppress(OSError):  # the shared disk may come back
            if (folder / LEASE).exists():
                write(folder, HEARTBEAT, time.time())
    if folder.exists() and not is_kept(folder):
        end(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The parent of everything in a local cluster. It outlives a killed runner just long enough to end it all.

Run as `python -m … FOLDER NAME`. Its owner holds the other end of stdin, and talks through files in FOLDER.
Its one child, `nodes`, watches it in the same way, so either of the two may be killed.
"""

import json
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from rollmark.system.processes import adopt_orphans, end_descendants, reap_children

LEASE = "lease.json"  # {expires_at, outlives_owner}
SWEEP = "sweep"  # asks `nodes` to end the orphans of a finished test; removed when they are


def main(folder: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    adopt_orphans()
    try:
        command = [sys.executable, "-m", "rollmark.clusters.local.nodes", str(folder)]
        _watch(folder, subprocess.Popen(command, stdin=subprocess.PIPE))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end_cluster(folder)


def end_cluster(folder: Path) -> None:
    end_descendants()  # no grace: Ray's own shutdown takes half a minute, and saves nothing that we keep
    reap_children()
    shutil.rmtree(folder, ignore_errors=True)


def _watch(folder: Path, nodes: subprocess.Popen[bytes]) -> None:
    owner_gone = False
    while nodes.pid not in reap_children():
        lease = json.loads((folder / LEASE).read_bytes())
        if time.time() > lease["expires_at"] or (owner_gone and not lease["outlives_owner"]):
            return
        owner_gone |= bool(select.select([] if owner_gone else [sys.stdin], [], [], 0.1)[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))

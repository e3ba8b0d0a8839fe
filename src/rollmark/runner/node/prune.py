"""A job that removes what earlier jobs left in its node's logs: `python -m … SECONDS [--dry-run]`."""

import json
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from rollmark.runner.node.protocol import STATE_FILE, job_folder, node_logs

MARKER = "rollmark-prune: "
SILENT_SECONDS = 3600  # a job that has not ended, and has written nothing for so long, is dead


def prune(logs: Path, seconds: float, *, dry_run: bool) -> dict[str, list[int]]:
    """The size of each file of each job that ended at least `seconds` ago."""
    pruned = {}
    for folder in sorted(logs.glob(job_folder("*"))):
        with suppress(FileNotFoundError):  # another job is removing it
            # A running wrapper replaces its state twice a second, which dates the folder.
            age = time.time() - folder.stat().st_mtime
            if age < seconds or (age < SILENT_SECONDS and not _has_ended(folder)):
                continue
            rays_own = list(logs.glob(f"job-driver-{folder.name}.log*"))
            pruned[folder.name] = [
                one.lstat().st_size for one in (*folder.rglob("*"), *rays_own) if one.is_file()
            ]
            if not dry_run:
                for log in rays_own:
                    log.unlink()
                shutil.rmtree(folder)
    return pruned


def _has_ended(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return bool(json.loads((folder / STATE_FILE).read_bytes()).get("end"))
    return False


if __name__ == "__main__":
    print(MARKER + json.dumps(prune(node_logs(), float(sys.argv[1]), dry_run="--dry-run" in sys.argv)))

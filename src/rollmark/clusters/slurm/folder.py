"""A cluster's private folder on the shared disk, through which the runner and the job talk."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollmark.clusters.slurm.commands import own_jobs, slurm
from rollmark.files.atomic import write_atomically
from rollmark.files.home import state_dir
from rollmark.system.deadline import wait_for

# The runner writes these.
PLAN = "plan.json"  # {name, token, steps, borrowed}; `borrowed` is the id of an allocation that is not ours
LEASE = "lease.json"  # {expires_at, outlives_owner}; the job ends when it is gone
HEARTBEAT = "heartbeat"  # the time at which the runner was last known to live
# The job writes these.
LOG = "log"
READY = "ready.json"  # {dashboard_url, client_address}
ENDED = "ended"

SILENCE_SECONDS = 600  # without a heartbeat, after which the runner's whole machine counts as lost
END_SECONDS = 20  # for the nodes to clear up, before Slurm is asked to end them


def all_folders() -> list[Path]:
    return [plan.parent for plan in sorted(_parent().glob(f"*/{PLAN}"))]


def new_folder(name: str) -> Path:
    _parent().mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=_parent()))


def write(folder: Path, name: str, value: object) -> None:
    if folder.exists():  # a late write must not bring it back
        write_atomically(folder / name, json.dumps(value).encode())


def read(folder: Path, name: str) -> Any:
    """None if it is not there."""
    with suppress(FileNotFoundError):
        os.listdir(folder)  # or NFS would remember for a minute that a file is missing
        return json.loads((folder / name).read_bytes())
    return None


def deadline_of(folder: Path) -> float | None:
    """None once the cluster has been told to end."""
    if not (lease := read(folder, LEASE)):
        return None
    heard_at = None if lease["outlives_owner"] else read(folder, HEARTBEAT)
    return float(min(lease["expires_at"], heard_at + SILENCE_SECONDS) if heard_at else lease["expires_at"])


def is_kept(folder: Path) -> bool:
    return bool((read(folder, LEASE) or {}).get("outlives_owner"))


def end(folder: Path) -> None:
    """Ends the cluster and removes its folder. Only a job that was submitted for it is ever cancelled."""

    def jobs(*states: str) -> list[str]:
        own = (job for job in own_jobs() if job.folder == str(folder))
        return [job.id for job in own if not states or job.state in states]

    plan = read(folder, PLAN) or {}
    (folder / LEASE).unlink(missing_ok=True)
    if plan.get("borrowed"):
        wait_for(lambda: read(folder, ENDED) or not (folder / LOG).exists(), END_SECONDS, every=0.2)
    else:
        wait_for(lambda: not jobs("RUNNING"), END_SECONDS, every=1)
        if left := jobs():
            slurm("scancel", *left)
    if plan or folder.parent == _parent():  # and not any folder in which a namesake of our jobs ran
        shutil.rmtree(folder, ignore_errors=True)


def _parent() -> Path:
    return state_dir().resolve() / "slurm"

"""A running wrapper, as the runner sees it: a Ray job, or a process here for a Ray Client test."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import rollmark
from rollmark.errors import InfraError
from rollmark.runner.lease import ENDED, Cancelled, Lease
from rollmark.runner.node.protocol import (
    JOB_SPEC_FILE,
    LOG_PIECE_BYTES,
    STATE_FILE,
    JobSpec,
    JobState,
    job_folder,
    log_piece,
)
from rollmark.system.children import Child
from rollmark.system.deadline import Deadline

WRAPPER = ["-m", "rollmark.runner.node.wrapper"]
# On this machine a test's PYTHONPATH may hold another revision of Rollmark, and the wrapper must be ours.
OWN_WRAPPER = [
    "-c",
    f"import sys; sys.path.insert(0, {str(Path(rollmark.__file__).parents[1])!r}); "
    f"from {WRAPPER[1]} import main; sys.exit(main(*sys.argv[1:]))",
]
STOP_SECONDS = 10
OVERDUE_SECONDS = 60  # past the wrapper's own deadlines, which only a frozen node misses


class Job(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def download(self, name: str, destination: Path) -> None: ...

    def stop(self) -> None: ...

    def fate(self) -> str | None:
        """None while it runs; after that, what is known of its end."""


class ClusterJob:
    def __init__(self, lease: Lease, job_id: str) -> None:
        self._lease = lease
        self._id = job_id
        self._node = ""

    def read(self, name: str) -> bytes | None:
        if not self._node:
            return None
        try:
            return self._lease.api.read(self._node, f"{job_folder(self._id)}/{name}")
        except InfraError:
            # Asking again is in vain if the node has died, and its files with it.
            return self._lease.ask(
                lambda api: (
                    api.read(self._node, f"{job_folder(self._id)}/{name}")
                    if any(node.alive and node.id == self._node for node in api.nodes())
                    else _node_is_lost()
                )
            )

    def download(self, name: str, destination: Path) -> None:
        path = f"{job_folder(self._id)}/{name}"
        self._lease.ask(lambda api: api.download(self._node, path, destination))

    def stop(self) -> None:
        self._lease.ask(lambda api: api.stop(self._id))

    def fate(self) -> str | None:
        job = self._lease.ask(lambda api: api.job(self._id))
        if job is None:
            return "the cluster no longer knows the job"
        self._node = job.get("driver_node_id") or ""
        return (job.get("message") or job["status"])[-2000:] if job["status"] in ENDED else None


def _node_is_lost() -> bytes:
    raise InfraError("the node that ran the script was lost")


class ClientJob:
    def __init__(self, spec: JobSpec, folder: Path, working_dir: Path, environment: dict[str, str]) -> None:
        self._folder = folder.resolve()
        folder.mkdir(parents=True)
        (folder / JOB_SPEC_FILE).write_text(json.dumps(asdict(spec)))
        command = [sys.executable, *OWN_WRAPPER, self._folder]
        self._process = Child(command, None, stdout=subprocess.DEVNULL, cwd=working_dir, env=environment)

    def read(self, name: str) -> bytes | None:
        path = self._folder / name
        return path.read_bytes() if path.exists() else None

    def download(self, name: str, destination: Path) -> None:
        shutil.copyfile(self._folder / name, destination)

    def stop(self) -> None:
        if self._process.stdin and not self._process.stdin.closed:
            self._process.communicate()

    def fate(self) -> str | None:
        return None if self._process.poll() is None else f"exit code {self._process.returncode}"


def follow(
    job: Job,
    log: Path,
    *,
    log_start: int,
    setup_seconds: float,
    run_seconds: float,
    is_cancelled: Callable[[], bool],
    on_state: Callable[[JobState], None],
) -> JobState:
    """Appends the job's log to `log` until it ends. Its first byte belongs at `log_start`."""
    started = time.monotonic()
    deadline, overdue = Deadline(setup_seconds), f"the job did not start within {setup_seconds:g} s"
    state = None
    stopping = False
    while True:
        fate = job.fate()  # first, so that the state read after an end is the last one
        if written := job.read(STATE_FILE):
            if state is None and not stopping:
                deadline = Deadline(run_seconds + OVERDUE_SECONDS)
                overdue = "the job's node did not end it at its deadline"
            state = JobState(**json.loads(written))
            _fetch_log(job, log, log_start, state.log_bytes)
            on_state(state)
            if state.end:
                return state
        if is_cancelled() and not stopping:
            stopping, deadline = True, Deadline(STOP_SECONDS)
        if stopping and not fate:
            job.stop()  # every time round, since Ray ignores it while the job is pending
        if fate or deadline.passed:
            if stopping:
                raise Cancelled
            job.stop()
            what = "ended without a report" if state else "could not start"
            raise InfraError(f"the job {what}: {fate}" if fate else overdue)
        # Eager while a short job may end, and light on a head that a long one is measuring.
        time.sleep(0.1 if stopping else min(1.0, max(0.05, (time.monotonic() - started) / 40)))


def _fetch_log(job: Job, log: Path, start: int, size: int) -> None:
    with log.open("ab") as file:
        while (have := file.tell() - start) < size:
            number, known = divmod(have, LOG_PIECE_BYTES)
            if not file.write((job.read(log_piece(number)) or b"")[known:]):
                raise InfraError("a part of the job's log has gone from its node")

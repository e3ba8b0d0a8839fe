"""A running wrapper, as the runner sees it: a Ray job, or a process here for a Ray Client test."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import rollmark
from rollmark.clusters.ray_api import RayApi
from rollmark.errors import InfraError
from rollmark.files.logs import without_traceback
from rollmark.runner.lease import ENDED, Cancelled, Lease
from rollmark.runner.node.protocol import (
    DISK_IS_FULL,
    JOB_SPEC_FILE,
    LOG_PIECE_BYTES,
    NO_ROOM_EXIT_CODE,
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
HEAD_CHECK_SECONDS = 10
OVERDUE_SECONDS = 60  # past the wrapper's own deadlines, which only a frozen node misses
LOG_END_BYTES = 2**15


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
        self._next_head_check = Deadline(HEAD_CHECK_SECONDS)

    def read(self, name: str) -> bytes | None:
        if not self._node:
            return None
        path = f"{job_folder(self._id)}/{name}"

        def read_again(api: RayApi) -> bytes | None:
            """It is in vain if the node has died, and its files with it."""
            if not any(node.alive and node.id == self._node for node in api.nodes()):
                raise InfraError("the node that ran the script was lost")
            return api.read(self._node, path)

        try:
            return self._lease.api.read(self._node, path)
        except InfraError:
            return self._lease.ask(read_again)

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
        if job.get("driver_exit_code") == NO_ROOM_EXIT_CODE:
            return DISK_IS_FULL
        if job["status"] == "PENDING" and self._head_is_lost():  # Ray would leave it pending
            return "the head node was lost"
        return (
            without_traceback(job.get("message") or job["status"])[-1500:] if job["status"] in ENDED else None
        )

    def _head_is_lost(self) -> bool:
        if not self._next_head_check.passed:
            return False
        self._next_head_check = Deadline(HEAD_CHECK_SECONDS)
        return {node.alive for node in self._lease.nodes() if node.is_head} == {False}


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
        if (code := self._process.poll()) is None:
            return None
        return "the store's disk was full" if code == NO_ROOM_EXIT_CODE else f"exit code {code}"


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
    deadline = Deadline(setup_seconds)
    overdue = f"the job did not start within {setup_seconds:g} s, which is its run.build_timeout"
    state = None
    stopping = False
    copy = _LogCopy(job, log, log_start)
    while True:
        fate = job.fate()  # first, so that the state read after an end is the last one
        if written := job.read(STATE_FILE):
            if state is None and not stopping:
                deadline = Deadline(run_seconds + OVERDUE_SECONDS)
                overdue = "the job's node did not end it at its deadline"
            state = JobState(**json.loads(written))
            copy.update(state)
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
            if not fate:
                job.stop()
            what = "ended without a report" if state else "could not start"
            raise InfraError(f"the job {what}: {fate}" if fate else overdue)
        # Eager while a short job may end, and light on a head that a long one is measuring.
        time.sleep(0.1 if stopping else min(1.0, max(0.05, (time.monotonic() - started) / 40)))


class _LogCopy:
    """The job goes on, and gets its verdict, even if its log cannot be kept."""

    def __init__(self, job: Job, path: Path, start: int) -> None:
        self._job = job
        self._path = path
        self._start = start
        self._is_stalled = False

    def update(self, state: JobState) -> None:
        if self._is_stalled and not state.end:
            return
        try:
            self._fetch(state.log_bytes)
        except InfraError as error:
            if not state.end:
                raise
            state.notes.append(f"the end of its log is missing: {error}")
        except OSError as error:
            self._is_stalled = True
            with suppress(OSError):  # the record needs room too
                size = self._path.stat().st_size
                os.truncate(self._path, max(size - LOG_PIECE_BYTES, min(size, self._start + LOG_END_BYTES)))
            if state.end:
                state.notes.append(f"a part of its log is missing: the store's disk said: {error.strerror}")
                self._append_end(state.log_bytes)

    def _fetch(self, size: int) -> None:
        with self._path.open("ab") as file:
            while (have := file.tell() - self._start) < size:
                number, known = divmod(have, LOG_PIECE_BYTES)
                if not file.write((self._job.read(log_piece(number)) or b"")[known:]):
                    raise InfraError("a part of the job's log has gone from its node")

    def _append_end(self, size: int) -> None:
        """The end is what says why a script failed."""
        with suppress(OSError, InfraError), self._path.open("ab") as file:
            missing = size - (file.tell() - self._start)
            last = (size - 1) // LOG_PIECE_BYTES
            end = b"".join(
                self._job.read(log_piece(number)) or b"" for number in range(max(0, last - 1), last + 1)
            )
            if missing > LOG_END_BYTES:
                file.write(
                    f"\n[{missing - LOG_END_BYTES:,} bytes are left out: the disk was full.]\n".encode()
                )
            file.write(end[len(end) - min(missing, LOG_END_BYTES) :])

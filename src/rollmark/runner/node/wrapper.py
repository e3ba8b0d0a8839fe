"""Runs a test's steps where the test runs, so that deadlines and clean-up hold with no runner.

As a Ray job it takes no argument. For a Ray Client test it runs beside the runner, is given its
folder, and stops when its stdin closes. It imports only what a bare Ray has.
"""

import errno
import json
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rollmark import __version__
from rollmark.metrics import RESULT_VARIABLE
from rollmark.runner.node.outputs import JobSecrets, LogWriter, Outputs
from rollmark.runner.node.protocol import (
    JOB_SPEC_FILE,
    NO_ROOM_EXIT_CODE,
    STATE_FILE,
    JobSpec,
    JobState,
    job_folder,
    node_logs,
)
from rollmark.system.deadline import Deadline
from rollmark.system.processes import adopt_orphans, end_descendants, reap_children
from rollmark.system.secrets import SHARED_FILE_VARIABLE
from rollmark.system.versions import version_in_use

GRACE_SECONDS = 2  # Ray kills a stopped job after three
PUBLISH_SECONDS = 0.5
RESERVE_BYTES = 2**17  # of the disk, for the result and the last state if the steps fill it
FULL_BYTES = 2**14  # a disk may refuse a write a little before its end


class Wrapper:
    def __init__(self, spec: JobSpec, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.spec = spec
        self.folder = folder
        self.state = JobState()
        self.stop = threading.Event()
        self.secrets = JobSecrets(folder)
        self.log = LogWriter(folder, self.secrets)
        self.outputs = Outputs(spec, folder)
        self.reserve = folder / "reserve"
        self.reserve.write_bytes(os.urandom(RESERVE_BYTES))

    def run(self) -> JobState:
        adopt_orphans()
        end = "exited" if time.time() < self.spec.start_by else "stopped"
        for phase, command, timeout in self.spec.steps:
            if end != "exited" or self.state.exit_code:
                break
            try:
                end = self._run_step(phase, command, timeout)
            except (OSError, ValueError) as error:
                self.state.fault = (
                    f"the step {phase!r} could not be run: {getattr(error, 'strerror', None) or error}"
                )
                break
        self.state.ended_at = time.time()
        if end != "exited":
            self.outputs.hold_result()
        end_descendants(grace=GRACE_SECONDS)
        self.log.close()
        self._watch_disk()
        self.reserve.unlink()
        if self.log.lost:
            self.state.notes.append(
                f"{self.log.lost:,} bytes of the log are missing: the job's node had no room"
            )
        self.outputs.collect(self.state, self.secrets.redactor())
        self.secrets.file.unlink(missing_ok=True)
        self.state.packages, self.state.end = _packages(), end
        self._publish()
        return self.state

    def _run_step(self, phase: str, command: str, timeout: float) -> str:
        started, deadline = time.monotonic(), Deadline(timeout)
        self.state.phase, self.state.exit_code = phase, None
        # It stays in our process group, which Ray kills if the job's supervisor dies.
        process = subprocess.Popen(
            [shutil.which("bash") or "/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=self.log.pipe,
            stderr=self.log.pipe,
            env=self._environment(),
        )
        self.state.processor = _processor()
        self._read_versions()  # for each step, since the one before may have installed others
        next_publication = Deadline(0)
        while (code := reap_children().get(process.pid)) is None:
            if deadline.passed or self.stop.wait(0.02):
                break
            self._watch_disk()
            if next_publication.passed:
                with suppress(OSError):  # the last one has the reserve
                    self._publish()
                next_publication = Deadline(PUBLISH_SECONDS)
        self.state.phases.append((phase, time.monotonic() - started))
        if self.stop.wait(0.2 if code == -signal.SIGTERM else 0):  # Ray signals the script and us at once
            return "stopped"
        self.state.exit_code = code
        return "timeout" if code is None else "exited"

    def _watch_disk(self) -> None:
        """Raises FileNotFoundError once the cluster's folder is gone, which ends the steps."""
        disk = os.statvfs(self.folder)
        free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
        self.state.disk_was_full |= bool(self.log.lost or (disk.f_blocks and free < FULL_BYTES))

    def _read_versions(self) -> None:
        self.state.versions = {"python": platform.python_version(), "rollmark": __version__}
        for name in ("ray", "openenv", "torch", "gymnasium"):
            version, note = version_in_use(name)
            if version:
                self.state.versions[name] = version
            if note and note not in self.state.notes:
                self.state.notes.append(note)

    def _environment(self) -> dict[str, str]:
        path = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        if not Path(path[0], "rollmark").exists():  # Rollmark came with the job, and has no command here
            command = self.folder / "bin" / "rollmark"
            command.parent.mkdir(exist_ok=True)
            command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m rollmark "$@"\n')
            command.chmod(0o755)
            path.insert(0, str(command.parent))
        return {
            **os.environ,
            "PATH": os.pathsep.join(path),
            "PYTHONUNBUFFERED": "1",
            RESULT_VARIABLE: str(self.outputs.result_path),
            SHARED_FILE_VARIABLE: str(self.secrets.file),
        }

    def _publish(self) -> None:
        self.state.log_bytes = self.log.size
        draft = self.folder / f"{STATE_FILE}.new"
        draft.write_text(json.dumps(asdict(self.state)))
        draft.replace(self.folder / STATE_FILE)


def _packages() -> dict[str, str]:
    """From the folders' names, since reading each one's metadata would slow every test."""
    found = [path.stem.partition("-") for entry in sys.path for path in Path(entry).glob("*.dist-info")]
    return {name.lower().replace("_", "-"): version for name, _, version in reversed(found)}


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.machine()


def _stop_when_stdin_closes(stop: threading.Event) -> None:
    os.read(0, 1)
    stop.set()


def main(own_folder: str | None = None) -> int:
    try:
        return _run_job(own_folder)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        os._exit(NO_ROOM_EXIT_CODE)  # flushing what was printed would fail too, and change the code


def _run_job(own_folder: str | None) -> int:
    spec = JobSpec(**json.loads(Path(own_folder or ".", JOB_SPEC_FILE).read_bytes()))
    folder = Path(own_folder) if own_folder else node_logs() / job_folder(spec.job_id)
    for name in spec.executables:
        with suppress(FileNotFoundError):
            os.chmod(name, 0o755)
    wrapper = Wrapper(spec, folder)
    # From a thread, since the handler may interrupt a wait that holds the event's lock.
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=wrapper.stop.set).start())
    if own_folder:
        threading.Thread(target=_stop_when_stdin_closes, args=[wrapper.stop], daemon=True).start()
    state = wrapper.run()
    print(f"{state.phase}: {state.end}, exit code {state.exit_code}; its log is in {folder}")
    return 0 if state.exit_code == 0 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Runs the programs that backends drive: ssh, kubectl, Slurm's and Ray's launcher."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from typing import Any

from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import end_of


def require_programs(target: str, *programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise UsageError(f"--on {target} needs {' and '.join(missing)} on this machine's PATH")


def ask(
    whom: str, command: Sequence[str], stdin: str, timeout: float, **options: Any
) -> subprocess.CompletedProcess[str]:
    """In a session of its own, since Ctrl-C must not cut a teardown short."""
    # Not pipes: a ProxyCommand or a login plugin may hold them open long after the program has ended.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            done = subprocess.run(
                command,
                input=stdin.encode(),
                stdout=out,
                stderr=err,
                timeout=timeout,
                start_new_session=True,
                **options,
            )
        except subprocess.TimeoutExpired:
            raise InfraError(f"{whom} did not answer in {timeout} s") from None
        return subprocess.CompletedProcess(command, done.returncode, end_of(out), end_of(err))

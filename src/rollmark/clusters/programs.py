"""Runs the programs that backends drive: ssh, kubectl, Slurm's and Ray's launcher."""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import end_of

RETRY_SECONDS = (1, 2, 4, 8, 15)


def retry_while_busy(call: Callable[[], str], busy: re.Pattern[str]) -> str:
    """For a call that is safe to repeat. One time-out of a scheduler says nothing about the cluster."""
    for pause in RETRY_SECONDS:
        try:
            return call()
        except InfraError as error:
            if not busy.search(str(error)):
                raise
            time.sleep(pause)
    return call()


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

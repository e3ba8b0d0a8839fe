"""Runs the programs that backends drive: ssh, kubectl and Ray's launcher."""

import shutil
import subprocess
from collections.abc import Sequence

from rollmark.errors import InfraError, UsageError


def require_programs(target: str, *programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise UsageError(f"--on {target} needs {' and '.join(missing)} on this machine's PATH")


def ask(whom: str, command: Sequence[str], stdin: str, timeout: float) -> subprocess.CompletedProcess[str]:
    """In a session of its own, since Ctrl-C must not cut a teardown short."""
    try:
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            errors="replace",
            timeout=timeout,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise InfraError(f"{whom} did not answer in {timeout} s") from None

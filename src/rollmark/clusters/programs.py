"""Runs the programs that backends drive: ssh, kubectl and Ray's launcher."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from rollmark.errors import InfraError, UsageError

# We hold the other end of stdin. When it closes, even by SIGKILL, the command's own process group ends.
_TETHER = 'exec 3<&0; { read -r _ <&3; kill 0; } & "$@" </dev/null 3<&-; code=$?; kill $!; exit $code'


def require_programs(target: str, *programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        raise UsageError(f"--on {target} needs {' and '.join(missing)} on this machine's PATH")


@contextmanager
def tethered(command: Sequence[str], log: IO[bytes], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """The command ends with the block, or with this process."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _TETHER, "rollmark-tether", *command],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
        **options,
    ) as process:
        yield process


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

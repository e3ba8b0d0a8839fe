"""What the container engines have in common."""

import re
import shlex
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import end_of, last_lines, printable
from rollmark.system.children import Child, Tethered

PULL_TIMEOUT = 3600
ASK_TIMEOUT = 60
USUAL_PORTS = (8000, 7860)  # OpenEnv's, and that of a Space

# The container's first process. Its stdin is a pipe that only we hold, so the container ends when we do,
# even if the engine's client is killed along with us. The pipe's one line sets the env's variables, which
# therefore show neither on a command line nor in `docker inspect`.
TETHER = """\
newline='
'
IFS= read -r variables || exit
eval "$variables"
exec 9<&0
"$@" </dev/null 9<&- &
server=$!
{ read -r _ <&9; kill -9 "$server"; } &
wait "$server"
"""

_PORT_IN_COMMAND = re.compile(r"(?:--port\W+(?:\w+:-)?|0\.0\.0\.0:)(\d+)")
_NO_NETWORK = re.compile(r"dial tcp|no such host|i/o timeout|toomanyrequests|no space left", re.I)


@dataclass(frozen=True)
class ImageConfig:
    command: list[str]
    folder: str
    ports: list[int]  # where the env may listen, the likeliest first

    @classmethod
    def of(cls, config: Json, variables: Mapping[str, str]) -> "ImageConfig":
        """From the `config` of an OCI image. Nothing in an image says for sure which port is the env's."""
        command = [*(config.get("Entrypoint") or []), *(config.get("Cmd") or [])]
        in_image = dict(line.partition("=")[::2] for line in config.get("Env") or [])
        exposed = [port.removesuffix("/tcp") for port in config.get("ExposedPorts") or {}]
        named = [*_PORT_IN_COMMAND.findall(" ".join(command)), {**in_image, **variables}.get("PORT", "")]
        ports = [int(port) for port in (*named, *exposed) if port.isdecimal() and 0 < int(port) < 2**16]
        return cls(command, config.get("WorkingDir") or "/", list(dict.fromkeys([*ports, *USUAL_PORTS])))


class Container(ABC):
    """One run of an image. `process` is the engine's client, which ends when the container does."""

    process: Child

    @abstractmethod
    def urls(self) -> list[str]:
        """On loopback, one for each port that may be the env's. Empty until they are known."""

    @abstractmethod
    def remove(self) -> None:
        """For a container that the end of its stdin did not end."""

    def stop(self) -> None:
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.remove()
            self.process.kill()
            self.process.wait()

    def _start(self, command: Sequence[Any], spec: EnvSpec, log: IO[bytes], **options: Any) -> None:
        self.process = Child(command, log, **options)
        assert self.process.stdin is not None
        variables = {"PYTHONUNBUFFERED": "1", **spec.variables()}
        line = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        with suppress(BrokenPipeError):  # it has ended already, and its log says why
            self.process.stdin.write(line.replace("\n", "'\"$newline\"'").encode() + b"\n")
            self.process.stdin.flush()


def tethered(command: Sequence[str]) -> list[str]:
    """The arguments of `/bin/sh`."""
    return ["-c", TETHER, "sh", *command]


def ask(*command: Any) -> str | None:
    """What the command prints, or None if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        options: Json = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        return subprocess.run(command, check=True, timeout=ASK_TIMEOUT, **options).stdout
    return None


def pull(image: str, *command: Any) -> None:
    with tempfile.TemporaryFile() as log, Tethered(command, log) as process:
        try:
            if process.wait(PULL_TIMEOUT):
                said = printable(last_lines(end_of(log, 4096), 4))
                kind = InfraError if _NO_NETWORK.search(said) else UsageError
                raise kind(f"the image {image} cannot be fetched:\n{said}")
        except subprocess.TimeoutExpired:
            raise InfraError(f"fetching the image {image} took over {PULL_TIMEOUT} s") from None

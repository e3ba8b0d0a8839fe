"""Apptainer, which publishes no ports: a container shares the host's network, or has none.

An image's own command listens on every address, so it gets no network, and a relay inside the container
accepts from our loopback sockets. A spec's `app` we serve ourselves, so it can have the host's network.
"""

import hashlib
import inspect
import json
import os
import re
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from rollmark.envs.hosts import app_loader
from rollmark.envs.hosts.containers import relay
from rollmark.envs.hosts.containers.engine import Container, ImageConfig, ask, pull, tethered
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError
from rollmark.files.home import state_dir

# As under Docker: its own processes, variables and temporary writes, and none of the user's files.
_ISOLATED = ("--compat", "--no-mount=home,cwd")


class ApptainerContainer(Container):
    def __init__(self, program: str, spec: EnvSpec, log: IO[bytes]) -> None:
        file = _runnable(program, spec)
        image = ImageConfig.of(_config_of(program, file), spec.variables())
        serves_app = "app" in spec.model_fields_set
        with ExitStack() as stack:
            listeners = {
                port: stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
                for port in (image.ports[:1] if serves_app else image.ports)
            }
            self._urls = [f"http://127.0.0.1:{one.getsockname()[1]}" for one in listeners.values()]
            descriptors = {port: one.fileno() for port, one in listeners.items()}
            options = [*_ISOLATED, f"--pwd={image.folder}"]
            if serves_app:
                script = [inspect.getsource(app_loader), image.folder, spec.app, *descriptors.values()]
            else:
                options += ["--net", "--network=none"]
                script = [inspect.getsource(relay), json.dumps(descriptors), "/.singularity.d/runscript"]
            command = tethered(["python3", "-c", *map(str, script)])
            run = [program, "--silent", "exec", *options, file, "/bin/sh", *command]
            self._start(run, spec, log, pass_fds=list(descriptors.values()))

    def urls(self) -> list[str]:
        return self._urls

    def remove(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


def _runnable(program: str, spec: EnvSpec) -> Path:
    """A SIF file or a root folder. Anything else is converted, once per machine."""
    source, version = f"docker://{spec.image}", None
    if file := spec.image_file:
        if not file.exists():
            raise UsageError(f"{spec.name}: this machine has no image at {file}")
        if file.is_dir() or file.suffix != ".tar":
            return file
        source, version = f"docker-archive:{file}", (file.stat().st_size, file.stat().st_mtime_ns)
    name = hashlib.sha256(repr((source, version)).encode()).hexdigest()[:16]
    converted = state_dir().absolute() / "images" / f"{name}.sif"
    with FileLock(f"{converted}.lock"):
        if not converted.exists():
            print(f"Fetching {spec.image} into {converted}, once.", file=sys.stderr)
            unfinished = converted.with_suffix(".part")
            pull(str(spec.image), program, "build", "--force", unfinished, source)
            unfinished.rename(converted)
    return converted


def _config_of(program: str, file: Path) -> Json:
    """Apptainer ignores an image's WORKDIR and EXPOSE, but keeps them in a SIF file that it converted."""
    listing = "" if file.is_dir() else ask(program, "sif", "list", file) or ""
    for number in re.findall(r"(?m)^(\d+)\s.*JSON\.Generic", listing):
        with suppress(ValueError):
            config = json.loads(ask(program, "sif", "dump", number, file) or "")
            if isinstance(config, dict) and config.keys() & {"Cmd", "Entrypoint", "WorkingDir"}:
                return config
    return {}

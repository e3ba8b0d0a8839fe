"""Docker, and Podman, which takes the same commands."""

import json
import re
import sys
import uuid
from typing import IO

from rollmark.envs.hosts.containers.engine import USUAL_PORTS, Container, ImageConfig, ask, pull, tethered
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError, UsageError


class DockerContainer(Container):
    def __init__(self, program: str, spec: EnvSpec, log: IO[bytes]) -> None:
        self._program, self._name = program, f"rollmark-{uuid.uuid4().hex[:12]}"
        image = ImageConfig.of(_config_of(program, str(spec.image)), spec.variables())
        command, self._ports = image.command, image.ports
        if "app" in spec.model_fields_set:
            self._ports = [port := USUAL_PORTS[0]]
            command = ["python3", "-m", "uvicorn", spec.app, "--host=0.0.0.0", f"--port={port}"]
        if not command:
            raise UsageError(f"the image {spec.image} has no command; {spec.how_to_add('app: MODULE:NAME')}")
        options = [
            "--rm",
            "--interactive",
            "--no-healthcheck",
            f"--name={self._name}",
            "--entrypoint=/bin/sh",
        ]
        options += [f"--publish=127.0.0.1::{port}" for port in self._ports]  # the engine picks a free one
        self._start([program, "run", *options, spec.image, *tethered(command)], spec, log)

    def urls(self) -> list[str]:
        listing = ask(self._program, "port", self._name) or ""
        published = dict(re.findall(r"(\d+)/tcp -> (127\.0\.0\.1:\d+)", listing))
        return [f"http://{published[str(port)]}" for port in self._ports if str(port) in published]

    def remove(self) -> None:
        ask(self._program, "rm", "--force", "--volumes", self._name)

    def stop(self) -> None:
        if self.process.poll() is not None:  # the container may have outlived its client
            self.remove()
        super().stop()


def _config_of(program: str, image: str) -> Json:
    inspect = (program, "image", "inspect", "--format={{json .Config}}", image)
    if (config := ask(*inspect)) is None:
        print(f"Pulling {image}, once.", file=sys.stderr)
        pull(image, program, "pull", image)
        if (config := ask(*inspect)) is None:
            raise InfraError(f"{program} pulled {image}, and cannot inspect it")
    return json.loads(config) or {}

"""An env's server in a container."""

import os
import re
import shutil
import subprocess
from functools import cache

import httpx

from rollmark.envs.hosts.containers.apptainer import ApptainerContainer
from rollmark.envs.hosts.containers.docker import DockerContainer
from rollmark.envs.hosts.containers.engine import ask
from rollmark.envs.hosts.remote import RemoteServer, Unreachable
from rollmark.envs.hosts.server_process import ServerProcess
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, UsageError, did_you_mean
from rollmark.system.deadline import wait_for

ENGINE_VARIABLE = "ROLLMARK_CONTAINER_ENGINE"
ENGINES = ("docker", "podman", "apptainer")
_SIGNS_OF_AN_ENV = ("/health", "/openapi.json", "/step")


class ContainerProcess(ServerProcess):
    def _start(self) -> subprocess.Popen[bytes]:
        engine = engine_for(self._spec)
        kind = ApptainerContainer if engine == "apptainer" else DockerContainer
        self._container = kind(engine, self._spec, self._log)
        return self._container.process  # its pid is the engine's client's, and so stays unknown

    def _await_port(self) -> None:
        urls: list[str] = []

        def has_settled() -> bool:
            urls[:] = urls or self._container.urls()
            self.url = next((url for url in urls if _is_an_env(RemoteServer(self._spec, url))), "")
            return bool(self.url) or not self.is_alive()

        wait_for(has_settled, self._spec.start_timeout, every=0.25)
        if not self.url:
            raise Unreachable("none of its ports answers")

    def _end(self, grace: float) -> None:
        self._container.stop()

    def _advice(self, said: str) -> str:
        is_cut_off = (
            isinstance(self._container, ApptainerContainer) and "app" not in self._spec.model_fields_set
        )
        if is_cut_off and re.search("network|connect|resol", said, re.I):
            line = self._spec.how_to_add("app: MODULE:NAME")
            return f"Under Apptainer an image's own command has no network. If the env needs one, {line}"
        return ""


def engine_for(spec: EnvSpec) -> str:
    if spec.image_file:
        wanted = ["apptainer"]
    elif chosen := os.environ.get(ENGINE_VARIABLE):
        if chosen not in ENGINES:
            hint = did_you_mean(chosen, ENGINES)
            raise UsageError(f"{ENGINE_VARIABLE} is {chosen!r}, not one of {', '.join(ENGINES)}{hint}")
        wanted = [chosen]
    else:
        wanted = list(ENGINES)
    return _first_that_works(*wanted)


@cache
def _first_that_works(*engines: str) -> str:
    reasons = []
    for engine in engines:
        question = "version" if engine == "apptainer" else "info"  # Docker's client is often there alone
        if not shutil.which(engine):
            reasons.append(f"{engine} is not installed")
        elif ask(engine, question) is None:
            reasons.append(f"`{engine} {question}` fails")
        else:
            return engine
    raise InfraError(f"this machine cannot run the image: {'; '.join(reasons)}")


def _is_an_env(server: RemoteServer) -> bool:
    """A published port accepts before anything listens behind it, and an image may serve other things."""
    try:
        with server.client() as client:
            return any(client.get(path).status_code in (200, 405) for path in _SIGNS_OF_AN_ENV)
    except httpx.HTTPError:
        return False

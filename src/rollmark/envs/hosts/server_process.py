"""An env's real server, on loopback, in a process that ends when we do."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading

from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps
from rollmark.envs.hosts import app_loader
from rollmark.envs.hosts.interpreter import advice_on_missing_module, interpreter_for
from rollmark.envs.hosts.wire import Unreachable, fetch_schema
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError
from rollmark.files.logs import end_of, last_lines
from rollmark.system.children import STOP_GRACE, Tethered
from rollmark.system.secrets import without_secrets

GYM_VARIABLE = "ROLLMARK_GYM"
_LONGER = "start_timeout: 20m"


class ServerProcess:
    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._schema: Json | None = None
        self._starting = threading.Lock()
        python = interpreter_for(spec)
        folder, app = ("", "rollmark.envs.gym.app:served_app") if spec.gym else (str(spec.folder), spec.app)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        # We bind and the server inherits, so that no other process can take the port in between.
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            command = [python, app_loader.__file__, folder, app, str(listener.fileno())]
            self._process = Tethered(
                command,
                self._log,
                sweep=True,  # an env's sandbox or browser often has a session of its own
                cwd=folder or None,
                env=_variables(spec),
                pass_fds=[listener.fileno()],
            )
        self.pid = self._process.pid

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def await_schema(self) -> Json:
        """Returns once the server answers."""
        with self._starting:
            if self._schema is None:
                try:
                    self._schema = fetch_schema(self.url, self._spec.start_timeout)
                except Unreachable:
                    raise self._failure_to_start() from None
            return self._schema

    def stop(self, grace: float = STOP_GRACE) -> None:
        self._process.stop(grace)
        self._log.close()

    def _failure_to_start(self) -> Exception:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            waited = f"its server did not answer within {self._spec.start_timeout:g} s"
            return UsageError(f"{self._spec.name}: {waited}; for longer, {self._spec.how_to_add(_LONGER)}")
        if code in (-signal.SIGKILL, -signal.SIGTERM):
            return Fault(End.LOST, "the server was killed as it started")
        said = last_lines(end_of(self._log, 4096), 6)
        if self._spec.path and re.search(r"No module named '[\w.]+'$", said):
            said += f"\n{advice_on_missing_module(self._spec)}"
        return UsageError(f"{self._spec.name}: its server did not start (exit code {code}):\n{said}")


def _variables(spec: EnvSpec) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
    if spec.requirements:
        variables = without_secrets(variables)
        variables.pop("PYTHONPATH", None)
    if spec.gym:
        variables[GYM_VARIABLE] = dumps([spec.gym, spec.kwargs, spec.mask]).decode()
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return {**variables, "PYTHONUNBUFFERED": "1", **spec.variables()}

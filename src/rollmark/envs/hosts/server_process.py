"""An env's real server, on loopback, in a process that ends when we do."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from rollmark.envs import replies
from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps
from rollmark.envs.hosts import app_loader
from rollmark.envs.hosts.interpreter import advice_on_missing_module, interpreter_for
from rollmark.envs.hosts.plain_http.client import PlainServer, find_plain_server
from rollmark.envs.hosts.remote import Denied, RemoteServer, Starting, Unreachable
from rollmark.envs.hosts.wire import WireConnection, count_admitted
from rollmark.envs.session import Connection, Fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError
from rollmark.files.logs import end_of, last_exception, last_lines, printable
from rollmark.system.children import STOP_GRACE, Tethered
from rollmark.system.deadline import Deadline, wait_for
from rollmark.system.secrets import mask, without_secrets

GYM_APP = "rollmark.envs.hosts.gym_app.app:served_app"
GYM_VARIABLE = "ROLLMARK_GYM"
QUOTED_LINES = 6

_KILLED = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGKILL)  # the last, in a container
_INVALID_FIELD = re.compile(r"(?m)^(\S+)\n  (\S.*?) \[type=")  # in the lines after pydantic's
_WRITTEN_FOR_0_1 = re.compile(r"No module named 'openenv_core|env must be a callable")


class ServerProcess(ABC):
    url = ""  # known once it answers
    server: RemoteServer  # likewise
    pid: int | None = None  # of the process that holds the env

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._schema: Json | None = None
        self._plain: PlainServer | None = None
        self._starting = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by stop)
        self._quoted_bytes = 0
        self._process = self._start()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def await_schema(self) -> Json:
        """Returns once the server answers."""
        with self._starting:
            if self._schema is None:
                try:
                    self._await_port()
                    self.server = RemoteServer(self._spec, self.url)
                    schema = self._schema_once_up()
                    self._plain = find_plain_server(self.server, self._spec, self._last_exception)
                except Unreachable:
                    raise self._failure_to_start() from None
                self._schema = self._plain.schema if self._plain else schema
            return self._schema

    def connect(
        self,
        on_close: Callable[[bool], None] = lambda hung: None,
        is_retired: Callable[[], bool] = lambda: False,
    ) -> Connection:
        """Raises as a WireConnection does."""
        self.await_schema()
        if self._plain:
            return self._plain.connect(on_close, is_retired)
        return WireConnection(self.server, self._spec, on_close, is_retired)

    def room(self, wanted: int) -> int:
        return 1 if self._plain else count_admitted(self.connect, wanted)

    def stop(self, grace: float = STOP_GRACE) -> None:
        self._end(grace)
        if self._plain:
            self._plain.client.close()
        self._log.close()

    @abstractmethod
    def _start(self) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def _await_port(self) -> None:
        """Returns once `url` takes connections. Raises Unreachable."""

    @abstractmethod
    def _end(self, grace: float) -> None: ...

    @abstractmethod
    def _advice(self, said: str) -> str:
        """For a server that did not start, given the end of its log."""

    def _schema_once_up(self) -> Json:
        deadline = Deadline(self._spec.start_timeout)
        while True:
            try:
                return self.server.schema(self._spec.start_timeout)
            except Denied:  # the app guards or redirects that route, and may still play
                self.server.known_schema = {}
                return {}
            except Starting:
                if deadline.passed:
                    raise
                time.sleep(0.2)

    def _failure_to_start(self) -> Exception:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            longer = self._spec.how_to_add("start_timeout: 20m")
            what = f"did not answer within {self._spec.start_timeout:g} s; to wait longer, {longer}"
        else:
            if code in _KILLED:
                return Fault(End.LOST, "the server was killed as it started")
            what = f"did not start (exit code {code}):"
        said = mask(printable(_last_words(end_of(self._log, 2**14))))
        lines = (f"{self._spec.name}: its server {what}", said, self._advice(said))
        return UsageError("\n".join(filter(None, lines)))

    def _last_exception(self) -> str:
        """What lies behind a bare "Internal Server Error". The server logs it after it has replied."""

        def logged() -> str:
            unread = os.fstat(self._log.fileno()).st_size - self._quoted_bytes
            return last_exception_in(end_of(self._log, min(unread, 2**16)))

        with suppress(ValueError):  # it has been stopped
            exception = wait_for(logged, 1)
            self._quoted_bytes = os.fstat(self._log.fileno()).st_size
            return mask(printable(exception))
        return ""


class PythonProcess(ServerProcess):
    """A folder's app or a Gymnasium env, under uvicorn."""

    _process: Tethered

    def _start(self) -> Tethered:
        spec, python = self._spec, interpreter_for(self._spec)
        folder, app = ("", GYM_APP) if spec.gym else (str(spec.folder), spec.app)
        # We bind and the server inherits, so that no other process can take the port in between.
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            command = [python, app_loader.__file__, folder, app, str(listener.fileno()), replies.__file__]
            process = Tethered(
                command,
                self._log,
                sweep=True,  # an env's sandbox or browser often has a session of its own
                cwd=folder or None,
                env=server_variables(spec),
                pass_fds=[listener.fileno()],
            )
        self.pid = process.pid
        return process

    def _await_port(self) -> None:
        """We bound it ourselves, so a request waits there until the app is up."""

    def _end(self, grace: float) -> None:
        self._process.stop(grace)

    def _advice(self, said: str) -> str:
        if self._spec.path and _WRITTEN_FOR_0_1.search(said):
            line = self._spec.how_to_add("requirements: [openenv-core==0.1.1]")
            return f"The env seems to be written for OpenEnv 0.1. To run it on that, {line}"
        if self._spec.path and re.search(r"No module named '[\w.]+'$", said):
            return advice_on_missing_module(self._spec)
        return ""


def last_exception_in(log: str) -> str:
    """On one line, with the fields that pydantic lists below it."""
    if not (found := last_exception(log)):
        return ""
    fields = _INVALID_FIELD.findall(found.after) if found.kind.endswith("ValidationError") else []
    return "; ".join([found.line, *(f"{name}: {why}" for name, why in fields)])


def _last_words(log: str) -> str:
    """The end of a log, or the start of its last error if that is too long to show whole."""
    found = last_exception(log)
    lines = (found.line + found.after).splitlines() if found else []
    if len(lines) > QUOTED_LINES:
        worded = [line for line in lines if re.search(r"\w", line)]
        return "\n".join([*worded[:QUOTED_LINES], *worded[QUOTED_LINES:][-1:]])
    return last_lines(log, QUOTED_LINES)


def server_variables(spec: EnvSpec) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
    if spec.requirements:
        variables = without_secrets(variables)
        variables.pop("PYTHONPATH", None)
    if spec.gym:
        variables[GYM_VARIABLE] = dumps([spec.gym, spec.kwargs, spec.mask]).decode()
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return {**variables, "PYTHONUNBUFFERED": "1", **spec.variables()}

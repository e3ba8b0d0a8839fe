"""An env on servers that we start."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.hosts.containers.process import ContainerProcess
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.remote import Unreachable
from rollmark.envs.hosts.server_process import PythonProcess, ServerProcess
from rollmark.envs.hosts.wire import ServerFull
from rollmark.envs.session import Connection, Fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.splits import ask_routes
from rollmark.errors import InfraError, UsageError
from rollmark.phrasing import count

START_ATTEMPTS = 3
CONNECT_ATTEMPTS = 6
MAX_SERVERS = 64  # per host


@dataclass(eq=False)
class _Server:
    process: ServerProcess
    sessions: int = 0
    retired: bool = False


class ServerHost(EnvHost):
    """Starts as many servers as the sessions need, and replaces those that die or hang."""

    placement = "server"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._start = ContainerProcess if spec.image else PythonProcess
        self._capacity = math.inf  # of one server; no route reports it, only a refusal
        self._servers: list[_Server] = []
        self._lock = threading.Lock()
        self._closed = False

    def schema(self) -> Json:
        return self.first_server().await_schema()

    def ask_about_tasks(self, method: str, split: str | None = None) -> Any:
        server = self.first_server().server
        return ask_routes(partial(server.request, timeout=self.spec.start_timeout), method, split)

    def first_server(self) -> ServerProcess:
        """Started, if need be, and answering."""
        for _ in range(START_ATTEMPTS):
            server = self._reserve()
            try:
                with suppress(Fault):
                    server.process.await_schema()
                    return server.process
            finally:
                self._release(server, retire=False)
        raise InfraError(f"{self.spec.name}: its server was killed as it started, {START_ATTEMPTS} times")

    def connect(self) -> Connection:
        """A server that is full or gone is passed over, since no episode has begun."""
        fault = Fault(End.ENV_ERROR, "its servers refuse every session")
        for attempt in range(CONNECT_ATTEMPTS):
            server, retire = self._reserve(), False
            try:
                return self._connect_to(server)
            except ServerFull as full:
                self._capacity = full.capacity or 1
                retire = attempt > 1 and server.sessions <= self._capacity  # a slot is stuck
            except Unreachable as error:
                fault, retire = Fault(End.LOST, f"the server is gone: {error}"), True
            except Fault as error:
                fault, retire = error, error.end != End.ENV_ERROR
                if error.end != End.LOST:
                    self._release(server, retire=retire)
                    raise
            self._release(server, retire=retire)
            time.sleep(0.05)
        raise fault

    def room(self, wanted: int) -> int:
        try:
            return self.first_server().room(wanted)
        except Unreachable:
            return 0

    def close(self) -> None:
        with self._lock:
            self._closed = True
            servers, self._servers = self._servers, []
        for server in servers:
            server.process.stop()

    def _connect_to(self, server: _Server) -> Connection:
        return server.process.connect(lambda hung: self._release(server, retire=hung), lambda: server.retired)

    def _reserve(self) -> _Server:
        with self._lock:
            if self._closed:
                raise Fault(End.LOST, "the env was closed")
            for server in self._servers:
                server.retired = server.retired or not server.process.is_alive()
            self._stop_the_retired()
            serving = [server for server in self._servers if not server.retired]
            chosen = next((server for server in serving if server.sessions < self._capacity), None)
            if chosen is None:
                if len(serving) >= MAX_SERVERS:
                    raise UsageError(
                        f"{self.spec.name} takes {count(self._capacity, 'session')} a server, so this needs "
                        f"more than the limit of {MAX_SERVERS} servers; raise its max_concurrent_envs"
                    )
                self._servers.append(chosen := _Server(self._start(self.spec)))
            chosen.sessions += 1
            return chosen

    def _release(self, server: _Server, *, retire: bool) -> None:
        """A server with a hung env is killed as soon as its other episodes have ended."""
        with self._lock:
            server.sessions -= 1
            server.retired = server.retired or retire
            self._stop_the_retired()

    def _stop_the_retired(self) -> None:
        for server in [server for server in self._servers if server.retired and not server.sessions]:
            self._servers.remove(server)
            server.process.stop(grace=0)

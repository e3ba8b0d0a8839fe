"""The three placements. A host hands out sessions, within the env's capacity."""

import math
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, get_args

from rollmark.envs.hosts.embedded import EmbeddedConnection, NotEmbeddable, embed
from rollmark.envs.hosts.server_process import ServerProcess
from rollmark.envs.hosts.wire import ServerFull, Unreachable, WireConnection, count_admitted, fetch_schema
from rollmark.envs.session import Connection, Fault, Session
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.envs.threads import GuardedSession
from rollmark.errors import InfraError, UsageError

START_ATTEMPTS = 3
CONNECT_ATTEMPTS = 6
MAX_SERVERS = 64  # per host
OUTAGE_SECONDS = 20  # how long a URL that has answered may be down


class Host(ABC):
    """Safe to use from many threads."""

    placement: str

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec

    @abstractmethod
    def schema(self) -> Json:
        """What `/schema` says."""

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def room(self, wanted: int) -> int:
        """How many of `wanted` further sessions one process of the env admits."""

    @abstractmethod
    def close(self) -> None: ...

    def enter_folder(self) -> None:
        """For a process that serves this env alone: an embedded env then runs where its server would."""
        if self.spec.path and self.placement == "embedded":
            os.chdir(self.spec.folder)

    def session(self) -> GuardedSession:
        """A session that any thread may call, and that times out in every placement."""
        return GuardedSession(Session(self.connect))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_host(spec: EnvSpec, placement: Placement | None = None) -> Host:
    """By default the env is embedded, wherever that can work."""
    check_placement(spec, placement)
    if spec.url:
        return UrlHost(spec)
    if placement != "server":
        try:
            return EmbeddedHost(spec)
        except NotEmbeddable as reason:
            if placement == "embedded":
                raise UsageError(f"{spec.name} cannot be embedded: {reason}") from None
            if not spec.requirements:
                print(f"note: {spec.name} runs as a server, which is slower: {reason}", file=sys.stderr)
    check_gym_id(spec)
    return ServerHost(spec)


def check_gym_id(spec: EnvSpec) -> None:
    """Before a process is started for it, which could only say so in a traceback."""
    if spec.gym:
        from rollmark.envs.gym.values import make_gym

        make_gym(spec.gym, spec.kwargs).close()


def check_placement(spec: EnvSpec, placement: str | None) -> None:
    if placement not in (None, *get_args(Placement)):
        raise UsageError(f"the placement is embedded or server, not {placement!r}")
    if placement == "embedded" and (spec.url or spec.requirements):
        reason = "it is at a URL" if spec.url else "its requirements need an interpreter of their own"
        raise UsageError(f"{spec.name} cannot be embedded: {reason}")


class EmbeddedHost(Host):
    """A class that is not safe for concurrent sessions gets one here, and servers for the rest."""

    placement = "embedded"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._app = embed(spec)
        self._overflow = ServerHost(spec)

    def schema(self) -> Json:
        return self._app.schema()

    def connect(self) -> Connection:
        return EmbeddedConnection(self._app, self.spec) if self._app.admit() else self._overflow.connect()

    def room(self, wanted: int) -> int:
        return wanted if self._app.parts.concurrent and not self._app.needs_its_folder else 1

    def close(self) -> None:
        self._overflow.close()


@dataclass(eq=False)
class _Server:
    process: ServerProcess
    sessions: int = 0
    retired: bool = False


class ServerHost(Host):
    """Starts as many servers as the sessions need, and replaces those that die or hang."""

    placement = "server"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._capacity = math.inf  # of one server; no route reports it, only a refusal
        self._servers: list[_Server] = []
        self._lock = threading.Lock()
        self._closed = False

    def schema(self) -> Json:
        return self.first_server().await_schema()

    def first_server(self) -> ServerProcess:
        """Started, if need be, and answering."""
        for _ in range(START_ATTEMPTS):
            server = self._take_seat()
            try:
                with suppress(Fault):
                    server.process.await_schema()
                    return server.process
            finally:
                self._leave(server, retire=False)
        raise InfraError(f"{self.spec.name}: its server was killed as it started, {START_ATTEMPTS} times")

    def connect(self) -> Connection:
        """A server that is full or gone is passed over, since no episode has begun."""
        fault = Fault("env_error", "its servers refuse every session")
        for attempt in range(CONNECT_ATTEMPTS):
            server, retire = self._take_seat(), False
            try:
                return self._connect_to(server)
            except ServerFull as full:
                self._capacity = full.capacity or 1
                retire = attempt > 1 and server.sessions <= self._capacity  # a slot is stuck
            except Unreachable as error:
                fault, retire = Fault("lost", f"the server is gone: {error}"), True
            except Fault as error:
                fault, retire = error, error.end != "env_error"
                if error.end != "lost":
                    self._leave(server, retire=retire)
                    raise
            self._leave(server, retire=retire)
            time.sleep(0.05)
        raise fault

    def room(self, wanted: int) -> int:
        try:
            return count_admitted(self.first_server().url, self.spec, wanted)
        except Unreachable:
            return 0

    def close(self) -> None:
        with self._lock:
            self._closed = True
            servers, self._servers = self._servers, []
        for server in servers:
            server.process.stop()

    def _connect_to(self, server: _Server) -> Connection:
        server.process.await_schema()
        return WireConnection(
            server.process.url,
            self.spec,
            on_close=lambda hung: self._leave(server, retire=hung),
            is_retired=lambda: server.retired,
        )

    def _take_seat(self) -> _Server:
        with self._lock:
            if self._closed:
                raise Fault("lost", "the env was closed")
            for server in self._servers:
                server.retired = server.retired or not server.process.is_alive()
            self._stop_the_retired()
            serving = [server for server in self._servers if not server.retired]
            chosen = next((server for server in serving if server.sessions < self._capacity), None)
            if chosen is None:
                if len(serving) >= MAX_SERVERS:
                    raise UsageError(
                        f"{self.spec.name} takes {self._capacity} session(s) a server, so this needs "
                        f"more than the limit of {MAX_SERVERS} servers; raise its max_concurrent_envs"
                    )
                self._servers.append(chosen := _Server(ServerProcess(self.spec)))
            chosen.sessions += 1
            return chosen

    def _leave(self, server: _Server, *, retire: bool) -> None:
        """A server with a hung env is killed as soon as its other episodes have ended."""
        with self._lock:
            server.sessions -= 1
            server.retired = server.retired or retire
            self._stop_the_retired()

    def _stop_the_retired(self) -> None:
        for server in [server for server in self._servers if server.retired and not server.sessions]:
            self._servers.remove(server)
            server.process.stop(grace=0)


class UrlHost(Host):
    """Somebody else's server. When it is full, sessions queue."""

    placement = "url"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self.url = str(spec.url)
        self._sessions: set[object] = set()
        self.queues = True  # whether to wait on our own sessions: a vector env's never leave

    def schema(self) -> Json:
        try:
            return fetch_schema(self.url)
        except Unreachable as error:
            raise InfraError(f"{self.url} cannot be reached: {error}") from None

    def connect(self) -> Connection:
        began = last_answer = time.monotonic()
        pause, seat = 0.02, object()
        while True:
            try:
                connection = WireConnection(self.url, self.spec, lambda _: self._sessions.discard(seat))
            except ServerFull as full:
                last_answer = time.monotonic()
                if self._sessions and self.queues:
                    began = last_answer
                elif last_answer - began > self.spec.reset_timeout:
                    raise InfraError(f"{self.url} stays full: it takes {full.capacity} session(s)") from None
            except Unreachable as error:
                if time.monotonic() - last_answer > OUTAGE_SECONDS:
                    raise InfraError(f"{self.url} cannot be reached: {error}") from None
            else:
                self._sessions.add(seat)
                return connection
            time.sleep(pause := min(2 * pause, 0.5))

    def room(self, wanted: int) -> int:
        try:
            return count_admitted(self.url, self.spec, wanted)
        except Unreachable as error:
            raise InfraError(f"{self.url} cannot be reached: {error}") from None

    def close(self) -> None:
        """The server is not ours to stop."""

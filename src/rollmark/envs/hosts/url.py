"""An env on somebody else's server."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.plain_http.client import PlainServer, find_plain_server
from rollmark.envs.hosts.remote import (
    CONNECT_TIMEOUT,
    NoSuchHost,
    NoWebSocket,
    RemoteServer,
    Starting,
    Unreachable,
)
from rollmark.envs.hosts.wire import ServerFull, WireConnection, count_admitted
from rollmark.envs.session import Connection
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.splits import ask_routes
from rollmark.errors import InfraError
from rollmark.phrasing import count
from rollmark.system.deadline import Deadline

OUTAGE_SECONDS = 20  # how long a URL that has answered may be silent
NOTE_SECONDS = 30

Result = TypeVar("Result")


class UrlHost(EnvHost):
    """When the server is full, sessions queue."""

    placement = "url"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self.url = str(spec.url)
        self._server = RemoteServer(spec)
        self._sessions: set[object] = set()
        self._plain: PlainServer | None = None
        self._has_answered = False
        self._next_note = Deadline(0)
        self.queues = True  # whether to wait on our own sessions: a vector env's never leave

    def check_access(self) -> None:
        """Raises at once if the server turns us away. One that is not up yet passes."""
        with suppress(Unreachable):
            self._server.request("/schema", timeout=5)

    def schema(self) -> Json:
        schema = self._once_up(partial(self._server.schema, min(CONNECT_TIMEOUT, self.spec.start_timeout)))
        is_newer_openenv = "state" in schema
        plain = None if is_newer_openenv else self._once_up(self._plain_server)
        return plain.schema if plain else schema

    def ask_about_tasks(self, method: str, split: str | None = None) -> Any:
        return ask_routes(self._request, method, split)

    def connect(self) -> Connection:
        queueing, pause, session = Deadline(self.spec.reset_timeout), 0.02, object()
        while True:
            try:
                connection = self._once_up(
                    partial(self.connect_once, lambda _: self._sessions.discard(session))
                )
            except ServerFull as full:
                self._has_answered = True
                if self._sessions and self.queues:
                    queueing = Deadline(self.spec.reset_timeout)
                elif queueing.passed:
                    takes = f": it takes {count(full.capacity, 'session')}" if full.capacity else ""
                    raise InfraError(f"{self.url} stays full{takes}") from None
            else:
                self._sessions.add(session)
                return connection
            time.sleep(pause := min(2 * pause, 0.5))

    def connect_once(self, on_close: Callable[[bool], None] = lambda hung: None) -> Connection:
        """Neither queues nor waits: raises ServerFull or Unreachable."""
        if self._plain:
            self._server.request("/schema")  # raises while it is down
            return self._plain.connect(on_close)
        try:
            return WireConnection(self._server, self.spec, on_close)
        except NoWebSocket:
            if plain := self._plain_server():
                return plain.connect(on_close)
            raise

    def room(self, wanted: int) -> int:
        return self._once_up(partial(count_admitted, self.connect_once, wanted))

    def close(self) -> None:
        """The server is not ours to stop."""
        if self._plain:
            self._plain.client.close()

    def _plain_server(self) -> PlainServer | None:
        if self._plain is None:
            self._plain = find_plain_server(self._server, self.spec)
        return self._plain

    def _request(self, path: str, body: Json | None) -> tuple[int, Any]:
        return self._once_up(partial(self._server.request, path, body, self.spec.start_timeout))

    def _once_up(self, call: Callable[[], Result]) -> Result:
        began, pause = time.monotonic(), 0.05
        while True:
            try:
                result = call()
            except Unreachable as error:
                if not (patience := self._patience_with(error)):
                    raise
                if (left := began + patience - time.monotonic()) <= 0:
                    limit = " (start_timeout)" if patience == self.spec.start_timeout else ""
                    raise Unreachable(f"{error}. Gave up after {patience:g} s{limit}") from None
                if self._next_note.passed:
                    self._next_note = Deadline(NOTE_SECONDS)
                    print(
                        f"note: {error}. Waiting up to {math.ceil(left)} s for it to start", file=sys.stderr
                    )
                time.sleep(min(pause := min(2 * pause, 2), left))
            else:
                self._has_answered = True
                return result

    def _patience_with(self, error: Unreachable) -> float:
        if self._has_answered and not isinstance(error, Starting):
            is_written = "start_timeout" in self.spec.model_fields_set
            return self.spec.start_timeout if is_written else OUTAGE_SECONDS
        return 0 if isinstance(error, NoSuchHost) else self.spec.start_timeout

"""An env on somebody else's server."""

import time

from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.wire import ServerFull, Unreachable, WireConnection, count_admitted, fetch_schema
from rollmark.envs.session import Connection
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError
from rollmark.system.deadline import Deadline

OUTAGE_SECONDS = 20  # how long a URL that has answered may be down


class UrlHost(EnvHost):
    """When the server is full, sessions queue."""

    placement = "url"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self.url = str(spec.url)
        self._sessions: set[object] = set()
        self.queues = True  # whether to wait on our own sessions: a vector env's never leave

    def schema(self) -> Json:
        return fetch_schema(self.url)

    def connect(self) -> Connection:
        queueing, outage = Deadline(self.spec.reset_timeout), Deadline(OUTAGE_SECONDS)
        pause, session = 0.02, object()
        while True:
            try:
                connection = WireConnection(self.url, self.spec, lambda _: self._sessions.discard(session))
            except ServerFull as full:
                outage = Deadline(OUTAGE_SECONDS)
                if self._sessions and self.queues:
                    queueing = Deadline(self.spec.reset_timeout)
                elif queueing.passed:
                    raise InfraError(f"{self.url} stays full: it takes {full.capacity} session(s)") from None
            except Unreachable:
                if outage.passed:
                    raise
            else:
                self._sessions.add(session)
                return connection
            time.sleep(pause := min(2 * pause, 0.5))

    def room(self, wanted: int) -> int:
        return count_admitted(self.url, self.spec, wanted)

    def close(self) -> None:
        """The server is not ours to stop."""

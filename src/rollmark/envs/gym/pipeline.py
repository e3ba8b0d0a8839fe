"""Steps sessions on servers from the calling thread: it sends every action, then reads what comes."""

import select
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any

from rollmark.envs.hosts.websocket import WebSocket
from rollmark.envs.hosts.wire import OBSERVATION, WireConnection
from rollmark.envs.session import Call, Fault, Session, encode
from rollmark.envs.threads import WATCH_SECONDS, Batch, SessionGroup, patient_threads, skip


class PipelinedGroup(SessionGroup):
    """Whatever may block still goes to the session's own thread: a reset, or closing after a fault."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        super().__init__(sessions, share_thread=False)
        self._batches: list[Batch] = []

    def call(self, calls: Sequence[Call]) -> list[Any]:
        with patient_threads(len(calls)):
            return self._call(calls)

    def _call(self, calls: Sequence[Call]) -> list[Any]:
        while self._batches:  # that an interrupt left running
            self._batches[-1].wait_for_threads()
            self._batches.pop()
        sockets: dict[int, WebSocket] = {}
        others: dict[int, Call] = {}
        results: dict[int, Any] = {}
        try:
            for number, (method, action) in enumerate(calls):
                if method is Session.step and (socket := _send(self._sessions[number], action)):
                    sockets[number] = socket
                elif method is not skip:
                    others[number] = method, action
            if others:
                self._batches.append(self._begin(others))
            for number in _as_settled(sockets):
                if sockets[number].answer_starts_with(OBSERVATION):
                    results[number] = _step(self._sessions[number], calls[number][1])
                else:
                    self._batches.append(self._begin({number: calls[number]}))
                del sockets[number]
        except BaseException:
            for socket in sockets.values():
                socket.give_up()
            raise
        for batch in self._batches:
            results |= batch.wait()
        return list(map(results.get, range(len(calls))))


def _send(session: Session, action: Any) -> WebSocket | None:
    if not isinstance(connection := session.connection, WireConnection):
        return None
    try:
        return connection.send_ahead(action if isinstance(action, bytes) else encode(action))
    except Fault:
        return None  # the session's own `step` will say so


def _step(session: Session, action: Any) -> Any:
    try:
        return session.step(action)
    except Fault as fault:
        return fault


def _as_settled(sockets: dict[int, WebSocket]) -> Iterator[int]:
    """Their numbers, as each is answered, lost or late."""
    waiting = {socket.fileno(): (number, socket) for number, socket in sockets.items()}
    poller, next_look = select.poll(), monotonic() + WATCH_SECONDS
    for descriptor in waiting:
        poller.register(descriptor, select.POLLIN)
    changed = list(waiting)
    while True:
        for descriptor in changed:
            if waiting[descriptor][1].is_settled():
                poller.unregister(descriptor)
                yield waiting.pop(descriptor)[0]
        if not waiting:
            return
        changed = [descriptor for descriptor, _ in poller.poll(1000 * WATCH_SECONDS)]
        for descriptor in changed:
            waiting[descriptor][1].read()
        if monotonic() > next_look:
            next_look, changed = monotonic() + WATCH_SECONDS, list(waiting)
            for _, socket in waiting.values():
                socket.watch_the_clock()

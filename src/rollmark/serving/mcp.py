"""Sessions that a client opens with `POST /mcp`, and then names by their id."""

import time
from dataclasses import dataclass

from rollmark.envs.exact_json import dumps
from rollmark.envs.spec import Json
from rollmark.serving.channel import Full
from rollmark.serving.protocol import INVALID_PARAMS, SERVER_ERROR, data_of, parse, rpc_error, rpc_result
from rollmark.serving.session import ServedSession, Service

CREATE, CLOSE = "openenv/session/create", "openenv/session/close"


@dataclass
class NamedSession:
    session: ServedSession
    is_attached: bool = False  # to a WebSocket
    is_closing: bool = False  # once that WebSocket has gone


class NamedSessions:
    """Each is a `/ws` session of the env's, which carries JSON-RPC too. So it takes a slot as any other."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sessions: dict[str, NamedSession] = {}

    def __len__(self) -> int:
        return len(self._sessions)

    async def answer(self, request: Json, head: Json) -> bytes | None:
        """None for a request that needs no session, or is malformed. The env's own route answers those."""
        request_id, name = request.get("id"), data_of(request, "params").get("session_id")
        is_valid = request.get("jsonrpc") == "2.0" and isinstance(request_id, str | int | None)
        if request.get("method") == CREATE:
            return await self._create(request, head)
        if not (is_valid and name and isinstance(name, str)):
            return None
        if not (named := self._sessions.get(name)):
            return rpc_error(request_id, INVALID_PARAMS, f"Unknown session_id: {name}")
        if request.get("method") != CLOSE:
            return await _call(named.session, request)
        if named.is_attached:
            named.is_closing = True
            return rpc_result(request_id, session_id=name, closed=False, closing=True)
        self._sessions.pop(name).session.close()
        return rpc_result(request_id, session_id=name, closed=True)

    def attach(self, name: str) -> ServedSession | str:
        """The session, or OpenEnv's reason for refusing it."""
        if not (named := self._sessions.get(name)):
            return f"Unknown session_id: {name}"
        if named.is_attached:
            return f"Session {name} already has an attached WebSocket"
        named.is_attached = True
        return named.session

    def detach(self, name: str, lost: str) -> None:
        """A client that has died would never close it."""
        if named := self._sessions.get(name):
            named.is_attached = False
            if named.is_closing or lost:
                self._sessions.pop(name).session.close(lost)

    def close_idle(self, seconds: float, cause: str) -> int:
        since = time.monotonic() - seconds
        idle = [
            name
            for name, one in self._sessions.items()
            if not (one.is_attached or one.session.is_busy) and one.session.used_at <= since
        ]
        for name in idle:
            self._sessions.pop(name).session.close(cause)
        return len(idle)

    async def _create(self, request: Json, head: Json) -> bytes:
        session, name = ServedSession(self._service, "/ws", {**head, "target": "/ws"}), None
        try:
            reply = await _call(session, request)
            if name := data_of(parse(reply), "result").get("session_id"):
                session.may_step_before_reset = True  # its id finds the same env again
                self._sessions[name] = NamedSession(session)
            return reply
        finally:
            if not name:
                session.close()


async def _call(session: ServedSession, request: Json) -> bytes:
    reply = await session.answer({"type": "mcp", "data": request})
    if reply.get("type") == "mcp":
        return dumps(reply["data"])
    details = session.fault.details if isinstance(session.fault, Full) else {}
    return rpc_error(request.get("id"), SERVER_ERROR, str(data_of(reply).get("message")), **details)

"""An ASGI app for an env that a worker cannot import: at a URL, in an image, or without OpenEnv's `/ws`.

Messages pass unchanged where the env has a socket. For a plain HTTP env, they become its requests.
"""

import asyncio
import atexit
import json
import os
import pickle
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import httpx

from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps
from rollmark.envs.hosts.remote import RemoteServer
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.hosts.wire import WireConnection
from rollmark.envs.session import Connection, Fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import RollmarkError
from rollmark.serving.protocol import error_reply
from rollmark.serving.session_thread import SessionThread

SPEC_VARIABLE = "ROLLMARK_RELAYED_SPEC"  # pickled, in hex. A command line would show its headers
MAX_SESSIONS_A_SERVER = 64  # since a server's room is found by taking it
_JSON_HEADERS = [(b"content-type", b"application/json")]

AsgiReceive = Callable[[], Awaitable[Json]]
AsgiSend = Callable[[Json], Awaitable[None]]


def load() -> tuple["Relay", Json]:
    spec: EnvSpec = pickle.loads(bytes.fromhex(os.environ.pop(SPEC_VARIABLE)))
    host = UrlHost(spec) if spec.url else ServerHost(spec)
    atexit.register(host.close)
    host.schema()
    if isinstance(host, UrlHost):
        host.queues = False  # the gateway has the queue
        return Relay(host), {"processes_a_node": 1}
    return Relay(host), {"processes_a_node": 1, "sessions": max(1, host.room(MAX_SESSIONS_A_SERVER))}


class Relay:
    def __init__(self, host: UrlHost | ServerHost) -> None:
        self._host = host

    async def __call__(self, scope: Json, receive: AsgiReceive, send: AsgiSend) -> None:
        thread = SessionThread()
        try:
            if scope["type"] == "http":
                body = (await receive())["body"]
                status, headers, content = await thread.submit(self._request, scope, body)
                await send({"type": "http.response.start", "status": status, "headers": headers})
                await send({"type": "http.response.body", "body": content})
            elif scope["path"] in ("/ws", "/mcp"):
                await self._play(thread, scope["path"] == "/mcp", receive, send)
        except Fault as fault:
            await send({"type": "rollmark.fault", "end": fault.end, "cause": fault.cause})
        except RollmarkError as error:
            await send({"type": "rollmark.fault", "end": End.LOST, "cause": str(error)})
        finally:
            thread.shutdown()

    async def _play(self, thread: SessionThread, is_mcp: bool, receive: AsgiReceive, send: AsgiSend) -> None:
        await receive()  # that the client connects
        connection = await thread.submit(self._host.connect)
        if isinstance(connection, WireConnection):
            answer = partial(_through_mcp_message if is_mcp else _unchanged, connection)
        else:
            answer = partial(_translated, connection)
        try:
            while (text := (await receive()).get("text")) is not None:
                await send({"type": "websocket.send", "bytes": await thread.submit(answer, text)})
        finally:
            await asyncio.shield(thread.submit(connection.close))

    def _request(self, scope: Json, body: bytes) -> tuple[int, list[tuple[bytes, bytes]], bytes]:
        host = self._host
        if scope["path"] == "/schema" and (schema := host.schema()):  # a plain HTTP env's is pieced together
            return 200, _JSON_HEADERS, dumps(schema)
        server = RemoteServer(host.spec) if isinstance(host, UrlHost) else host.first_server().server
        if scope["path"] in ("/reset", "/step") and "state" not in host.schema():
            detail = "this env holds one episode for all its callers; play it through /ws"
            return 409, _JSON_HEADERS, dumps({"detail": detail})
        target = httpx.URL(path="/" + scope["path"].lstrip("/"), query=scope["query_string"] or None)
        headers = [pair for pair in scope["headers"] if pair[0] in (b"content-type", b"accept")]
        try:
            with server.client() as client:
                response = client.request(
                    scope["method"], target, content=body, headers=headers, timeout=host.spec.reset_timeout
                )
        except httpx.HTTPError as error:
            return 502, _JSON_HEADERS, dumps({"detail": server.mask(f"the env is lost: {error}")})
        kind = response.headers.get("content-type", "text/plain").encode()
        return response.status_code, [(b"content-type", kind)], server.masked(response.content)


def _unchanged(connection: WireConnection, text: str) -> bytes:
    return connection.relay(text.encode())


def _through_mcp_message(connection: WireConnection, text: str) -> bytes:
    """Sessions are opened on `/ws`, which carries JSON-RPC too."""
    reply = json.loads(connection.relay(b'{"type":"mcp","data":%b}' % text.encode()))
    if reply["type"] == "mcp":
        return dumps(reply["data"])
    return error_reply("/mcp", reply["data"]["code"], reply["data"]["message"])


def _translated(connection: Connection, text: str) -> bytes:
    try:
        message = json.loads(text)
        kind, data = message.get("type"), message.get("data", {})
    except (ValueError, AttributeError) as error:
        return error_reply("/ws", "INVALID_JSON", f"Invalid JSON: {error}")
    if kind == "state":
        return dumps({"type": "state", "data": connection.state() or {}})
    if kind not in ("reset", "step"):
        return error_reply("/ws", "UNKNOWN_TYPE", f"Unknown message type: {kind}")
    if not isinstance(data, dict):
        return error_reply("/ws", "VALIDATION_ERROR", "Invalid message: data must be an object")
    try:
        reply: Any = connection.reset(data) if kind == "reset" else connection.step(dumps(data))
    except Fault as fault:
        if fault.end in (End.LOST, End.TIMEOUT):
            raise
        code = "VALIDATION_ERROR" if fault.end == End.INVALID_ACTION else "EXECUTION_ERROR"
        return error_reply("/ws", code, fault.cause)
    return dumps({"type": "observation", "data": reply})

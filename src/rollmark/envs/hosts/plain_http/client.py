"""Plays a server that holds one env, whoever asks. It therefore has room for one session."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import httpx
from filelock import FileLock, Timeout

from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps, loads
from rollmark.envs.hosts.plain_http.routes import Route, Routes, as_reply
from rollmark.envs.hosts.remote import CONNECT_TIMEOUT, STARTING_STATUSES, RemoteServer, Unreachable
from rollmark.envs.hosts.websocket import WebSocket
from rollmark.envs.hosts.wire import ServerFull
from rollmark.envs.replies import describe_fields
from rollmark.envs.session import (
    MAX_REPLY_BYTES,
    Connection,
    Fault,
    Reply,
    encode,
    oversized_reply,
    timeout_fault,
)
from rollmark.envs.spec import EnvSpec, Json
from rollmark.files.home import state_dir
from rollmark.system.deadline import Deadline

_UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def find_plain_server(
    server: RemoteServer, spec: EnvSpec, last_exception: Callable[[], str] = str
) -> "PlainServer | None":
    """None for a server that is played through `/ws`, or cannot be played."""
    client = server.client()
    try:
        found = _plain_routes(client)
        if found and _has_socket(client) and _speaks_openenv(server.open_socket()):
            found = None
    except (httpx.HTTPError, OSError) as error:
        raise Unreachable(f"{client.base_url} cannot be reached: {error}") from None
    if found is None:
        client.close()
        return None
    return PlainServer(client, spec, *found, last_exception, server.parse)


def _plain_routes(client: httpx.Client) -> tuple[Routes, Json] | None:
    document = _json_at(client, "/openapi.json")
    if paths := document.get("paths"):
        if not {"/reset", "/step"} <= paths.keys() or _is_newer_openenv(paths["/step"]):
            return None
    elif _status_of(client, "/step") != httpx.codes.METHOD_NOT_ALLOWED:
        return None
    schema = _json_at(client, "/schema")
    if not paths and "state" in schema:  # a newer OpenEnv whose document is hidden
        return None
    routes = Routes(document)
    return routes, routes.schema(schema)


def _has_socket(client: httpx.Client) -> bool:
    return _status_of(client, "/ws", _UPGRADE) == httpx.codes.SWITCHING_PROTOCOLS


def _speaks_openenv(socket: WebSocket) -> bool:
    """A hand-written app may have a `/ws` with messages of its own, such as a feed for its web page."""
    with closing(socket):
        try:
            answer = loads(socket.exchange(b'{"type":"state"}', CONNECT_TIMEOUT))  # it disturbs no episode
        except (OSError, ValueError, Fault):
            return False
    kind, data = (answer.get("type"), answer.get("data")) if isinstance(answer, dict) else (None, None)
    return kind == "error" or (kind == "state" and isinstance(data, dict))


def _is_newer_openenv(step: Json) -> bool:
    """Its HTTP routes make a fresh env for each request, so every step would be the first."""
    return "Environment Control" in step.get("post", {}).get("tags", [])


def _json_at(client: httpx.Client, path: str) -> Json:
    with suppress(ValueError, Fault):
        status, data = _fetch(client, "GET", path, CONNECT_TIMEOUT)
        _raise_if_down(client, status)
        if status == httpx.codes.OK and isinstance(found := loads(data), dict):
            return found
    return {}


def _status_of(client: httpx.Client, path: str, headers: dict[str, str] | None = None) -> int:
    with client.stream("GET", path, headers=headers, timeout=CONNECT_TIMEOUT) as response:
        _raise_if_down(client, response.status_code)
        return response.status_code


def _raise_if_down(client: httpx.Client, status: int) -> None:
    if status in STARTING_STATUSES:
        raise Unreachable(f"{client.base_url} cannot be reached: it answers HTTP {status}")


def _fetch(client: httpx.Client, method: str, path: str, timeout: float, **parts: Any) -> tuple[int, bytes]:
    deadline, data = Deadline(timeout), bytearray()
    with client.stream(method, path, timeout=timeout, **parts) as response:
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > MAX_REPLY_BYTES:
                raise oversized_reply()
            if deadline.passed:
                raise httpx.ReadTimeout("the reply does not end")
        return response.status_code, bytes(data)


@dataclass
class PlainServer:
    client: httpx.Client
    spec: EnvSpec
    routes: Routes
    schema: Json
    last_exception: Callable[[], str]  # explains an HTTP 500, where we have the server's log
    parse: Callable[[bytes], Any]  # JSON, without any token that the server repeats

    def __post_init__(self) -> None:
        self._in_use = threading.Lock()
        self._in_use_on_machine: FileLock | None = None
        if url := self.spec.url:  # other actors and other commands may play the same env
            name = hashlib.sha256(url.encode()).hexdigest()[:16]
            self._in_use_on_machine = FileLock(state_dir() / "sessions" / name, timeout=0, thread_local=False)

    def connect(
        self,
        on_close: Callable[[bool], None] = lambda hung: None,
        is_retired: Callable[[], bool] = lambda: False,
    ) -> "PlainConnection":
        """The arguments are those of a WireConnection."""
        if not self._in_use.acquire(blocking=False):
            raise ServerFull(1)
        try:
            if self._in_use_on_machine:
                self._in_use_on_machine.acquire()
        except Timeout:
            self._in_use.release()
            raise ServerFull(1) from None

        def release(hung: bool) -> None:
            if self._in_use_on_machine:
                self._in_use_on_machine.release()
            self._in_use.release()
            on_close(hung)

        return PlainConnection(self, release, is_retired)


class PlainConnection(Connection):
    def __init__(
        self, server: PlainServer, on_close: Callable[[bool], None], is_retired: Callable[[], bool]
    ) -> None:
        self._server, self._routes = server, server.routes
        self._on_close, self._is_retired = on_close, is_retired
        self._episode_ids: Json = {}
        self._hung = self._closed = False

    @property
    def retired(self) -> bool:
        return self._is_retired()

    def reset(self, arguments: Json) -> Reply:
        arguments = loads(encode(arguments))
        request, timeout = self._routes.reset_request(arguments), self._server.spec.reset_timeout
        reply = as_reply(self._ask("/reset", self._routes.reset, *request, timeout), is_step=False)
        self._episode_ids = self._routes.episode_ids(arguments, reply)
        return reply

    def step(self, action: bytes) -> Reply:
        sent, timeout = loads(action), self._server.spec.step_timeout
        request = self._routes.step_request(sent, self._episode_ids)
        return as_reply(self._ask("/step", self._routes.step, *request, timeout, sent), is_step=True)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._on_close(self._hung)

    def _ask(
        self, path: str, route: Route, query: Json, body: Json, timeout: float, action: Any = None
    ) -> Any:
        parts = {"params": query, "content": dumps(body), "headers": {"Content-Type": "application/json"}}
        try:
            status, data = _fetch(self._server.client, route.method, path, timeout, **parts)
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            self._hung = True
            raise timeout_fault(timeout) from None
        except httpx.HTTPError as error:
            raise Fault(End.LOST, f"the connection was lost: {error}") from None
        if not httpx.codes.is_success(status):
            raise self._refusal(path, status, data, action)
        try:
            return self._server.parse(data)
        except ValueError as error:
            raise Fault(End.ENV_ERROR, f"the server's reply is not JSON: {error}") from None

    def _refusal(self, path: str, status: int, data: bytes, action: Any) -> Fault:
        detail = self._server.parse(dumps(data.decode(errors="replace")))
        with suppress(ValueError, LookupError, TypeError):
            detail = self._server.parse(data)["detail"]
        if status in STARTING_STATUSES:
            said = f": {detail!s:.300}" if detail and data.startswith(b"{") else ""  # not a gateway's page
            return Fault(End.LOST, f"{path} answered HTTP {status}{said}")
        if isinstance(detail, list) and all(isinstance(error, dict) for error in detail):  # FastAPI's
            # Each place starts with "body" or "query".
            detail = describe_fields([{**error, "loc": error.get("loc", ())[1:]} for error in detail])
        if action is not None and status in (httpx.codes.BAD_REQUEST, httpx.codes.UNPROCESSABLE_ENTITY):
            cause = f"the env refused {dumps(action).decode():.200}: {detail!s:.300}"
            return Fault(End.INVALID_ACTION, cause, fatal=False)
        if detail == "Internal Server Error":
            detail = self._server.last_exception() or detail
        return Fault(End.ENV_ERROR, f"{path} answered HTTP {status}: {detail!s:.300}")

"""OpenEnv's `/ws` protocol."""

import math
import resource
import threading
import time
import urllib.request
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http.client import HTTPException
from typing import Any, Protocol

from rollmark.envs.ends import End
from rollmark.envs.exact_json import loads
from rollmark.envs.hosts.websocket import MessageTooBig, WebSocket
from rollmark.envs.session import (
    MAX_REPLY_BYTES,
    Connect,
    Connection,
    Fault,
    Reply,
    Request,
    encode,
    oversized_reply,
    validation_fault,
)
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError
from rollmark.system.deadline import Deadline

CONNECT_TIMEOUT = 30
CLOSE_TIMEOUT = 2
KEEPALIVE_SECONDS = 3
SURELY_BUFFERED = 4096  # bytes that a socket takes without blocking
STARTING_STATUSES = (206, 429, 502, 503, 504)  # with 206, a gateway may send a page that says so

_RESET, _STEP = b'{"type":"reset","data":%b}', b'{"type":"step","data":%b}'
OBSERVATION = b'{"type":"observation"'  # how OpenEnv's server begins an ordinary answer
_open_connections: weakref.WeakSet["WireConnection"] = weakref.WeakSet()
_registering = threading.Lock()


class Unreachable(InfraError):
    """No session could be asked for."""


class ServerFull(Exception):
    def __init__(self, capacity: int | None) -> None:
        self.capacity = capacity


class Socket(Protocol):
    """Raises TimeoutError, MessageTooBig, or another OSError when the connection is lost."""

    def exchange(self, request: bytes, timeout: float) -> bytes | bytearray: ...
    def answer_pings(self) -> None: ...
    def close(self) -> None: ...


def allow_sockets(count: int) -> None:
    """The usual limit of 1,024 open files is a soft one. Servers that we start inherit the new one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 2 * count + 256):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def fetch_schema(url: str, timeout: float = CONNECT_TIMEOUT) -> Json:
    """Of a server that we start. Empty if it is up and has none."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # as the socket goes
    deadline = Deadline(timeout)
    while True:
        try:
            with direct.open(f"{url}/schema", timeout=timeout) as response:
                schema = loads(response.read(MAX_REPLY_BYTES))
            return schema if isinstance(schema, dict) else {}
        except urllib.error.HTTPError as error:
            if error.code not in STARTING_STATUSES:
                return {}
            if deadline.passed:
                raise Unreachable(f"{url} cannot be reached: it answers HTTP {error.code}") from None
        except ValueError:
            return {}
        except (OSError, HTTPException) as error:
            raise Unreachable(f"{url} cannot be reached: {getattr(error, 'reason', error)}") from None
        time.sleep(0.2)


def count_admitted(url: str, spec: EnvSpec, wanted: int, connect: Connect | None = None) -> int:
    """No route reports a server's capacity, so we ask for sessions until it refuses."""
    allow_sockets(wanted)
    connections: list[Connection] = []
    try:
        with suppress(ServerFull, Fault):
            while len(connections) < wanted:
                connections.append(connect() if connect else WireConnection(url, spec))
    finally:
        for connection in connections:
            connection.close()
    return len(connections)


class WireConnection:
    """`on_close` is told whether the env hung; `is_retired` whether its server is on the way out."""

    deadline = math.inf
    _parse: Callable[[Any], Any] = staticmethod(loads)

    def __init__(
        self,
        url: str,
        spec: EnvSpec,
        on_close: Callable[[bool], None] = lambda hung: None,
        is_retired: Callable[[], bool] = lambda: False,
    ) -> None:
        self._spec, self._on_close, self._is_retired = spec, on_close, is_retired
        self._in_use = threading.Lock()
        self._hung = self._closed = False
        self._reward_types: set[type] = set()  # of the steps so far
        self._socket = self._open_socket(url)
        try:
            self._await_admission()
        except BaseException:
            self._socket.close()
            raise
        with _registering:
            _open_connections.add(self)
            _start_keepalive()

    @property
    def retired(self) -> bool:
        return self._is_retired()

    def reset(self, arguments: Json) -> Reply:
        return self._observe(_RESET % encode(arguments), self._spec.reset_timeout, None)

    def step(self, action: bytes) -> Reply:
        reply = self._observe(_STEP % action, self._spec.step_timeout, action)
        self._reward_types.add(type(reply["reward"]))
        return reply

    def send_ahead(self, request: Request) -> WebSocket | None:
        """The first half of a step or a reset, and the socket to wait on.

        None, and nothing is sent, where the call could block before its answer is awaited.
        """
        if isinstance(request, bytes):
            message, timeout = _STEP % request, self._spec.step_timeout
        elif self.retired:
            return None
        else:
            message, timeout = _RESET % encode(request), self._spec.reset_timeout
        if not isinstance(self._socket, WebSocket) or len(message) > SURELY_BUFFERED:
            return None
        with self._in_use:
            self._socket.send_ahead(message, timeout)
        return self._socket

    def read_step(self) -> Reply | None:
        """After `send_ahead`: the step's reply, if it is here and ordinary. Any other is left for `step`."""
        socket: WebSocket = self._socket  # type: ignore[assignment]
        if (message := socket.read_if_whole()) is None:
            return None
        try:
            reply: Reply = (answer := self._parse(message))["data"]
            is_whole = "done" in reply and type(reply["observation"]) is dict
            if is_whole and answer["type"] == "observation" and type(reply["reward"]) in self._reward_types:
                return reply
        except (ValueError, TypeError, KeyError):
            pass
        socket.put_back(message)
        return None

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        hung = self._hung
        if not hung:
            with suppress(Fault):  # the server frees the slot, then hangs up: wait for that
                self._ask(b'{"type":"close"}', CLOSE_TIMEOUT)
        with self._in_use:
            self._socket.close()
        self._on_close(hung)

    def answer_pings(self) -> None:
        """A server drops a client that leaves a ping unanswered while its policy thinks."""
        if self._in_use.acquire(blocking=False):
            try:
                self._socket.answer_pings()
            finally:
                self._in_use.release()

    def _open_socket(self, url: str) -> Socket:
        try:
            return WebSocket(f"ws{url.removeprefix('http')}/ws", CONNECT_TIMEOUT, MAX_REPLY_BYTES)
        except OSError as error:
            raise Unreachable(f"{url} cannot be reached: {error}") from None

    def _await_admission(self) -> None:
        """A full server accepts the socket, and only then refuses. Any request shows which it did."""
        answer = self._ask(b'{"type":"state"}', self._spec.reset_timeout)
        error = answer.get("data") or {} if answer.get("type") == "error" else {}
        if error.get("code") == "CAPACITY_REACHED":
            raise ServerFull(error.get("max_sessions"))
        if error.get("code") in ("FACTORY_ERROR", "SESSION_ERROR"):
            raise _fault_for(error, None)

    def _observe(self, request: bytes, timeout: float, action: bytes | None) -> Reply:
        answer = self._ask(request, timeout)
        data = answer.get("data")
        if answer.get("type") == "observation" and isinstance(data, dict):
            if isinstance(data.get("observation"), dict):
                data.setdefault("reward", None)
                data.setdefault("done", False)
                return data  # type: ignore[return-value]
        elif answer.get("type") == "error" and isinstance(data, dict):
            raise _fault_for(data, action)
        raise Fault(End.ENV_ERROR, f"the server's reply is not an observation: {answer!r:.200}")

    def _ask(self, request: bytes, timeout: float) -> Json:
        try:
            with self._in_use:
                answer = self._parse(self._socket.exchange(request, timeout))
        except TimeoutError:
            self._hung = True
            raise Fault(End.TIMEOUT, f"the env did not answer within {timeout:g} s") from None
        except OSError as error:
            raise Fault(End.LOST, f"the connection was lost: {error}") from None
        except MessageTooBig:
            raise oversized_reply() from None
        except ValueError as error:
            raise Fault(End.ENV_ERROR, f"the server's reply is not JSON: {error}") from None
        return answer if isinstance(answer, dict) else {"data": answer}


def _fault_for(error: Json, action: bytes | None) -> Fault:
    code, message = error.get("code"), str(error.get("message"))
    if code == "VALIDATION_ERROR":
        return validation_fault(error.get("errors") or [{"msg": message}], action and loads(action))
    if code == "SESSION_ERROR" and action is not None and "Unable to serialize" in message:
        # The server fails to describe a validator's own exception, and ends the session.
        return Fault(End.INVALID_ACTION, f"a validator of the env refused {action.decode():.200}")
    if code == "FACTORY_ERROR":
        return Fault(End.ENV_ERROR, f"the env's constructor raised: {message}")
    return Fault(End.ENV_ERROR, f"{message} ({code})")


@cache
def _start_keepalive() -> None:
    def answer_pings() -> None:
        with _registering:
            connections = list(_open_connections)
        for connection in connections:
            connection.answer_pings()

    def keep_alive() -> None:
        while True:
            time.sleep(KEEPALIVE_SECONDS)
            answer_pings()

    threading.Thread(target=keep_alive, name="rollmark-keepalive", daemon=True).start()

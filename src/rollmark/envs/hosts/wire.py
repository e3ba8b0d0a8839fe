"""OpenEnv's `/ws` protocol."""

import resource
from collections.abc import Callable
from contextlib import suppress
from types import NoneType
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.exact_json import loads
from rollmark.envs.hosts.nulls import restore_nans
from rollmark.envs.hosts.remote import RemoteServer
from rollmark.envs.hosts.websocket import CLOSE_TIMEOUT
from rollmark.envs.json_schema import resolved
from rollmark.envs.session import (
    Connect,
    Connection,
    Fault,
    Reply,
    constructor_fault,
    encode,
    env_fault,
    timeout_fault,
    validation_fault,
    validator_fault,
)
from rollmark.envs.spec import EnvSpec, Json
from rollmark.system.notes import note_once

_RESET, _STEP = b'{"type":"reset","data":%b}', b'{"type":"step","data":%b}'


class ServerFull(Exception):
    def __init__(self, capacity: int | None) -> None:
        self.capacity = capacity


def allow_sockets(count: int) -> None:
    """The usual limit of 1,024 open files is a soft one. Servers that we start inherit the new one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 2 * count + 256):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def count_admitted(connect: Connect, wanted: int) -> int:
    """No route reports a server's capacity, so we ask for sessions until it refuses."""
    allow_sockets(wanted)
    connections: list[Connection] = []
    try:
        with suppress(ServerFull, Fault):
            while len(connections) < wanted:
                connections.append(connect())
    finally:
        for connection in connections:
            connection.close()
    return len(connections)


class WireConnection(Connection):
    """`on_close` is told whether the env hung; `is_retired` whether its server is on the way out.

    The constructor raises ServerFull, a Fault, or what `RemoteServer.open_socket` does.
    """

    def __init__(
        self,
        server: RemoteServer,
        spec: EnvSpec,
        on_close: Callable[[bool], None] = lambda hung: None,
        is_retired: Callable[[], bool] = lambda: False,
    ) -> None:
        self._server, self._spec, self._on_close, self._is_retired = server, spec, on_close, is_retired
        self._hung = self._closed = False
        self._is_stock = bool(spec.url or spec.image)  # else it sends NaN as it is
        self._reward_types: set[type] = set()  # of the steps so far
        self._socket = server.open_socket()
        try:
            self._await_admission()
            if self._is_stock:
                schema = server.schema() if server.known_schema is None else server.known_schema
                self._observation_schema = resolved(schema.get("observation"))
        except BaseException:
            self._socket.close()
            raise

    @property
    def retired(self) -> bool:
        return self._is_retired()

    def reset(self, arguments: Json) -> Reply:
        return self._observe(_RESET % encode(arguments), self._spec.reset_timeout, None)

    def step(self, action: bytes) -> Reply:
        reply = self._observe(_STEP % action, self._spec.step_timeout, action)
        self._reward_types.add(type(reply["reward"]))
        is_sometimes_null = NoneType in self._reward_types and len(self._reward_types) > 1
        if is_sometimes_null and self._is_stock and self._spec.score.source == "reward":
            note_once(
                f"some rewards from {self._spec.name} are null, and count as 0. OpenEnv's server also sends "
                "NaN and the infinities as null; to tell them apart, give the env's folder, or declare "
                "`reward: float` in its observation"
            )
        return reply

    def state(self) -> Any:
        answer = self._ask(b'{"type":"state"}', self._spec.step_timeout)
        return answer.get("data") if answer.get("type") == "state" else None

    def relay(self, request: bytes) -> bytes:
        """Any message, and its reply as it came."""
        timeout = max(self._spec.reset_timeout, self._spec.step_timeout)
        return self._server.masked(self._exchange(request, timeout))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        hung = self._hung
        if not hung:
            with suppress(Fault):  # the server frees the slot, then hangs up: wait for that
                self._ask(b'{"type":"close"}', CLOSE_TIMEOUT)
        self._socket.close()
        self._on_close(hung)

    def _await_admission(self) -> None:
        """A full server accepts the socket, and only then refuses. Any request shows which it did."""
        answer = self._ask(b'{"type":"state"}', self._spec.reset_timeout)
        if answer.get("type") != "error":
            return
        error = answer.get("data") or {}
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
                reply: Reply = data  # type: ignore[assignment]
                if self._is_stock:
                    restore_nans(reply, self._observation_schema)
                return reply
        elif answer.get("type") == "error" and isinstance(data, dict):
            raise _fault_for(data, action)
        raise Fault(End.ENV_ERROR, f"the server's reply is not an observation: {answer!r:.200}")

    def _ask(self, request: bytes, timeout: float) -> Json:
        try:
            answer = self._server.parse(self._exchange(request, timeout))
        except ValueError as error:
            raise Fault(End.ENV_ERROR, f"the server's reply is not JSON: {error}") from None
        return answer if isinstance(answer, dict) else {"data": answer}

    def _exchange(self, request: bytes, timeout: float) -> bytes:
        try:
            return self._socket.exchange(request, timeout)
        except TimeoutError:
            self._hung = True
            raise timeout_fault(timeout) from None
        except OSError as error:
            raise Fault(End.LOST, f"the connection was lost: {error}") from None


def _fault_for(error: Json, action: bytes | None) -> Fault:
    code, message = error.get("code"), str(error.get("message"))
    if code == "VALIDATION_ERROR":
        return validation_fault(error.get("errors") or [{"msg": message}], action and loads(action))
    if code == "SESSION_ERROR" and action is not None and "Unable to serialize" in message:
        return validator_fault(action)
    if code == "FACTORY_ERROR":
        return constructor_fault(message)
    return env_fault(message if code == "EXECUTION_ERROR" else f"{message} ({code})")

"""The one interface to an env, wherever it runs."""

import math
import time
from array import array
from collections.abc import Callable
from typing import Any, NotRequired, Protocol, TypedDict

from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps, dumps_any
from rollmark.envs.reported_errors import reported_error
from rollmark.envs.spec import Json
from rollmark.system.secrets import mask

MAX_ACTION_BYTES = 16 * 2**20  # what uvicorn accepts
MAX_REPLY_BYTES = 64 * 2**20
HUNG = "the env did not answer in time"


class Reply(TypedDict):
    """OpenEnv's answer to a reset or a step, in JSON's types."""

    observation: Json
    reward: Any
    done: bool
    metadata: NotRequired[Json]


class Fault(Exception):
    """The episode is over and has no score. Unless `fatal`, the env instance itself lives on."""

    def __init__(self, end: End, cause: str, fatal: bool = True) -> None:
        cause = mask(cause)
        super().__init__(end, cause, fatal)
        self.end, self.cause, self.fatal = end, cause, fatal

    def __str__(self) -> str:
        return self.cause


class Connection(Protocol):
    """One env instance. It never reconnects."""

    deadline: float  # of the call in progress, where the connection cannot time out by itself

    @property
    def retired(self) -> bool:
        """Its process is due to be replaced, so no new episode should start here."""

    def reset(self, arguments: Json) -> Reply: ...
    def step(self, action: bytes) -> Reply: ...
    def close(self) -> None: ...


Connect = Callable[[], Connection]
Request = bytes | Json  # an encoded action, or the arguments of a reset


class Session:
    """Episodes one after another, from one thread. Only `reset` replaces a lost env."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._connection: Connection | None = None

    def reset(self, arguments: Json) -> Reply:
        if self._connection is not None and not self._connection.retired:
            try:
                return self._call_reset(self._connection, arguments)
            except Fault as fault:
                if fault.end != End.LOST:  # else it was lost between episodes, which harms none
                    raise
        self.close()
        self._connection = self._connect()
        return self._call_reset(self._connection, arguments)

    def step(self, action: Json | bytes) -> Reply:
        """Bytes are an action that is already encoded."""
        if (connection := self._connection) is None:
            raise Fault(End.LOST, "the session has no episode: reset it first")
        try:
            return connection.step(action if isinstance(action, bytes) else encode(action))
        except Fault as fault:
            if fault.fatal:
                self._drop(connection)
            raise

    @property
    def connection(self) -> Connection | None:
        """For a caller that steps the env itself. After a fatal Fault it must call `close`."""
        return self._connection

    def is_hung(self) -> bool:
        """For a watchdog on another thread."""
        deadline = connection.deadline if (connection := self._connection) else math.inf
        return time.monotonic() > deadline

    def abandon(self) -> None:
        """Forget a hung env, which cannot be asked to close."""
        self._connection = None

    def close(self) -> None:
        if self._connection is not None:
            self._drop(self._connection)

    def _call_reset(self, connection: Connection, arguments: Json) -> Reply:
        try:
            check_first(reply := connection.reset(arguments))
        except Fault:
            self._drop(connection)
            raise
        return reply

    def _drop(self, connection: Connection) -> None:
        connection.close()
        if self._connection is connection:
            self._connection = None


class TimedSession(Session):
    """Notes how long each reset and each step took that was answered."""

    def __init__(self, connect: Connect) -> None:
        super().__init__(connect)
        self.reset_seconds, self.step_seconds = array("d"), array("d")

    def step(self, action: Json | bytes) -> Reply:
        began = time.perf_counter()
        reply = super().step(action)
        self.step_seconds.append(time.perf_counter() - began)
        return reply

    def _call_reset(self, connection: Connection, arguments: Json) -> Reply:
        began = time.perf_counter()
        reply = super()._call_reset(connection, arguments)
        self.reset_seconds.append(time.perf_counter() - began)
        return reply


Call = tuple[Callable[[Any, Any], Any], Any]  # such as (Session.step, action)


def check_first(reply: Reply) -> None:
    if reply["done"] and (error := reported_error(reply)):
        raise Fault(End.ENV_ERROR, f"reset ended the episode with an error: {error}")


def encode(value: object) -> bytes:
    """An action or reset arguments as JSON. NumPy values are welcome."""
    try:
        data = dumps_any(value)
    except (TypeError, ValueError) as error:
        raise Fault(End.INVALID_ACTION, f"the action is not JSON: {error}", fatal=False) from None
    if len(data) > MAX_ACTION_BYTES:
        raise Fault(End.INVALID_ACTION, "the action is larger than the limit of 16 MiB", fatal=False)
    return data


def oversized_reply() -> Fault:
    return Fault(End.ENV_ERROR, f"a reply is larger than the limit of {MAX_REPLY_BYTES // 2**20} MiB")


def validation_fault(errors: list[Any], action: Any) -> Fault:
    """OpenEnv reports a bad action and an env's own bad observation alike; the fields tell them apart."""
    cause = "; ".join(f"{'.'.join(map(str, error.get('loc', ())))}: {error.get('msg')}" for error in errors)
    if action is not None and all(_is_about(action, error) for error in errors):
        return Fault(
            End.INVALID_ACTION, f"the env refused {dumps(action).decode():.200}: {cause}", fatal=False
        )
    return Fault(End.ENV_ERROR, f"the env built an invalid value: {cause}")


def _is_about(action: Any, error: Json) -> bool:
    place = error.get("loc")
    return (
        not place
        or place[0] in (action if isinstance(action, dict) else ["data"])
        or error.get("input") == action
    )

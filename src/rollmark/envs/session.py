"""The one interface to an env, wherever it runs."""

import time
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NotRequired, TypedDict

from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps, dumps_any
from rollmark.envs.replies import describe_fields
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


class EmbeddedReply(dict[str, Any]):
    """A Reply that was made in this process, and may still have its observation's JSON."""

    observation_json = b""


class Fault(Exception):
    """The episode is over and has no score. Unless `fatal`, the env instance itself lives on."""

    def __init__(self, end: End, cause: str, fatal: bool = True) -> None:
        cause = mask(cause)
        super().__init__(end, cause, fatal)
        self.end, self.cause, self.fatal = end, cause, fatal

    def __str__(self) -> str:
        return self.cause


class Moved(Exception):
    """An embedded env turned out to need a server. The host's next connection is to one."""

    def __init__(self, arguments: Json, actions: Sequence[bytes], last_observation: bytes) -> None:
        self.arguments, self.actions, self.last_observation = arguments, actions, last_observation


class Connection(ABC):
    """One env instance. It never reconnects."""

    @property
    @abstractmethod
    def retired(self) -> bool:
        """Its process is due to be replaced, so no new episode should start here."""

    @abstractmethod
    def reset(self, arguments: Json) -> Reply: ...

    @abstractmethod
    def step(self, action: bytes) -> Reply: ...

    @abstractmethod
    def close(self) -> None: ...

    def state(self) -> Any:
        """What OpenEnv's `state` request gives any client. None if there is no such thing, or it fails."""
        return None

    def abandon_if_hung(self) -> Fault | None:
        """For another thread to call, where a connection cannot time out by itself as a socket does."""
        return None


Connect = Callable[[], Connection]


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
        except Moved as moved:
            self._catch_up(moved)
            return self.step(action)

    def state(self) -> Any:
        return self._connection and self._connection.state()

    def abandon_if_hung(self) -> Fault | None:
        """For a thread that waits for this session's. The next reset then starts a new env."""
        connection = self._connection
        fault = connection.abandon_if_hung() if connection else None
        if fault and self._connection is connection:
            self._connection = None
        return fault

    def close(self) -> None:
        if self._connection is not None:
            self._drop(self._connection)

    def _call_reset(self, connection: Connection, arguments: Json) -> Reply:
        try:
            reply = connection.reset(arguments)
            if reply["done"] and (error := reported_error(reply)):
                raise Fault(End.ENV_ERROR, f"reset ended the episode with an error: {error}")
        except Fault:
            self._drop(connection)
            raise
        except Moved:
            return self.reset(arguments)
        return reply

    def _catch_up(self, moved: Moved) -> None:
        """Plays the episode so far on the server. It goes on only if it has come to the same place."""
        reply = self.reset(moved.arguments)
        for action in moved.actions:
            reply = self.step(action)
        if dumps(reply["observation"]) != moved.last_observation:
            self.close()
            raise Fault(End.LOST, "the env moved to a server in mid-episode, and played otherwise there")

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


def observation_json(reply: Reply) -> bytes:
    return getattr(reply, "observation_json", b"") or dumps(reply["observation"])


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


def timeout_fault(seconds: float, place: str = "") -> Fault:
    return Fault(End.TIMEOUT, f"the env did not answer within {seconds:g} s{place}")


def constructor_fault(message: str) -> Fault:
    return Fault(End.ENV_ERROR, f"the env's constructor raised: {message}")


def env_fault(message: str) -> Fault:
    if "'coroutine' object has no attribute" in message:
        message += ". OpenEnv's server awaits only methods named `reset_async` and `step_async`"
    return Fault(End.ENV_ERROR, message)


def refusal_fault(errors: Sequence[Any], action: Any) -> Fault:
    cause = f"the env refused {dumps(action).decode():.200}: {describe_fields(errors)}"
    return Fault(End.INVALID_ACTION, cause, fatal=False)


def validator_fault(action: bytes, errors: Sequence[Any] = ()) -> Fault:
    """OpenEnv's server fails to describe a validator's own exception, and ends the session."""
    details = f": {describe_fields(errors)}" if errors else ""
    return Fault(End.INVALID_ACTION, f"a validator of the env refused {action.decode():.200}{details}")


def validation_fault(errors: Sequence[Any], action: Any) -> Fault:
    """A stock server reports a bad action and an env's own bad value alike; the fields tell them apart."""
    if action is not None and all(_is_about(action, error) for error in errors):
        return refusal_fault(errors, action)
    return env_fault(f"the env built an invalid value: {describe_fields(errors)}")


def _is_about(action: Any, error: Json) -> bool:
    place = error.get("loc")
    return (
        not place
        or place[0] in (action if isinstance(action, dict) else ["data"])
        or error.get("input") == action
    )

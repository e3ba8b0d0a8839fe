"""A client's session: the rules that the gateway adds to the env's own server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from rollmark.envs.ends import End
from rollmark.envs.session import Fault, validation_fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.serving import link
from rollmark.serving.channel import Channel, Full, HungUp
from rollmark.serving.metrics import Metrics
from rollmark.serving.pool import Pool
from rollmark.serving.protocol import ERROR, data_of, error_reply, parse
from rollmark.serving.recording import Recorder, Recording

NO_EPISODE = (
    "this session has no episode: call reset first. If the client has reconnected by itself, "
    "its episode was lost with the connection"
)
_KINDS = ("step", "reset", "state", "mcp")
_LAST_CODES = ("SESSION_ERROR", "FACTORY_ERROR", "CAPACITY_REACHED")  # after which OpenEnv hangs up


@dataclass(frozen=True)
class Service:
    """What all sessions share."""

    spec: EnvSpec
    pool: Pool
    metrics: Metrics
    recorder: Recorder | None


class ServedSession:
    """One request at a time. After a fault it holds no slot, and answers with that fault until it is reset.

    Its socket stays open then, since the stock client would reconnect in silence and go on with a new env.
    """

    def __init__(self, service: Service, path: str, head: Json) -> None:
        self.path = path
        self.on_over: Callable[[], None] = lambda: None
        self.used_at = time.monotonic()
        self.is_busy = False
        self.needs_reset = True
        self.may_step_before_reset = False
        self._turn = asyncio.Lock()  # HTTP requests and a socket may share a session
        self._service, self._opening = service, link.pack_http(head, b"")
        self._recording = Recording(service.recorder) if service.recorder else None
        self._last_observation = b""  # empty outside an episode
        service.metrics.events["opened"] += 1
        self._channel = self._open()

    @property
    def fault(self) -> Fault | None:
        return self._channel.fault

    @property
    def is_over(self) -> bool:
        """Whether a stock server would have closed the socket."""
        return isinstance(self.fault, Full | HungUp)

    @property
    def has_last_words(self) -> bool:
        """Whether a session that is over has an error to tell, even unasked."""
        return not isinstance(self.fault, HungUp) or bool(self.fault.last_words)

    @property
    def is_in_episode(self) -> bool:
        if self.fault or not (self._last_observation or self.is_busy):
            return False
        return self.is_busy or not data_of(parse(self._last_observation)).get("done")

    async def answer(self, text: bytes, message: Json) -> bytes:
        async with self._turn:
            return await self._answer(text, message)

    async def _answer(self, text: bytes, message: Json) -> bytes:
        spec, metrics = self._service.spec, self._service.metrics
        kind = message.get("type") if self.path == "/ws" else "mcp"
        if kind not in _KINDS:
            kind = "other"
        if kind == "reset" and (self.fault or metrics.is_draining) and not self.is_over:
            self.close()
            self._channel = self._open()
        # Listing tools plays nothing, and OpenEnv's MCP client does it before a reset.
        is_early = kind == "step" and self.needs_reset and data_of(message).get("type") != "list_tools"
        if is_early and not (self.fault or self.may_step_before_reset):
            return error_reply(self.path, "EXECUTION_ERROR", NO_EPISODE)
        if self._recording:
            self._recording.asked(kind, data_of(message))
        began, self.is_busy = time.monotonic(), True
        try:
            # The first request also waits for the env's constructor.
            is_slow = kind == "reset" or self.needs_reset
            reply = await self._channel.ask(text, spec.reset_timeout if is_slow else spec.step_timeout)
        except Fault:
            return self.fault_reply()
        except asyncio.CancelledError:  # or the next request would take this one's reply
            self.close("the client left before its reply")
            raise
        finally:
            self.used_at, self.is_busy = time.monotonic(), False
        metrics.answered(kind, self.used_at - began)
        if ERROR.match(reply):
            self._note_error(kind, data_of(parse(reply)), message.get("data"))
        elif kind in ("reset", "step"):
            self._note_observation(kind, reply)
        return reply

    def fault_reply(self) -> bytes:
        fault = self.fault
        if isinstance(fault, Full):
            return error_reply(self.path, "CAPACITY_REACHED", fault.cause, **fault.details)
        if isinstance(fault, HungUp) and fault.last_words:
            return fault.last_words
        assert fault
        return error_reply(self.path, "SESSION_ERROR", fault.cause, end=fault.end)

    def close(self, lost: str = "") -> None:
        """`lost` is the cause, unless the client chose to leave."""
        if self._recording:
            self._recording.leave(lost)
        self._channel.close()

    def _open(self) -> Channel:
        self.needs_reset, self._last_observation = True, b""
        channel = self._service.pool.open(link.OPEN, self._opening)
        channel.on_fault = self._note_fault
        if channel.fault:
            self._service.metrics.events["refused"] += 1
        return channel

    def _note_observation(self, kind: str, reply: bytes) -> None:
        if kind == "reset":
            self.needs_reset = False
        if not self.needs_reset:
            self._last_observation = reply
        self._service.metrics.worked(kind)
        if self._recording:
            self._recording.observed(kind, reply)

    def _note_error(self, kind: str, error: Json, sent: object) -> None:
        code, cause = error.get("code"), str(error.get("message"))
        if kind == "reset":  # it may have left half an episode
            self.needs_reset, self._last_observation = True, b""
        if code == "VALIDATION_ERROR" and kind == "step":
            fault = validation_fault(error.get("errors") or [], {} if sent is None else sent)
            if fault.end == End.INVALID_ACTION:  # the env never saw it, and the episode goes on
                self._service.metrics.faults[fault.end] += 1
            else:
                self._count(kind, fault.end, fault.cause)
        elif kind == "reset" or code in ("EXECUTION_ERROR", "FACTORY_ERROR"):
            self._count(kind, End.ENV_ERROR, cause)
        if code in _LAST_CODES:
            self._channel.fail(HungUp(b""))

    def _note_fault(self, fault: Fault) -> None:
        if isinstance(fault, Full):
            self._service.metrics.events["refused"] += 1
        elif isinstance(fault, HungUp):
            if fault.last_words:
                self._count("reset", End.ENV_ERROR, str(data_of(parse(fault.last_words)).get("message")))
            elif self._recording:
                self._recording.end(fault.end, fault.cause)
        else:
            self._count("reset" if self.needs_reset else "step", fault.end, fault.cause)
        if isinstance(fault, Full | HungUp):
            self.on_over()

    def _count(self, kind: str, end: End, cause: str) -> None:
        metrics = self._service.metrics
        metrics.faults[end] += 1
        if kind not in ("reset", "step"):
            return
        if self.is_busy or end == End.ENV_ERROR:  # idle sessions that are lost together are one event
            metrics.failed(kind, cause)
        if self._recording:
            self._recording.end(end, cause)

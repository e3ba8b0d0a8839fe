"""A client's session: the rules that the gateway adds to the env's own server."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from rollmark.envs.ends import End
from rollmark.envs.session import Fault, validation_fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.serving import link
from rollmark.serving.channel import Channel, Full, HungUp
from rollmark.serving.metrics import Metrics
from rollmark.serving.pool import Pool
from rollmark.serving.protocol import ERROR, Send, data_of, error_reply, parse
from rollmark.serving.recording import FolderRecorder, SessionRecorder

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
    recorder: FolderRecorder | None


@dataclass(slots=True)
class _Request:
    text: bytes
    message: Json
    kind: str
    send: Send
    began: float


class ServedSession:
    """One request at a time. After a fault it holds no slot, and answers with that fault until it is reset.

    Its socket stays open then, since the stock client would reconnect in silence and go on with a new env.
    """

    def __init__(self, service: Service, path: str, head: Json) -> None:
        self.path = path
        self.used_at = time.monotonic()
        self.may_step_before_reset = False
        self._needs_reset = True
        self._waiting: deque[_Request] = deque()  # a client may send ahead, and HTTP requests may come too
        self._asked: _Request | None = None
        self._client: tuple[Send, Callable[[], None]] | None = None
        self._service, self._opening = service, link.pack_http(head, b"")
        self._recording = SessionRecorder(service.recorder) if service.recorder else None
        self._last_observation = b""  # empty outside an episode
        service.metrics.events["opened"] += 1
        self._channel = self._open()

    @property
    def fault(self) -> Fault | None:
        return self._channel.fault

    @property
    def is_busy(self) -> bool:
        return self._asked is not None

    @property
    def is_in_episode(self) -> bool:
        if self.fault or not (self._last_observation or self.is_busy):
            return False
        return self.is_busy or not data_of(parse(self._last_observation)).get("done")

    def attach(self, send: Send, hang_up: Callable[[], None]) -> None:
        """A socket, which is told and closed when a stock server would do that."""
        self._client = send, hang_up
        self._hang_up_if_over(is_told=False)

    def detach(self) -> None:
        self._client = None

    def ask(self, text: bytes, message: Json, send: Send) -> None:
        """`send` gets one reply, in the order of asking."""
        kind = message.get("type") if self.path == "/ws" else "mcp"
        request = _Request(text, message, kind if kind in _KINDS else "other", send, time.monotonic())
        self._waiting.append(request)
        self._ask_next()

    async def answer(self, message: Json) -> Json:
        reply: asyncio.Queue[bytes] = asyncio.Queue()
        self.ask(json.dumps(message).encode(), message, reply.put_nowait)
        return parse(await reply.get())

    def close(self, lost: str = "") -> None:
        """`lost` is the cause, unless the client chose to leave."""
        self._leave(lost)
        unanswered = [self._asked, *self._waiting]
        self._asked = None
        self._waiting.clear()
        for request in filter(None, unanswered):
            request.send(self._fault_reply())

    @property
    def _is_over(self) -> bool:
        return isinstance(self.fault, Full | HungUp)

    def _ask_next(self) -> None:
        while self._waiting and not self._asked:
            request = self._waiting.popleft()
            if refusal := self._start(request):
                request.send(refusal)
                self._hang_up_if_over(is_told=True)

    def _start(self, request: _Request) -> bytes | None:
        """Returns the reply, if the env is not to be asked."""
        kind, data, spec = request.kind, data_of(request.message), self._service.spec
        if kind == "reset" and (self.fault or self._service.metrics.is_draining) and not self._is_over:
            self._leave("")
            self._channel = self._open()
        if self._channel.fault:
            return self._fault_reply()
        # Listing tools plays nothing, and OpenEnv's MCP client does it before a reset.
        is_early = kind == "step" and self._needs_reset and data.get("type") != "list_tools"
        if is_early and not self.may_step_before_reset:
            return error_reply(self.path, "EXECUTION_ERROR", NO_EPISODE)
        if self._recording:
            self._recording.asked(kind, data)
        self._asked = request
        is_slow = kind == "reset" or self._needs_reset  # the first request also waits for the constructor
        self._channel.send(request.text, spec.reset_timeout if is_slow else spec.step_timeout)
        return None

    def _take_reply(self, reply: bytes) -> None:
        """One that nobody asked for ends the session, so that none is ever taken for the next request's."""
        if not (request := self._asked):
            self._channel.fail(HungUp(reply))
            return
        self._asked, self.used_at = None, time.monotonic()
        self._service.metrics.answered(request.kind, self.used_at - request.began)
        request.send(reply)
        if ERROR.match(reply):
            self._note_error(request.kind, data_of(parse(reply)), request.message.get("data"))
        elif request.kind in ("reset", "step"):
            self._note_observation(request.kind, reply)
        self._ask_next()

    def _take_fault(self, fault: Fault) -> None:
        self._note_fault(fault)
        request, self._asked = self._asked, None
        if request:
            self.used_at = time.monotonic()
            request.send(self._fault_reply())
        self._hang_up_if_over(is_told=request is not None)
        self._ask_next()

    def _hang_up_if_over(self, *, is_told: bool) -> None:
        if not (self._client and self._is_over):
            return
        send, hang_up = self._client
        is_silent = isinstance(self.fault, HungUp) and not self.fault.final_message
        if not (is_told or is_silent):
            send(self._fault_reply())
        hang_up()

    def _fault_reply(self) -> bytes:
        fault = self.fault
        if isinstance(fault, Full):
            return error_reply(self.path, "CAPACITY_REACHED", fault.cause, **fault.details)
        if isinstance(fault, HungUp) and fault.final_message:
            return fault.final_message
        assert fault
        return error_reply(self.path, "SESSION_ERROR", fault.cause, end=fault.end)

    def _leave(self, lost: str) -> None:
        if self._recording:
            self._recording.leave(lost)
        self._channel.close()

    def _open(self) -> Channel:
        self._needs_reset, self._last_observation = True, b""
        channel = self._service.pool.open(link.OPEN, self._opening)
        channel.on_message, channel.on_fault = self._take_reply, self._take_fault
        if channel.fault:
            self._service.metrics.events["refused"] += 1
        return channel

    def _note_observation(self, kind: str, reply: bytes) -> None:
        if kind == "reset":
            self._needs_reset = False
        if not self._needs_reset:
            self._last_observation = reply
        self._service.metrics.worked(kind)
        if self._recording:
            self._recording.observed(kind, reply)

    def _note_error(self, kind: str, error: Json, sent: object) -> None:
        code, cause = error.get("code"), str(error.get("message"))
        if kind == "reset":  # it may have left half an episode
            self._needs_reset, self._last_observation = True, b""
        if code == "VALIDATION_ERROR" and kind == "step":
            fault = validation_fault(error.get("errors") or [], {} if sent is None else sent)
            if fault.end == End.INVALID_ACTION:  # the env never saw it, and the episode goes on
                self._service.metrics.faults[fault.end] += 1
            else:
                self._count(kind, fault.end, fault.cause)
        elif kind == "reset" or code in ("EXECUTION_ERROR", "FACTORY_ERROR"):
            self._count(kind, End.ENV_ERROR, cause)
        if code in _LAST_CODES:
            self._channel.fail(HungUp())

    def _note_fault(self, fault: Fault) -> None:
        if isinstance(fault, Full):
            self._service.metrics.events["refused"] += 1
        elif isinstance(fault, HungUp):
            if fault.final_message:
                self._count("reset", End.ENV_ERROR, str(data_of(parse(fault.final_message)).get("message")))
            elif self._recording:
                self._recording.end(fault.end, fault.cause)
        else:
            self._count("reset" if self._needs_reset else "step", fault.end, fault.cause)

    def _count(self, kind: str, end: End, cause: str) -> None:
        metrics = self._service.metrics
        metrics.faults[end] += 1
        if kind not in ("reset", "step"):
            return
        if self.is_busy or end == End.ENV_ERROR:  # idle sessions that are lost together are one event
            metrics.failed(kind, cause)
        if self._recording:
            self._recording.end(end, cause)

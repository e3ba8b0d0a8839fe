"""One WebSocket of a trainer's."""

import asyncio
import socket
import time
from collections import deque
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web
from websockets.frames import Frame, Opcode

from rollmark.envs.session import MAX_ACTION_BYTES
from rollmark.serving.protocol import error_reply, parse
from rollmark.serving.session import ServedSession
from rollmark.serving.settings import MAX_UNANSWERED
from rollmark.serving.stream import Stream

LOST = "the client's connection was lost"
CLOSE_SECONDS = 2
MAX_BACKLOG_BYTES = 2 * MAX_ACTION_BYTES  # in each direction
# The kernel answers these probes even while a trainer's loop is blocked, which a ping would not survive.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


async def accept(request: web.Request) -> web.WebSocketResponse:
    """Without compression, which would cost more than the rest of a step."""
    peer = web.WebSocketResponse(
        compress=False, max_msg_size=MAX_ACTION_BYTES + 1, timeout=CLOSE_SECONDS, decode_text=False
    )
    await peer.prepare(request)
    if request.transport and (connection := request.transport.get_extra_info("socket")):
        for name, value in _KEEPALIVE.items():
            with suppress(AttributeError, OSError):  # not every system has them
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return peer


class Client:
    """It is always read from, so that pings are answered and a disconnection is seen in the longest step."""

    def __init__(
        self, request: web.Request, peer: web.WebSocketResponse, session: ServedSession | Stream, rate: int
    ) -> None:
        self.session = session
        self.lost = LOST  # empty if the client chose to leave
        self._transport, self._peer, self._rate = request.transport, peer, rate
        self._unanswered: deque[int] = deque()  # the messages' sizes
        self._is_leaving = False
        self._ended = asyncio.Event()

    async def run(self) -> None:
        self.session.attach(self._send, self._ended.set)
        reading = asyncio.create_task(self._read())
        reading.add_done_callback(lambda _: self._ended.set())
        try:
            await self._ended.wait()
        finally:
            self.session.detach()
            reading.cancel()
        await asyncio.wait([reading])

    def dismiss(self, cause: str) -> None:
        self._write(error_reply(self.session.path, "SESSION_ERROR", cause))
        self.lost = cause
        self._ended.set()

    async def hang_up(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self._peer.close()

    async def _read(self) -> None:
        count, second_ends = 0, 0.0
        while (frame := await self._peer.receive()).type is WSMsgType.TEXT:
            self._take(frame.data)
            if (now := time.monotonic()) > second_ends:
                count, second_ends = 0, now + 1
            count += 1
            if count >= self._rate:
                await asyncio.sleep(second_ends - now)
        if frame.type is WSMsgType.BINARY:
            self.dismiss("OpenEnv's messages are text, and this one is binary")
        elif frame.type is WSMsgType.CLOSE and frame.data == WSCloseCode.OK and not self._unanswered:
            self.lost = ""

    def _take(self, text: bytes) -> None:
        if self._is_leaving or self._ended.is_set():
            return
        message, unanswered = parse(text), self._unanswered
        if message == {"type": "close"} and self.session.path == "/ws":
            self._is_leaving = True
            self._leave_if_answered()
        elif len(unanswered) >= MAX_UNANSWERED or sum(unanswered) + len(text) > MAX_BACKLOG_BYTES:
            self.dismiss(f"over {MAX_UNANSWERED} messages, or 32 MiB, were sent ahead of their replies")
        else:
            unanswered.append(len(text))
            self.session.ask(text, message, self._send)

    def _send(self, reply: bytes) -> None:
        if self._transport and self._transport.get_write_buffer_size() > MAX_BACKLOG_BYTES:
            self.dismiss("over 32 MiB of replies were left unread")
        self._write(reply)
        if self._unanswered:
            self._unanswered.popleft()
        if self._is_leaving:
            self._leave_if_answered()

    def _leave_if_answered(self) -> None:
        if not self._unanswered:
            self.lost = ""
            self._ended.set()

    def _write(self, text: bytes) -> None:
        """aiohttp's own way must be awaited, and so would take a task."""
        if self._transport and not (self._ended.is_set() or self._transport.is_closing()):
            self._transport.write(Frame(Opcode.TEXT, text).serialize(mask=False))

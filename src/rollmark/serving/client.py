"""One WebSocket of a trainer's."""

import asyncio
import socket
import time
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web

from rollmark.envs.session import MAX_ACTION_BYTES
from rollmark.serving.protocol import ERROR, error_reply, parse
from rollmark.serving.session import ServedSession
from rollmark.serving.settings import MAX_UNANSWERED

CLOSE_SECONDS = 2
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

    def __init__(self, peer: web.WebSocketResponse, session: ServedSession, rate: int) -> None:
        self.session = session
        self._peer, self._rate = peer, rate
        self._inbox: asyncio.Queue[bytes | None] = asyncio.Queue()  # None when the session is over
        self._inbox_bytes = 0
        self._ended = asyncio.Event()
        self._lost = "the client's connection was lost"
        self._parting = b""

    async def run(self) -> str:
        """Returns why the client was lost, or nothing if it chose to leave."""
        self.session.on_over = lambda: self._inbox.put_nowait(None)
        if self.session.is_over:
            self.session.on_over()
        tasks = [asyncio.create_task(work) for work in (self._read(), self._answer())]
        for task in tasks:
            task.add_done_callback(lambda _: self._ended.set())
        try:
            await self._ended.wait()
        finally:
            self.session.on_over = lambda: None
            for task in tasks:
                task.cancel()
        await asyncio.wait(tasks)
        return self._lost

    def dismiss(self, cause: str) -> None:
        self._lost, self._parting = cause, error_reply(self.session.path, "SESSION_ERROR", cause)
        self._ended.set()

    async def hang_up(self) -> None:
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                if self._parting:
                    await self._peer.send_frame(self._parting, WSMsgType.TEXT)
                await self._peer.close()

    async def _read(self) -> None:
        while (frame := await self._peer.receive()).type is WSMsgType.TEXT:
            self._inbox_bytes += len(frame.data)
            if self._inbox.qsize() >= MAX_UNANSWERED or self._inbox_bytes > 2 * MAX_ACTION_BYTES:
                self.dismiss(f"over {MAX_UNANSWERED} messages, or 32 MiB, were sent ahead of their replies")
                return
            self._inbox.put_nowait(frame.data)
        if frame.type is WSMsgType.BINARY:
            self.dismiss("OpenEnv's messages are text, and this one is binary")
        elif frame.type is WSMsgType.CLOSE and frame.data == WSCloseCode.OK and not self.session.is_busy:
            self._lost = ""

    async def _answer(self) -> None:
        session, count, second_ends = self.session, 0, 0.0
        while (text := await self._inbox.get()) is not None:
            self._inbox_bytes -= len(text)
            message = parse(text)
            if session.path == "/ws" and message == {"type": "close"}:
                self._lost = ""
                return
            reply = await session.answer(text, message)
            try:
                await self._peer.send_frame(reply, WSMsgType.TEXT)
            except ConnectionError:
                return
            if session.is_over and (ERROR.match(reply) or reply == session.fault_reply()):
                return
            if session.used_at > second_ends:
                count, second_ends = 0, session.used_at + 1
            if (count := count + 1) >= self._rate:
                await asyncio.sleep(second_ends - time.monotonic())
        if session.has_last_words:
            self._parting = session.fault_reply()

"""The `websockets` library's client, for plain threads that send one request at a time.

One event loop serves every socket of the process. It also answers pings while a policy thinks.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from rollmark.envs.background import LoopTask, LoopThread
from rollmark.envs.session import MAX_REPLY_BYTES, oversized_reply

CLOSE_TIMEOUT = 2

_QUIET = logging.getLogger("rollmark.websockets")  # at DEBUG, the library logs every header
_QUIET.setLevel(logging.CRITICAL)
_sockets = LoopThread("rollmark-sockets")


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


class WebSocket:
    def __init__(self, url: str, **options: Any) -> None:
        """Takes the library's options, and raises its errors."""
        self._connection = _sockets.run(_open(url, options))
        self._task, self._closed = LoopTask(_sockets), False

    def exchange(self, request: bytes, timeout: float) -> bytes:
        """Sends a text message, and returns the next that arrives.

        Raises TimeoutError, ConnectionError, or a Fault if the answer is too large.
        """
        if self._closed:
            raise ConnectionError("it was closed")
        return self._task.run(self._exchange(request, timeout))

    def close(self) -> None:
        self._closed = True
        _sockets.run(self._connection.close())
        self._task.close()

    async def _exchange(self, request: bytes, timeout: float) -> bytes:
        try:
            async with asyncio.timeout(timeout):
                with suppress(ConnectionClosed):  # a full server says so and hangs up, so read on
                    await self._connection.send(request, text=True)
                return await self._connection.recv(decode=False)
        except TimeoutError:
            self._connection.transport.abort()  # a late answer must not pass for the next one
            raise
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG and not closed.rcvd_then_sent:
                raise oversized_reply() from None
            has_reason = closed.rcvd and closed.rcvd.code != CloseCode.NORMAL_CLOSURE
            reason = f": {closed.rcvd}" if has_reason else ""
            raise ConnectionError(f"the server closed it{reason}") from None


async def _open(url: str, options: dict[str, Any]) -> ClientConnection:
    return await _ConnectWithoutRedirects(
        url,
        ping_timeout=None,  # a step may block the server's loop, and has its own timeout
        close_timeout=CLOSE_TIMEOUT,
        max_size=MAX_REPLY_BYTES,
        logger=_QUIET,
        **options,
    )

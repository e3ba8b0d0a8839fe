"""Frames between the gateway and one worker. It also runs on an env's own interpreter."""

from __future__ import annotations

import asyncio
import json
import struct
from collections.abc import Callable
from typing import Any

# The kinds of frame. Channel 0 carries only the first two.
READY = 0  # JSON: what the worker holds
FAULT = 1  # JSON: an end and its cause
OPEN = 2  # a WebSocket's handshake, as `pack_http` writes it
REQUEST = 3  # an HTTP request, likewise
MESSAGE = 4  # a WebSocket's text, or an HTTP response
CLOSE = 5  # from the gateway it asks, and from the worker it confirms
STREAM = 6  # as OPEN, but the worker answers with an empty message if the app accepts the socket

_HEADER = struct.Struct("!IQB")  # the data's size, the channel and the kind
# With no limit, sessions that step together would stay together, and each would wait for all the others.
_FRAMES_A_WRITE = 8
_READ_BYTES = 2**16
_read_buffer = memoryview(bytearray(_READ_BYTES))  # asyncio would allocate 256 KiB for each read


class Link(asyncio.BufferedProtocol):
    """The frames of one turn of the loop go out in few writes."""

    def __init__(self, on_frame: Callable[[int, int, bytes], None], on_lost: Callable[[], None]) -> None:
        self._on_frame, self._on_lost = on_frame, on_lost
        self._loop = asyncio.get_running_loop()
        self._transport: Any = None
        self._unread = bytearray()
        self._unsent: list[bytes] = []

    def send(self, channel: int, kind: int, data: bytes = b"") -> None:
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent += (_HEADER.pack(len(data), channel, kind), data)
        if len(self._unsent) >= 2 * _FRAMES_A_WRITE:
            self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and self._transport:
            self._transport.write(b"".join(unsent))

    def close(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._on_lost()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.data_received(_read_buffer[:nbytes])

    def data_received(self, data: bytes | memoryview) -> None:
        unread, start = self._unread, 0
        unread += data
        while len(unread) - start >= _HEADER.size:
            size, channel, kind = _HEADER.unpack_from(unread, start)
            end = start + _HEADER.size + size
            if end > len(unread):
                break
            self._on_frame(channel, kind, bytes(unread[end - size : end]))
            start = end
        del unread[:start]


def pack_http(head: dict[str, Any], body: bytes) -> bytes:
    return json.dumps(head).encode() + b"\n" + body


def unpack_http(data: bytes) -> tuple[dict[str, Any], bytes]:
    head, _, body = data.partition(b"\n")
    return json.loads(head), body

"""A WebSocket client for the loopback servers that we start: one request at a time, on a blocking socket.

The `websockets` library shakes hands. Frames are read here, since its parser took as much CPU
as all the rest of a step.
"""

import socket
import struct
import time
from contextlib import suppress
from random import Random

from websockets.client import ClientProtocol
from websockets.frames import apply_mask
from websockets.protocol import State
from websockets.uri import parse_uri

_FINAL, _MASKED = 0x80, 0x80
_TEXT, _CLOSE, _PING, _PONG = 0x1, 0x8, 0x9, 0xA
_FIRST_CHUNK, _LATER_CHUNK = 4096, 2**17
_WAKE_SECONDS = 0.25  # how often a waiting read looks at its deadline
_MAX_HANDSHAKE = 65536
_random_bytes = Random().randbytes


class MessageTooBig(Exception):
    pass


class WebSocket:
    """Raises TimeoutError, MessageTooBig, or another OSError when the connection is lost."""

    def __init__(self, url: str, connect_timeout: float, max_bytes: int) -> None:
        address = parse_uri(url)
        self._max_bytes, self._send_timeout, self._blocks = max_bytes, connect_timeout, False
        self._buffer = bytearray()
        self._fragments = bytearray()
        self._socket = socket.create_connection((address.host, address.port), connect_timeout)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._shake_hands(ClientProtocol(address))
        except BaseException:
            self._socket.close()
            raise

    def exchange(self, request: bytes, timeout: float) -> bytearray:
        """Sends a text message, and returns the next message that arrives."""
        deadline = time.monotonic() + timeout
        if not self._blocks:
            self._block()
        self._send(_TEXT, request)
        while not self._buffer or (message := self._next_message()) is None:
            if time.monotonic() > deadline:
                raise TimeoutError
            try:
                self._fill()
            except (BlockingIOError, TimeoutError):
                continue  # nothing yet
        return message

    def answer_pings(self) -> None:
        """Between requests. Whatever else has arrived is left for the next exchange."""
        with suppress(OSError, MessageTooBig):
            self._blocks = False
            self._socket.setblocking(False)
            self._fill()
            while self._buffer and self._buffer[0] == _FINAL | _PING and (frame := self._next_frame()):
                self._send(_PONG, frame[1])

    def close(self) -> None:
        with suppress(OSError):
            self._socket.setblocking(False)
            self._send(_CLOSE, struct.pack("!H", 1000))
        self._socket.close()

    def _shake_hands(self, protocol: ClientProtocol) -> None:
        protocol.send_request(protocol.connect())
        self._socket.sendall(b"".join(protocol.data_to_send()))
        while b"\r\n\r\n" not in self._buffer and len(self._buffer) < _MAX_HANDSHAKE:
            self._fill()
        head, blank_line, self._buffer = self._buffer.partition(b"\r\n\r\n")
        protocol.receive_data(bytes(head + blank_line))
        if protocol.state is not State.OPEN:
            status = head.partition(b"\r\n")[0][:80].decode(errors="replace")
            raise ConnectionError(f"it does not open a WebSocket: {protocol.handshake_exc or status}")

    def _block(self) -> None:
        """With the kernel's timeouts, since Python's own cost a poll before every call."""
        self._blocks = True
        self._socket.setblocking(True)
        timeouts = {socket.SO_RCVTIMEO: _WAKE_SECONDS, socket.SO_SNDTIMEO: self._send_timeout}
        for option, seconds in timeouts.items():
            timeval = struct.pack("ll", *divmod(int(seconds * 1e6), 10**6))
            self._socket.setsockopt(socket.SOL_SOCKET, option, timeval)

    def _send(self, opcode: int, payload: bytes | bytearray) -> None:
        if (size := len(payload)) < 126:
            head = bytes((_FINAL | opcode, _MASKED | size))
        elif size < 2**16:
            head = struct.pack("!BBH", _FINAL | opcode, _MASKED | 126, size)
        else:
            head = struct.pack("!BBQ", _FINAL | opcode, _MASKED | 127, size)
        mask = _random_bytes(4)
        try:  # noqa: SIM105 (the hot path)
            self._socket.sendall(head + mask + apply_mask(payload, mask))
        except ConnectionError:
            pass  # a peer that hung up may have said why first; the next read tells

    def _fill(self) -> None:
        if not (data := self._socket.recv(_LATER_CHUNK if self._buffer else _FIRST_CHUNK)):
            raise ConnectionError("the server closed it")
        self._buffer += data

    def _next_message(self) -> bytearray | None:
        while frame := self._next_frame():
            first_byte, payload = frame
            if first_byte == _FINAL | _TEXT:
                return payload
            if first_byte == _FINAL | _CLOSE:
                raise ConnectionError("the server closed it")
            if first_byte == _FINAL | _PING:
                self._send(_PONG, payload)
            elif first_byte != _FINAL | _PONG:
                self._fragments += payload
                if first_byte & _FINAL:
                    message, self._fragments = self._fragments, bytearray()
                    return message
        return None

    def _next_frame(self) -> tuple[int, bytearray] | None:
        buffer = self._buffer
        if len(buffer) < 2:
            return None
        size, start = buffer[1] & 0x7F, 2
        if size >= 126:
            start = 4 if size == 126 else 10
            size = int.from_bytes(buffer[2:start])  # too small while these bytes are incomplete
        if size + len(self._fragments) > self._max_bytes:
            raise MessageTooBig
        if len(buffer) < start + size:
            return None
        frame = buffer[0], buffer[start : start + size]
        del buffer[: start + size]
        return frame

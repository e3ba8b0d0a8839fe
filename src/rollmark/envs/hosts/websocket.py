"""A WebSocket client for one request at a time, on a blocking socket and with no thread of its own.

The `websockets` library shakes hands and inflates. Frames are read here, since its parser and its reading
thread took more CPU than all the rest of a step.
"""

import logging
import math
import re
import socket
import ssl
import struct
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from random import Random
from time import monotonic

from websockets.client import ClientProtocol
from websockets.exceptions import PayloadTooBig, ProtocolError
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory
from websockets.frames import Close, Frame, Opcode, apply_mask
from websockets.http11 import USER_AGENT
from websockets.protocol import State
from websockets.uri import parse_uri

PING_SECONDS = 20  # a gateway drops a connection that stays silent
QUIET = logging.getLogger("rollmark.websockets")  # at DEBUG, the library logs every header
QUIET.setLevel(logging.CRITICAL)

_FINAL, _COMPRESSED, _OPCODE, _MASKED = 0x80, 0x40, 0x0F, 0x80
_TEXT, _CLOSE, _PING, _PONG = 0x1, 0x8, 0x9, 0xA
_FIRST_CHUNK, _LATER_CHUNK = 2**14, 2**17  # at least a TLS record, so that `poll` misses nothing
_LONGEST_WAIT = 2.0  # of one read or write
_MAX_HANDSHAKE = 65536
_WOULD_BLOCK = (BlockingIOError, TimeoutError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_STATUS, _LOCATION = re.compile(r"HTTP/\S+ (\d{3})"), re.compile(r"(?im)^location:[ \t]*(\S+)")
_random_bits = Random().getrandbits


class MessageTooBig(Exception):
    pass


class NotUpgraded(ConnectionError):
    """The server answered the handshake as plain HTTP."""

    def __init__(self, status: int, location: str | None) -> None:
        super().__init__(f"it does not open a WebSocket: HTTP {status}")
        self.status, self.location = status, location


class WebSocket:
    """Raises TimeoutError, MessageTooBig, or another OSError when the connection is lost."""

    def __init__(
        self,
        url: str,
        connect_timeout: float,
        max_bytes: int,
        *,
        tls: ssl.SSLContext | None = None,
        headers: Mapping[str, str] | None = None,
        compression: bool = False,
    ) -> None:
        address = parse_uri(url)
        self._max_bytes, self._is_tls, self._wait = max_bytes, tls is not None, math.nan
        self._buffer, self._fragments = bytearray(), bytearray()
        self._messages: deque[bytes | bytearray] = deque()
        self._failure: Exception | None = None  # raised once the messages before it have been taken
        self._deadline: float | None = None  # of the request that has been sent
        self._opened_by, self._next_ping = monotonic() + connect_timeout, monotonic() + PING_SECONDS
        self._socket = socket.create_connection((address.host, address.port), connect_timeout)
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                self._socket = tls.wrap_socket(self._socket, server_hostname=address.host)
            offers = [ClientPerMessageDeflateFactory()] if compression else None
            self._shake_hands(ClientProtocol(address, extensions=offers, logger=QUIET), headers or {})
        except BaseException:
            self._socket.close()
            raise

    def exchange(self, request: bytes, timeout: float) -> bytes | bytearray:
        """Sends a text message, unless `send_ahead` has, and returns the next message that arrives."""
        try:
            if self._deadline is None:
                self.send_ahead(request, timeout)
            while not (self._messages or self._failure):
                self.read()
        except BaseException:
            self.give_up()
            raise
        self._deadline = None
        if self._messages:
            return self._messages.popleft()
        assert self._failure
        raise self._failure

    def send_ahead(self, request: bytes, timeout: float) -> None:
        """For a caller that waits on many sockets. It then calls `read` until `is_settled`."""
        self._deadline = monotonic() + timeout
        if (wait := timeout if timeout < _LONGEST_WAIT else _LONGEST_WAIT) != self._wait:
            self._wait_at_most(wait)
        self._send(_TEXT, request)

    def read_if_whole(self) -> bytes | None:
        """As `read`, but the answer is returned if it came alone and in one short frame, as most do."""
        if self._buffer or self._messages or self._fragments or self._failure:
            self.read()
            return None
        data = self._from_socket(_FIRST_CHUNK)
        if len(data) > 4 and data[0] == _FINAL | _TEXT:
            if (size := data[1]) < 126 and size == len(data) - 2:
                self._deadline = None
                return data[2:]
            if size == 126 and (data[2] << 8 | data[3]) == len(data) - 4 <= self._max_bytes:
                self._deadline = None
                return data[4:]
        self._buffer += data
        self._take_frames()
        if not self._messages:
            self.watch_the_clock()
        return None

    def put_back(self, answer: bytes) -> None:
        """For `exchange` to return."""
        self._deadline = math.inf
        self._messages.appendleft(answer)

    def read(self) -> None:
        """Takes in what has arrived, and waits a moment if nothing has."""
        self._receive()
        if not self._messages:
            self.watch_the_clock()

    def watch_the_clock(self) -> None:
        """While an answer is awaited."""
        assert self._deadline is not None
        if (left := self._deadline - monotonic()) <= 0:
            self._failure = self._failure or TimeoutError()
        elif not self._failure:
            self._wait_at_most(min(left, _LONGEST_WAIT))
            self._ping_if_due()

    def is_settled(self) -> bool:
        """Whether `exchange` would return or raise at once."""
        return bool(self._messages or self._failure)

    def answer_starts_with(self, prefix: bytes) -> bool:
        return bool(self._messages) and self._messages[0].startswith(prefix)

    def give_up(self) -> None:
        """Nobody will take the answer that is on its way, so it must not pass for the next one's."""
        self._messages.clear()
        self._failure = ConnectionError("a call was interrupted")

    def fileno(self) -> int:
        return self._socket.fileno()

    def answer_pings(self) -> None:
        """Unless someone is waiting on the socket, who then does."""
        if not self._failure and self._deadline is None:
            self._wait_at_most(0)
            self._receive()
            self._ping_if_due()

    def close(self) -> None:
        with suppress(OSError):
            self._wait_at_most(0)
            self._send(_CLOSE, struct.pack("!H", 1000))
        self._failure = self._failure or ConnectionError("it was closed")
        self._socket.close()

    def _shake_hands(self, protocol: ClientProtocol, headers: Mapping[str, str]) -> None:
        request = protocol.connect()
        request.headers.update(headers)
        request.headers.setdefault("User-Agent", USER_AGENT)
        protocol.send_request(request)
        self._socket.sendall(b"".join(protocol.data_to_send()))
        while b"\r\n\r\n" not in self._buffer and len(self._buffer) < _MAX_HANDSHAKE:
            if monotonic() > self._opened_by:
                raise TimeoutError("timed out")
            if not (data := self._socket.recv(_FIRST_CHUNK)):
                raise ConnectionError("the server closed it")
            self._buffer += data
        head, blank_line, self._buffer = self._buffer.partition(b"\r\n\r\n")
        text = head.decode(errors="replace")
        if (status := _STATUS.match(text)) and status[1] != "101":
            raise NotUpgraded(int(status[1]), next(iter(_LOCATION.findall(text)), None))
        protocol.receive_data(bytes(head + blank_line))
        if protocol.state is not State.OPEN:
            raise ConnectionError(f"it does not open a WebSocket: {protocol.handshake_exc or text[:80]}")
        self._deflate = next(iter(protocol.extensions), None)
        self._take_frames()

    def _wait_at_most(self, seconds: float) -> None:
        """With the kernel's timeouts, since Python's own cost a poll before every call. TLS needs those."""
        if seconds == self._wait:
            return
        self._wait = seconds
        if self._is_tls or not seconds:
            self._socket.settimeout(seconds)
            return
        self._socket.setblocking(True)
        timeval = struct.pack("ll", *divmod(math.ceil(seconds * 1e6), 10**6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, timeval)

    def _ping_if_due(self) -> None:
        if (now := monotonic()) > self._next_ping:
            self._next_ping = now + PING_SECONDS
            self._send(_PING, b"")

    def _send(self, opcode: int, payload: bytes | bytearray) -> None:
        if (size := len(payload)) < 126:
            head = bytes((_FINAL | opcode, _MASKED | size))
        elif size < 2**16:
            head = struct.pack("!BBH", _FINAL | opcode, _MASKED | 126, size)
        else:
            head = struct.pack("!BBQ", _FINAL | opcode, _MASKED | 127, size)
        mask = _random_bits(32).to_bytes(4)
        unsent: bytes | memoryview = head + mask + apply_mask(payload, mask)
        while True:
            try:
                if (sent := self._socket.send(unsent)) == len(unsent):
                    return
                unsent = memoryview(unsent)[sent:]
            except _WOULD_BLOCK:
                pass
            except OSError:
                return  # a peer that hung up may have said why first; the next read tells
            if not self._wait or monotonic() > (self._deadline or 0):
                self._failure = self._failure or TimeoutError()
                return

    def _receive(self) -> None:
        self._buffer += self._from_socket(_LATER_CHUNK if self._buffer else _FIRST_CHUNK)
        self._take_frames()

    def _from_socket(self, size: int) -> bytes:
        try:
            if data := self._socket.recv(size):
                return data
            self._failure = ConnectionError("the server closed it")
        except OSError as error:
            if not isinstance(error, _WOULD_BLOCK):
                self._failure = error
        return b""

    def _take_frames(self) -> None:
        buffer = self._buffer
        while len(buffer) >= 2 and not self._failure:
            first_byte, size, start = buffer[0], buffer[1] & 0x7F, 2
            if size >= 126:
                start = 4 if size == 126 else 10
                size = int.from_bytes(buffer[2:start])  # too small while these bytes are incomplete
            if size + len(self._fragments) > self._max_bytes:
                self._failure = MessageTooBig()
            if self._failure or len(buffer) < start + size:
                return
            payload = buffer[start : start + size]
            del buffer[: start + size]
            if first_byte == _FINAL | _TEXT:
                self._messages.append(payload)
                continue
            try:
                self._take_frame(first_byte, payload)
            except PayloadTooBig:
                self._failure = MessageTooBig()
            except (ProtocolError, ValueError) as error:
                self._failure = ConnectionError(f"the server broke the WebSocket protocol: {error}")

    def _take_frame(self, first_byte: int, payload: bytearray) -> None:
        """Any but a whole, plain message."""
        opcode, is_final = Opcode(first_byte & _OPCODE), bool(first_byte & _FINAL)
        if opcode == _CLOSE:
            close = Close.parse(payload)
            self._failure = ConnectionError(f"the server closed it{f': {close}' * (close.code != 1000)}")
        elif opcode == _PING:
            self._send(_PONG, payload)
        elif opcode != _PONG:
            frame = Frame(opcode, payload, is_final, rsv1=bool(first_byte & _COMPRESSED))
            if self._deflate:
                frame = self._deflate.decode(frame, max_size=self._max_bytes - len(self._fragments))
            frame.check()
            self._fragments += frame.data
            if is_final:
                self._messages.append(self._fragments)
                self._fragments = bytearray()

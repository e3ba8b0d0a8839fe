"""One env instance, or one HTTP request, from its wait in the queue until its worker has let it go."""

import asyncio
import math
import time
from collections.abc import Callable

from rollmark.envs.ends import End
from rollmark.envs.session import Fault, timeout_fault
from rollmark.serving import link

ABANDON_SECONDS = 2  # that a request still holds its slot once its client has gone


class Full(Fault):
    """No session could be had. The text is OpenEnv's own."""

    def __init__(self, active: int, capacity: int, reason: str = "") -> None:
        text = f"Server at capacity: {active}/{capacity} sessions active. Cannot accept new connections."
        super().__init__(End.LOST, f"{text} {reason}".strip())
        self.details = {"active_sessions": active, "max_sessions": capacity}


class HungUp(Fault):
    """The env's server ended the session. `final_message` is what it sent unasked, as a FACTORY_ERROR."""

    def __init__(self, final_message: bytes = b"") -> None:
        super().__init__(End.ENV_ERROR, "the env's server ended the session")
        self.final_message = final_message


class Channel:
    """It calls back and is not awaited, since waking a task costs as much as the rest of a step."""

    def __init__(self, number: int, kind: int, opening: bytes, close_seconds: float) -> None:
        self.number = number
        self.fault: Fault | None = None  # why it takes no more messages
        self.on_message: Callable[[bytes], None] = lambda data: None
        self.on_fault: Callable[[Fault], None] = lambda fault: None
        self.on_closed_in_queue: Callable[[], None] = lambda: None
        self.reply_by = math.inf
        self.close_by = math.inf
        self._close_seconds = close_seconds
        self._is_closing = False
        self._link: link.Link | None = None
        self._unsent = [(kind, opening)]
        self._seconds = math.inf  # that the open request may take

    def admit(self, to: link.Link) -> None:
        self._link = to
        for kind, data in self._unsent:
            to.send(self.number, kind, data)
        self._unsent.clear()
        self.reply_by = time.monotonic() + self._seconds

    def send(self, text: bytes, seconds: float = math.inf) -> None:
        """`seconds` is for the worker's next message, and runs from admission."""
        self._seconds = seconds
        if self._link:
            self.reply_by = time.monotonic() + seconds
            self._link.send(self.number, link.MESSAGE, text)
        else:
            self._unsent.append((link.MESSAGE, text))

    async def opened(self, seconds: float) -> list[bytes]:
        """Waits for the answer to the opening. Later messages join the list. Raises a Fault."""
        messages: list[bytes] = []
        answered = asyncio.Event()

        def take(data: bytes) -> None:
            messages.append(data)
            answered.set()

        self.on_message, self.on_fault = take, lambda fault: answered.set()
        self._seconds = seconds
        if self._link:
            self.reply_by = time.monotonic() + seconds
        if not self.fault:
            await answered.wait()
        if self.fault and not messages:
            raise self.fault
        return messages

    def receive(self, data: bytes) -> None:
        self.reply_by = math.inf
        if self._is_closing:
            self.close_by = time.monotonic() + self._close_seconds
        else:
            self.on_message(data)

    def timeout(self) -> Fault:
        if self.reply_by < time.monotonic():
            return timeout_fault(self._seconds)
        if self.reply_by < math.inf:
            return Fault(End.TIMEOUT, "its client left in a long call")
        return Fault(End.TIMEOUT, "the env did not close in time")

    def fail(self, fault: Fault) -> None:
        """Closes, and tells its session."""
        if not self._is_closing:
            self.fault = fault
            self.close()
            self.on_fault(fault)

    def close(self) -> None:
        if self._is_closing:
            return
        self._is_closing = True
        self.fault = self.fault or Fault(End.LOST, "the session was closed")
        if self._link:
            self._link.send(self.number, link.CLOSE)
            is_busy = self.reply_by < math.inf
            self.close_by = time.monotonic() + (ABANDON_SECONDS if is_busy else self._close_seconds)
        else:
            self.on_closed_in_queue()

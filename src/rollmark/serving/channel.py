"""One env instance, or one HTTP request, from its wait in the queue until its worker has let it go."""

import asyncio
import math
import time
from collections.abc import Callable

from rollmark.envs.ends import End
from rollmark.envs.session import Fault, timeout_fault
from rollmark.serving import link

ABANDON_SECONDS = 2  # that a request may still take once its client has gone


class Full(Fault):
    """No session could be had. The text is OpenEnv's own."""

    def __init__(self, active: int, capacity: int, reason: str = "") -> None:
        text = f"Server at capacity: {active}/{capacity} sessions active. Cannot accept new connections."
        super().__init__(End.LOST, f"{text} {reason}".strip())
        self.details = {"active_sessions": active, "max_sessions": capacity}


class HungUp(Fault):
    """The env's server ended the session. `last_words` is what it said unasked, such as a FACTORY_ERROR."""

    def __init__(self, last_words: bytes) -> None:
        super().__init__(End.ENV_ERROR, "the env's server ended the session")
        self.last_words = last_words


class Channel:
    """It has at most one request open."""

    def __init__(self, number: int, kind: int, opening: bytes, close_seconds: float) -> None:
        self.number = number
        self.fault: Fault | None = None  # why it takes no more requests
        self.on_fault: Callable[[Fault], None] = lambda fault: None
        self.on_abandoned: Callable[[], None] = lambda: None  # it was closed in the queue
        self.deadline = math.inf  # for the worker's next word
        self.is_closing = False
        self._close_seconds = close_seconds
        self._link: link.Link | None = None
        self._unsent = [(kind, opening)]
        self._answer: asyncio.Future[bytes] | None = None
        self._seconds = math.inf  # that the open request may take
        self._is_busy = False

    def admit(self, to: link.Link) -> None:
        self._link = to
        for kind, data in self._unsent:
            to.send(self.number, kind, data)
        self._unsent.clear()
        if self._is_busy:
            self.deadline = time.monotonic() + self._seconds

    def ask(self, text: bytes | None, seconds: float) -> asyncio.Future[bytes]:
        """The reply, or a Fault. The time runs from admission. With no text, it is the opening's reply."""
        if self.fault:
            raise self.fault.with_traceback(None)
        self._answer, self._seconds = asyncio.get_running_loop().create_future(), seconds
        self._is_busy = True
        if self._link:
            self.deadline = time.monotonic() + seconds
        if text is not None and self._link:
            self._link.send(self.number, link.MESSAGE, text)
        elif text is not None:
            self._unsent.append((link.MESSAGE, text))
        return self._answer

    def receive(self, reply: bytes) -> None:
        """A reply that nobody asked for ends the session, so that none is ever taken for the next one's."""
        answer, self._answer, self._is_busy = self._answer, None, False
        if self.is_closing:
            self.deadline = time.monotonic() + self._close_seconds
        elif answer is None:
            self.fail(HungUp(reply))
        else:
            self.deadline = math.inf
            if not answer.cancelled():
                answer.set_result(reply)

    def timeout(self) -> Fault:
        if not self.is_closing:
            return timeout_fault(self._seconds)
        cause = "its client left in a long call" if self._is_busy else "the env did not close in time"
        return Fault(End.TIMEOUT, cause)

    def fail(self, fault: Fault) -> None:
        """Tells its session, and closes."""
        if not self.is_closing:
            self.fault = fault
            self.close()
            self.on_fault(fault)

    def close(self) -> None:
        if self.is_closing:
            return
        self.is_closing = True
        self.fault = self.fault or Fault(End.LOST, "the session was closed")
        if self._answer and not self._answer.done():
            self._answer.set_exception(self.fault)
        if self._link:
            self._link.send(self.number, link.CLOSE)
            self.deadline = time.monotonic() + (ABANDON_SECONDS if self._is_busy else self._close_seconds)
        else:
            self.on_abandoned()

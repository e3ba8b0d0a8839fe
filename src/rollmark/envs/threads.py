"""Calls sessions on threads: at the same time, and never for longer than their timeout.

Each env stays on one thread, as on OpenEnv's server, because some (SQLite, browsers) need that.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

from rollmark.envs.session import Fault, Reply, Session
from rollmark.envs.spec import Json
from rollmark.envs.thread_folder import enter_on_this_thread

WATCH_SECONDS = 0.1
_SWITCH_SECONDS_A_THREAD = 50e-6

Call = tuple[Callable[[Any, Any], Any], Any]  # such as (Session.step, action)
Answer = SimpleQueue[Any]  # will hold what a call returned or raised

_changing_interval = threading.Lock()


class GuardedSession:
    """One session on a thread of its own, so that its caller can stop waiting for an env that hangs."""

    def __init__(self, session: Session, folder: str = "") -> None:
        self._session, self._folder = session, folder
        self._requests: SimpleQueue[tuple[Call, Answer] | None] | None = None  # of its current thread

    def reset(self, arguments: Json) -> Reply:
        return self._call((type(self._session).reset, arguments))

    def step(self, action: Json | bytes) -> Reply:
        return self._call((type(self._session).step, action))

    def close(self) -> None:
        if self._requests is not None:
            self.wait(self.begin(_CLOSE))
        self.stop()

    def stop(self) -> None:
        """Closes without waiting, which a finaliser must not do: it may run on any thread, or at exit."""
        if self._requests is not None:
            self._requests.put(None)
            self._requests = None

    def begin(self, call: Call) -> Answer:
        if self._requests is None:
            self._requests = SimpleQueue()
            name = "rollmark-session"
            threading.Thread(target=self._serve, args=[self._requests], name=name, daemon=True).start()
        answer: Answer = SimpleQueue()
        self._requests.put((call, answer))
        return answer

    def wait(self, answer: Answer) -> Any:
        """What the call returned, or its Fault. Any other error is raised."""
        while True:
            try:
                result = answer.get(timeout=WATCH_SECONDS)
            except Empty:
                if fault := self._session.abandon_if_hung():
                    self.stop()
                    return fault
            else:
                if isinstance(result, BaseException) and not isinstance(result, Fault):
                    raise result
                return result

    def _call(self, call: Call) -> Reply:
        result = self.wait(self.begin(call))
        if isinstance(result, Fault):
            raise result
        return result

    def _serve(self, requests: SimpleQueue[tuple[Call, Answer] | None]) -> None:
        enter_on_this_thread(self._folder)
        while request := requests.get():
            (method, argument), answer = request
            try:
                answer.put(method(self._session, argument))
            except BaseException as error:
                answer.put(error)
        if self._requests is None:  # or a later thread has taken the session over
            self._session.close()


class SessionGroup:
    """Sessions that are called at the same time."""

    def __init__(self, sessions: Sequence[Session], folder: str = "", *, embedded: bool) -> None:
        self._sessions = [GuardedSession(session, folder) for session in sessions]
        # An embedded env may keep the GIL, and behind a long interval its neighbours would time out.
        self._interval = 0 if embedded else len(sessions) * _SWITCH_SECONDS_A_THREAD

    def call(self, calls: Sequence[Call | None]) -> list[Any]:
        """Each session's result or Fault, and None where it has no call. Any other error is raised."""
        with _switch_interval_of_at_least(self._interval):
            answers = [call and one.begin(call) for one, call in zip(self._sessions, calls, strict=True)]
            return [answer and one.wait(answer) for one, answer in zip(self._sessions, answers, strict=True)]

    def close(self) -> None:
        self.call([_CLOSE] * len(self._sessions))
        self.stop()

    def stop(self) -> None:
        for session in self._sessions:
            session.stop()


class UnguardedGroup:
    """The same on the calling thread, for envs that are known to wait for nothing and so cannot hang."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self._sessions = sessions

    def call(self, calls: Sequence[Call | None]) -> list[Any]:
        results = []
        for session, call in zip(self._sessions, calls, strict=True):
            try:
                results.append(call and call[0](session, call[1]))
            except Fault as fault:
                results.append(fault)
        return results

    def close(self) -> None:
        for session in self._sessions:
            session.close()

    stop = close


_CLOSE: Call = (lambda session, _: session.close(), None)


@contextmanager
def _switch_interval_of_at_least(wanted: float) -> Iterator[None]:
    """A thread that waits for the GIL wakes once a switch interval, and thousands would do little else."""
    before = sys.getswitchinterval()
    if wanted <= before or not _changing_interval.acquire(blocking=False):
        yield
        return
    try:
        sys.setswitchinterval(wanted)
        yield
    finally:
        sys.setswitchinterval(before)
        _changing_interval.release()

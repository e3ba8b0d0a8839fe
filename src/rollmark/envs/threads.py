"""Calls sessions on threads: at the same time, and never for longer than their timeout.

Each env stays on one thread, as on OpenEnv's server, because some (SQLite, browsers) need that.
"""

import ctypes
import signal
import threading
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.session import HUNG, Call, Fault, Reply, Session
from rollmark.envs.spec import Json

WATCH_SECONDS = 0.1
_SIGNAL = getattr(signal, "SIGRTMIN", 0) + 7  # one that no library claims


class WorkerThread:
    """One thread, which serves its sessions in turn."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self._sessions = sessions
        self._start_thread()

    def begin(self, calls: Sequence[Call]) -> None:
        """One call for each session."""
        self._calls = calls
        self._results: list[Any] = []
        self._requests.put((calls, self._results))

    def finish(self) -> list[Any]:
        """What each call returned or raised."""
        while True:
            try:
                # Results of a batch that an interrupt left unread are passed over.
                if self._finished.get(timeout=WATCH_SECONDS) is self._results:
                    return self._results
            except Empty:
                position = len(self._results)
                if position < len(self._sessions) and self._sessions[position].is_hung():
                    self._replace_thread(position)

    def stop(self) -> None:
        self._requests.put(None)

    def _start_thread(self) -> None:
        self._requests: SimpleQueue[Any] = SimpleQueue()
        self._finished: SimpleQueue[list[Any]] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="rollmark-session", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        requests, finished = self._requests, self._finished
        while request := requests.get():
            calls, results = request
            for position in range(len(results), len(calls)):
                method, argument = calls[position]
                try:
                    result = method(self._sessions[position], argument)
                except BaseException as error:
                    result = error
                if requests is not self._requests:
                    return  # given up on
                results.append(result)
            finished.put(results)
        for session in self._sessions:
            session.close()

    def _replace_thread(self, position: int) -> None:
        hung = self._thread
        self._start_thread()
        self._sessions[position].abandon()
        # Ends a loop in Python at once, and a blocking call as soon as it returns.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(hung.ident or 0), ctypes.py_object(SystemExit)
        )
        self._results = [*self._results[:position], Fault(End.TIMEOUT, HUNG)]
        self._requests.put((self._calls, self._results))


_calling: Session | None = None  # on the main thread


class _Hung(BaseException):
    """Not an Exception, which the env might catch."""


def _end_hung_call(*_: object) -> None:
    global _calling
    if _calling is not None and _calling.is_hung():
        _calling = None
        raise _Hung


class MainThread:
    """Calls quick sessions on the main thread itself, since waking another costs more than their steps.

    A signal ends a hung call. That cannot escape C code which ignores it, so only training uses this.
    """

    @staticmethod
    def is_possible() -> bool:
        return hasattr(signal, "SIGRTMIN") and threading.current_thread() is threading.main_thread()

    def __init__(self, sessions: Sequence[Session]) -> None:
        self._sessions = sessions
        self._stopped = threading.Event()
        signal.signal(_SIGNAL, _end_hung_call)
        threading.Thread(target=self._watch, name="rollmark-watchdog", daemon=True).start()

    def begin(self, calls: Sequence[Call]) -> None:
        self._calls = calls

    def finish(self) -> list[Any]:
        """What each call returned, or its Fault."""
        global _calling
        results = []
        for session, (method, argument) in zip(self._sessions, self._calls, strict=True):
            try:
                _calling = session
                results.append(method(session, argument))
            except Fault as fault:
                results.append(fault)
            except _Hung:
                session.abandon()
                results.append(Fault(End.TIMEOUT, HUNG))
            finally:
                _calling = None
        return results

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(WATCH_SECONDS):
            if (session := _calling) in self._sessions and session and session.is_hung():
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)


class SessionGroup:
    """Sessions that are called together. Quick ones share a thread: a hand-over costs more than a step."""

    def __init__(self, sessions: Sequence[Session], *, share_thread: bool, inline: bool = False) -> None:
        self._threads: Sequence[WorkerThread | MainThread]
        if share_thread and inline and MainThread.is_possible():
            self._threads = [MainThread(sessions)]
        elif share_thread:
            self._threads = [WorkerThread(sessions)]
        else:
            self._threads = [WorkerThread([one]) for one in sessions]
        self._size = len(sessions)

    def call(self, calls: Sequence[Call]) -> list[Any]:
        """Each session's reply, or its Fault. Any other error is raised."""
        width = self._size // len(self._threads)
        for number, thread in enumerate(self._threads):
            thread.begin(calls[number * width : (number + 1) * width])
        # In reverse, so that we are woken once, by the last.
        finished = [thread.finish() for thread in reversed(self._threads)]
        results = [result for own in reversed(finished) for result in own]
        for result in results:
            if isinstance(result, BaseException) and not isinstance(result, Fault):
                raise result
        return results

    def close(self) -> None:
        if self._threads:
            self.call([(lambda session, _: session.close(), None)] * self._size)
        self.stop()

    def stop(self) -> None:
        """Closes without waiting, which a finaliser must not do: it may run on any thread, or at exit."""
        for thread in self._threads:
            thread.stop()
        self._threads = []


def skip(session: Session, argument: None) -> None:
    """The call for a session that has nothing to do."""


class GuardedSession:
    """One session on a thread of its own."""

    def __init__(self, session: Session) -> None:
        self._kind = type(session)
        self._group = SessionGroup([session], share_thread=True)

    def reset(self, arguments: Json) -> Reply:
        return self._call((self._kind.reset, arguments))

    def step(self, action: Json | bytes) -> Reply:
        return self._call((self._kind.step, action))

    def close(self) -> None:
        self._group.close()

    def _call(self, call: Call) -> Reply:
        [result] = self._group.call([call])
        if isinstance(result, Fault):
            raise result
        return result

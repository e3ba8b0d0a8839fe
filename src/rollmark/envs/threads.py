"""Calls sessions on threads: at the same time, and never for longer than their timeout.

Each env stays on one thread, as on OpenEnv's server, because some (SQLite, browsers) need that.
"""

import ctypes
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, repeat
from queue import Empty, SimpleQueue
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.session import HUNG, Call, Fault, Reply, Session
from rollmark.envs.spec import Json

WATCH_SECONDS = 0.1
_SWITCH_SECONDS_A_THREAD = 50e-6

_changing_interval = threading.Lock()


@contextmanager
def patient_threads(count: int) -> Iterator[None]:
    """A thread that waits for the GIL wakes once a switch interval, and thousands would do little else.

    Only for sessions on servers: an embedded env may keep the GIL, and its neighbours would time out.
    """
    wanted, before = count * _SWITCH_SECONDS_A_THREAD, sys.getswitchinterval()
    if wanted <= before or not _changing_interval.acquire(blocking=False):
        yield
        return
    try:
        sys.setswitchinterval(wanted)
        yield
    finally:
        sys.setswitchinterval(before)
        _changing_interval.release()


def skip(session: Session, argument: None) -> None:
    """The call for a session that has nothing to do."""


class Batch:
    """Calls on their way through the threads of their sessions, by the sessions' numbers."""

    def __init__(self, calls: dict[int, Call], threads: Sequence["WorkerThread"]) -> None:
        self.unanswered = calls
        self.results: dict[int, Any] = {}
        self.errors: list[BaseException] = []  # that are no Fault
        self.busy = set(threads)
        self.finished: SimpleQueue[None] = SimpleQueue()
        self._asleep = iter([thread.requests for thread in threads])

    def wake(self, count: int | None = None) -> None:
        """Each thread wakes two more. If the caller woke all, none could start until it had."""
        any(map(SimpleQueue.put, islice(self._asleep, count), repeat(self)))  # in C, so never half done

    def wait(self) -> dict[int, Any]:
        """Each session's reply, or its Fault. Any other error is raised."""
        self.wait_for_threads()
        if self.errors:
            raise self.errors[0]
        return self.results

    def wait_for_threads(self) -> None:
        try:
            while self.busy:
                try:
                    self.finished.get(timeout=WATCH_SECONDS)
                except Empty:
                    self.wake()
                    for thread in list(self.busy):
                        thread.replace_if_hung(self)
        except BaseException:
            self.wake()  # so that the next batch cannot overtake this one
            raise


class WorkerThread:
    """One thread, which serves its sessions in turn."""

    def __init__(self, sessions: Mapping[int, Session]) -> None:
        self._sessions = list(sessions.items())
        self._start_thread()

    def replace_if_hung(self, batch: Batch) -> None:
        for number, session in self._sessions:
            if session.is_hung():
                hung = self._thread
                self._start_thread()
                session.abandon()
                # Ends a loop in Python at once, and a blocking call as soon as it returns.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(hung.ident or 0), ctypes.py_object(SystemExit)
                )
                batch.results[number] = Fault(End.TIMEOUT, HUNG)
                batch.unanswered.pop(number, None)
                self.requests.put(batch)
                return

    def _start_thread(self) -> None:
        self.requests: SimpleQueue[Batch | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=self._serve, args=[self.requests], name="rollmark-session", daemon=True
        )
        self._thread.start()

    def _serve(self, requests: SimpleQueue[Batch | None]) -> None:
        while batch := requests.get():
            batch.wake(2)
            for number, session in self._sessions:
                if number not in batch.unanswered:
                    continue
                method, argument = batch.unanswered[number]
                try:
                    result = method(session, argument)
                except Fault as fault:
                    result = fault
                except BaseException as error:
                    result = None
                    if requests is self.requests:
                        batch.errors.append(error)
                if requests is not self.requests:
                    return  # given up on
                batch.results[number] = result
                del batch.unanswered[number]
            batch.busy.discard(self)
            if not batch.busy:
                batch.finished.put(None)
        for _, session in self._sessions:
            session.close()


class SessionGroup:
    """Sessions that are called together. Quick ones share a thread: a hand-over costs more than a step."""

    def __init__(self, sessions: Sequence[Session], *, share_thread: bool) -> None:
        self._sessions, self._shares_thread = sessions, share_thread
        numbered = dict(enumerate(sessions))
        shares = [numbered] if share_thread else [{number: one} for number, one in numbered.items()]
        self._threads = [WorkerThread(share) for share in shares]

    def call(self, calls: Sequence[Call]) -> list[Any]:
        """Each session's reply, or its Fault. Any other error is raised."""
        results = self._begin(
            {number: call for number, call in enumerate(calls) if call[0] is not skip}
        ).wait()
        return list(map(results.get, range(len(calls))))

    def close(self) -> None:
        if self._threads:
            self.call([(lambda session, _: session.close(), None)] * len(self._sessions))
        self.stop()

    def stop(self) -> None:
        """Closes without waiting, which a finaliser must not do: it may run on any thread, or at exit."""
        for thread in self._threads:
            thread.requests.put(None)
        self._threads = []

    def _begin(self, calls: dict[int, Call]) -> Batch:
        threads = self._threads if self._shares_thread else [self._threads[number] for number in calls]
        (batch := Batch(calls, threads)).wake(1)
        return batch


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

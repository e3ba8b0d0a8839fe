"""Calls quick sessions on the main thread itself, since waking another costs more than their steps.

A signal ends a hung call. That cannot escape C code which ignores it, so this is for training, where the
process is ours and is watched, and for envs that are known only to compute.
"""

import signal
import threading
from collections.abc import Sequence
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.session import HUNG, Call, Fault, Session
from rollmark.envs.threads import WATCH_SECONDS, SessionGroup

_SIGNAL = getattr(signal, "SIGRTMIN", 0) + 7  # one that no library claims

_calling: Session | None = None  # on the main thread


class _Hung(BaseException):
    """Not an Exception, which the env might catch."""


def _end_hung_call(*_: object) -> None:
    global _calling
    if _calling is not None and _calling.is_hung():
        _calling = None
        raise _Hung


class InlineGroup(SessionGroup):
    """A call from any other thread goes to the group's own, since no signal would reach it."""

    @staticmethod
    def is_possible() -> bool:
        return hasattr(signal, "SIGRTMIN") and threading.current_thread() is threading.main_thread()

    def __init__(self, sessions: Sequence[Session]) -> None:
        super().__init__(sessions, share_thread=True)
        self._main, self._stopped = threading.get_ident(), threading.Event()
        signal.signal(_SIGNAL, _end_hung_call)
        threading.Thread(target=self._watch, name="rollmark-watchdog", daemon=True).start()

    def call(self, calls: Sequence[Call]) -> list[Any]:
        global _calling
        if threading.get_ident() != self._main:
            return super().call(calls)
        results = []
        for session, (method, argument) in zip(self._sessions, calls, strict=True):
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
        super().stop()

    def _watch(self) -> None:
        while not self._stopped.wait(WATCH_SECONDS):
            if (session := _calling) in self._sessions and session and session.is_hung():
                signal.pthread_kill(self._main, _SIGNAL)

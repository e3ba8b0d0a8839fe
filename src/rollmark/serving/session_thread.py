"""A session's thread. It stands in for OpenEnv's one-thread pool, whose hand-overs cost more than a step."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

# Of all threads, so that the loop is woken once for the calls that end before it runs again.
_ended: deque[Callable[[], None]] = deque()
_is_waking = threading.Lock()


class SessionThread:
    """As much of an executor as `loop.run_in_executor` and OpenEnv use."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name="rollmark-session", daemon=True).start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self._calls.put((future, partial(function, *arguments)))
        return future

    def shutdown(self, wait: bool = False) -> None:
        self._calls.put(None)

    def _run(self) -> None:
        while call := self._calls.get():
            future, function = call
            try:
                _ended.append(partial(_settle, future, function(), None))
            except BaseException as error:
                _ended.append(partial(_settle, future, None, error))
            if _is_waking.acquire(blocking=False):
                self._loop.call_soon_threadsafe(_settle_the_ended)


def _settle_the_ended() -> None:
    _is_waking.release()
    while _ended:
        _ended.popleft()()


def _settle(future: asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    elif isinstance(error, StopIteration):  # which a future refuses
        future.set_exception(RuntimeError("the env raised StopIteration"))
    else:
        future.set_exception(error)

"""uvicorn with less plumbing, for a server whose only client is ours. The app and its `/ws` stay as they are.

A vector env waits for its slowest session, so the server's CPU time for all of them adds to every turn.
Two fifths of that went into handing steps to threads, and into pausing a socket after every message.

It runs on the env's own interpreter, so it uses only the standard library and uvicorn.
"""

from __future__ import annotations

import asyncio
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any


class SessionThread(ThreadPoolExecutor):
    """An executor of one thread, which also takes work that has no Future."""

    def __init__(self) -> None:
        super().__init__(1)
        self.work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.is_open = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        if not self.is_open:
            raise RuntimeError("cannot schedule new futures after shutdown")
        future: Future[Any] = Future()
        self.work.put(partial(_run, future, partial(function, *arguments, **keywords), _settle))
        return future

    def shutdown(self, wait: bool = True, **_: Any) -> None:
        self.is_open = False
        self.work.put(None)
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        while work := self.work.get():
            work()
            del work  # or it would hold the last observation


class Loop(asyncio.SelectorEventLoop):
    """Threads that finish at about the same time wake it once."""

    def __init__(self) -> None:
        super().__init__()
        self._outcomes: deque[tuple[Any, Any, BaseException | None]] = deque()
        self._is_woken = False

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if not (type(executor) is SessionThread and executor.is_open):
            return super().run_in_executor(executor, func, *args)
        future = self.create_future()
        executor.work.put(partial(_run, future, partial(func, *args), self._deliver))
        return future

    def _deliver(self, future: Any, result: Any, error: BaseException | None) -> None:
        self._outcomes.append((future, result, error))
        if not self._is_woken:
            self._is_woken = True
            self.call_soon_threadsafe(self._settle_all)

    def _settle_all(self) -> None:
        self._is_woken = False
        while self._outcomes:
            _settle(*self._outcomes.popleft())


def _run(future: Any, function: Callable[[], Any], deliver: Callable[..., None]) -> None:
    if future.cancelled():
        return
    try:
        result = function()
    except StopIteration:  # which no coroutine can be given
        deliver(future, None, RuntimeError("the env raised StopIteration"))
    except BaseException as error:
        deliver(future, None, error)
    else:
        deliver(future, result, None)


def _settle(future: Any, result: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _executor(max_workers: int | None = None, *others: Any, **options: Any) -> ThreadPoolExecutor:
    is_a_sessions = max_workers == 1 and not (others or options)
    return SessionThread() if is_a_sessions else ThreadPoolExecutor(max_workers, *others, **options)


def serve(app: Any, options: dict[str, Any], listener: socket.socket) -> None:
    """`options` are uvicorn's."""
    import uvicorn
    from uvicorn.protocols.websockets.auto import AutoWebSocketsProtocol

    class NeverPausing(AutoWebSocketsProtocol or object):  # type: ignore[misc]
        def connection_made(self, transport: Any) -> None:
            transport.pause_reading = lambda: None  # our client sends one request, then waits
            super().connection_made(transport)

    if openenv := sys.modules.get("openenv.core.env_server.http_server"):
        vars(openenv)["ThreadPoolExecutor"] = _executor
    config = uvicorn.Config(app, ws=NeverPausing if AutoWebSocketsProtocol else "auto", **options)
    asyncio.set_event_loop(loop := Loop())
    loop.run_until_complete(uvicorn.Server(config).serve([listener]))

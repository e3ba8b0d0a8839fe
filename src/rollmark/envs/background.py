"""Event loops on threads of their own, for coroutines that are called from plain threads."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from rollmark.envs.thread_folder import enter_on_this_thread

Result = TypeVar("Result")


class LoopThread:
    """It starts on first use, and lasts as long as the process."""

    _loop: asyncio.AbstractEventLoop | None

    def __init__(self, name: str, folder: str = "") -> None:
        self._name, self._folder = name, folder
        self._forget_loop()
        os.register_at_fork(after_in_child=self._forget_loop)  # no thread survives a fork

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._run_forever, name=self._name, daemon=True).start()
            return self._loop

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Does not wait for it."""
        running = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        self._running.add(running)  # a loop holds its tasks only weakly
        running.add_done_callback(self._running.discard)

    def _run_forever(self) -> None:
        assert self._loop
        enter_on_this_thread(self._folder)
        self._loop.run_forever()

    def _forget_loop(self) -> None:
        self._starting = threading.Lock()
        self._loop = None
        self._running: set[Future[None]] = set()


class LoopTask:
    """Awaits one thing after another in the same task, so that they share its context and cancel scopes."""

    def __init__(self, thread: LoopThread) -> None:
        self._loop = thread.loop
        self._requests: asyncio.Queue[tuple[Awaitable[Any], SimpleQueue[Any]] | None] = asyncio.Queue()
        thread.start(self._serve())

    def run(self, awaitable: Awaitable[Result], timeout: float | None = None) -> Result:
        """After `timeout` seconds it raises `queue.Empty`."""
        answer: SimpleQueue[tuple[Result, BaseException | None]] = SimpleQueue()
        self._loop.call_soon_threadsafe(self._requests.put_nowait, (awaitable, answer))
        result, error = answer.get(timeout=timeout)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._requests.put_nowait, None)

    async def _serve(self) -> None:
        while request := await self._requests.get():
            awaitable, answer = request
            try:
                answer.put((await awaitable, None))
            except BaseException as error:  # even SystemExit, which would stop the loop
                answer.put((None, error))


run_on_loop = LoopThread("rollmark-loop").run

"""What `RolloutPool.play` returns."""

import asyncio
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, Self

from rollmark.rollout.warm.calls import Call
from rollmark.rollout.warm.episodes import PoolEpisode


class EpisodeStream:
    """The episodes of one call, as they end, for one reader: use `for`, `async for` or `await`.

    The call is cancelled when nothing refers to its stream any more, or a wait for it is interrupted.
    """

    def __init__(self, call: Call, wake_dispatcher: Callable[[], None]) -> None:
        self._call, self._wake_dispatcher = call, wake_dispatcher
        self._cancel = weakref.finalize(self, _cancel, call, wake_dispatcher)

    def cancel(self) -> None:
        """Ends the stream. Episodes in flight stop after their current step. Any thread may call it."""
        self._cancel()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> PoolEpisode:
        if not self._is_ready():
            wakeups: SimpleQueue[None] = SimpleQueue()
            self._call.wake_consumer = lambda: wakeups.put(None)
            with self._waiting():
                while not self._is_ready():
                    wakeups.get()
        return self._take(StopIteration)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> PoolEpisode:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(woken.set)

        self._call.wake_consumer = wake
        with self._waiting():
            await asyncio.sleep(0)  # or a stream that is never empty would starve every other task
            while not self._is_ready():
                await woken.wait()
                woken.clear()
        return self._take(StopAsyncIteration)

    def __await__(self) -> Generator[Any, None, list[PoolEpisode]]:
        """The episodes that are still unread, once all have ended, in the order of their numbers."""
        return self._gather().__await__()

    async def _gather(self) -> list[PoolEpisode]:
        return sorted([episode async for episode in self], key=lambda episode: episode.number)

    def _is_ready(self) -> bool:
        return self._call.is_over or bool(self._call.unread)

    def _take(self, end: type[Exception]) -> PoolEpisode:
        call = self._call
        if call.cancelled:
            raise end
        if not call.unread:
            raise call.failure or end
        episode = call.unread.popleft()
        self._wake_dispatcher()
        return episode

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.cancel()
            raise


def _cancel(call: Call, wake_dispatcher: Callable[[], None]) -> None:
    call.cancelled = True
    call.wake_consumer()
    wake_dispatcher()

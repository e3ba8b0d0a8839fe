"""Works ahead on other cores. It forks, so it is only for a command of our own, and only with one thread."""

import marshal
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from typing import IO, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 4


def map_ahead(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result | None]:
    """Each item's result, of built-in types, or None where the caller must do the work itself.

    A worker that fails says nothing, since the caller then meets the same error. Unlike those of a process
    pool, these end when we are killed: their next write fails.
    """
    count = min(os.cpu_count() or 1, MAX_WORKERS)
    with ExitStack() as stack:
        pipes: list[IO[bytes]] = []
        with suppress(OSError):  # such as a limit on processes
            while len(pipes) < count and count > 1 and threading.active_count() == 1:
                pipes.append(_start(work, items[len(pipes) :: count], pipes, stack))
        for _, number in zip(items, cycle(range(count))):
            yield _receive(pipes[number]) if number < len(pipes) else None


def _start(
    work: Callable[[Item], Result], items: Sequence[Item], others: list[IO[bytes]], stack: ExitStack
) -> IO[bytes]:
    source, sink = os.pipe()
    reader = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    with open(sink, "wb") as writer:
        if pid := os.fork():
            stack.callback(_end, pid)
            return reader
        try:
            for pipe in (reader, *others):
                pipe.close()
            for item in items:
                data = marshal.dumps(work(item))  # type: ignore[arg-type]
                writer.write(len(data).to_bytes(8) + data)
                writer.flush()
        finally:
            os._exit(0)


def _end(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # where SIGCHLD is ignored, it is gone already
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _receive(pipe: IO[bytes]) -> Result | None:
    size = int.from_bytes(pipe.read(8))
    return marshal.loads(data) if size and len(data := pipe.read(size)) == size else None

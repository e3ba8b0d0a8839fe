"""Imports Harbor once, then forks for each request.

A request is a socket that arrives on standard input: one JSON line comes in and one goes back.
The socket closes only when every process that the request started has ended.
"""

import asyncio
import gc
import json
import os
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rollmark.agents.harbor.isolated import checks, registry, trial
from rollmark.system.processes import adopt_orphans, end_descendants, reap_children

TEARDOWN_SECONDS = 60


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as caller:
            caller.setblocking(True)
            if not (line := _read_line(caller)):
                continue
            request = json.loads(line)
            if request["do"] == "check":  # not forked, so that what it imports is there for every trial
                _reply(caller, checks.check(request))
                gc.freeze()  # or each fork's collector would copy every page
            else:
                _fork(_supervise, control, caller, request)
        reap_children()


def _supervise(control: socket.socket, caller: socket.socket, request: dict[str, Any]) -> None:
    """Wait for the request's process, then end whatever it left behind, however that detached itself."""
    control.close()
    adopt_orphans()
    child = _fork(_answer, caller, request)
    while os.wait()[0] != child:
        pass
    end_descendants()
    reap_children()


def _answer(caller: socket.socket, request: dict[str, Any]) -> None:
    # Unhandled, so it also ends a process that is stuck.
    signal.alarm(int(request["wall_clock"]) + TEARDOWN_SECONDS)

    async def answer() -> None:
        reader, _writer = await asyncio.open_connection(sock=caller.dup())
        stop_agent = asyncio.Event()
        work = asyncio.create_task(
            registry.fetch(request) if request["do"] == "fetch" else trial.run(request, stop_agent)
        )
        asyncio.get_running_loop().call_later(request["wall_clock"], work.cancel)
        listening = asyncio.create_task(_listen(reader, stop_agent, work))
        with suppress(asyncio.CancelledError):
            _reply(caller, await work)
        listening.cancel()

    # Not asyncio.run: it would wait for any thread or task that an agent left running.
    asyncio.new_event_loop().run_until_complete(answer())


async def _listen(reader: asyncio.StreamReader, stop_agent: asyncio.Event, work: asyncio.Task[Any]) -> None:
    """A line asks for the agent to be stopped and graded. Hanging up, or dying, cancels everything."""
    with suppress(ConnectionError):
        while await reader.readline():
            stop_agent.set()
    signal.alarm(TEARDOWN_SECONDS)
    work.cancel()


def _fork(work: Callable[..., None], *arguments: object) -> int:
    if child := os.fork():
        return child
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _read_line(caller: socket.socket) -> bytes:
    """Takes nothing past the line's end: what follows is for `_listen`."""
    line = b""
    while not line.endswith(b"\n"):
        if not (ahead := caller.recv(2**16, socket.MSG_PEEK)):
            return b""
        line += caller.recv(ahead.find(b"\n") + 1 or len(ahead))
    return line


def _reply(caller: socket.socket, document: object) -> None:
    caller.setblocking(True)
    with suppress(ConnectionError):
        caller.sendall(json.dumps(document).encode())

"""Forks a worker for each socket that it is sent: `forker.py SOURCE CONTROL_FD`, on the env's interpreter.

It imports OpenEnv once, which is most of a server's start and memory. Each worker then imports the env
itself, so that workers share no generator, file, socket or thread that the env makes as it is imported.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

OWN_FILES, SHARED_FILES = b"o", b"s"  # the two requests
POLL_SECONDS = 0.05
EXIT_SECONDS = 3  # for a worker whose link has closed, before it is killed


@dataclass
class _Fork:
    link: socket.socket  # kept, to see the gateway hang up on a worker that no longer reads
    mark: str  # a variable that its descendants inherit
    scratch: str | None  # for its own files
    kill_at: float | None = None


class Forker:
    def __init__(self, source: dict[str, Any], control: socket.socket) -> None:
        self._source, self._control = source, control
        self._forks: dict[int, _Fork] = {}  # by pid
        self._poll = select.poll()
        self._poll.register(control, select.POLLIN)
        self._is_ending = False

    def run(self) -> None:
        """Until the control socket is closed, and the last worker has ended."""
        while self._forks or not self._is_ending:
            ready = {descriptor for descriptor, _ in self._poll.poll(1000 * POLL_SECONDS)}
            for pid, fork in self._forks.items():
                if fork.kill_at is None and (self._is_ending or fork.link.fileno() in ready):
                    self._poll.unregister(fork.link)
                    fork.kill_at = time.monotonic() + EXIT_SECONDS
                elif fork.kill_at and time.monotonic() > fork.kill_at:
                    os.kill(pid, signal.SIGKILL)
            self._reap()
            if self._control.fileno() in ready:
                self._take_request()

    def _take_request(self) -> None:
        data, descriptors, _, _ = socket.recv_fds(self._control, 1, 1)
        if not data:
            self._is_ending = True
            self._poll.unregister(self._control)
        for descriptor in descriptors:
            name = uuid.uuid4().hex
            scratch = os.path.join(self._source["scratch"], name[:12]) if data == OWN_FILES else None
            fork = _Fork(socket.socket(fileno=descriptor), f"ROLLMARK_WORKER_{name}", scratch)
            fork.link.set_inheritable(False)
            if not (pid := os.fork()):
                self._become_worker(fork)
            self._forks[pid] = fork
            self._poll.register(fork.link, select.POLLHUP)

    def _become_worker(self, fork: _Fork) -> NoReturn:
        from rollmark.serving.worker import serve

        try:
            os.setsid()
            os.environ[fork.mark] = "1"
            for other in (self._control, *(one.link for one in self._forks.values())):
                other.close()
            if numpy_random := sys.modules.get("numpy.random"):  # `random` does this itself
                numpy_random.seed()
            gc.enable()
            serve(self._source, fork.link, fork.scratch)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        sys.exit()  # unlike `os._exit`, it runs the env's `atexit` hooks

    def _reap(self) -> None:
        from rollmark.system.processes import end_marked, reap_children

        for pid in reap_children().keys() & self._forks.keys():
            fork = self._forks.pop(pid)
            if fork.kill_at is None:
                self._poll.unregister(fork.link)
            with fork.link, suppress(OSError):
                fork.link.shutdown(socket.SHUT_RDWR)  # a fork of the env's own may hold it too
            if "relay" not in self._source:  # a relay's servers and containers clean up after themselves
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
                end_marked(fork.mark)
            if fork.scratch:
                shutil.rmtree(fork.scratch, ignore_errors=True)


def _import_rollmark() -> None:
    """By its place, so that an env's own interpreter sees no other package of ours."""
    spec = importlib.util.spec_from_file_location("rollmark", Path(__file__).parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules["rollmark"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main(source: str, control: str) -> None:
    gc.disable()
    _import_rollmark()
    from rollmark.serving.worker import import_libraries

    import_libraries(json.loads(source))
    gc.freeze()  # or a worker's first collection would copy every shared page
    Forker(json.loads(source), socket.socket(fileno=int(control))).run()


if __name__ == "__main__":
    del sys.path[0]  # this file's neighbours must not shadow the env's modules
    main(*sys.argv[1:])

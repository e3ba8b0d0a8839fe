"""Where workers run. A node makes a worker for each link that it is asked to connect."""

import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from rollmark.envs.hosts.interpreter import interpreter_for
from rollmark.envs.hosts.server_process import server_variables
from rollmark.envs.session import MAX_REPLY_BYTES
from rollmark.envs.spec import EnvSpec, Json
from rollmark.serving import forker
from rollmark.serving.link import Link
from rollmark.serving.relay import SPEC_VARIABLE
from rollmark.system.children import Child, Tethered
from rollmark.system.cores import usable_cores

# It tries again, since the workers may still be writing as they are killed.
_REMOVE_WHEN_STDIN_CLOSES = 'read -r _; rm -rf "$0" || { sleep 5; rm -rf "$0"; }'


@dataclass(frozen=True)
class Hosting:
    relayed: bool = False  # the worker cannot import the env, and passes messages to its server
    own_files: bool = False


class Node(ABC):
    cpus: float

    @abstractmethod
    async def connect(self, link: Link, hosting: Hosting) -> None:
        """The worker ends when the link is closed, and the link is lost when the worker ends."""


class Nodes(ABC):
    """Those that are alive now."""

    @property
    @abstractmethod
    def alive(self) -> list[Node]: ...

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    def check(self) -> None:
        """Raises InfraError if no node will come back."""

    @abstractmethod
    async def close(self) -> None: ...


class ThisMachine(Node, Nodes):
    def __init__(self, spec: EnvSpec) -> None:
        self.cpus = usable_cores()
        self._forkers = Forkers(spec)

    @property
    def alive(self) -> list[Node]:
        return [self]

    async def start(self) -> None:
        """The first link starts what it needs."""

    def check(self) -> None:
        """It cannot be lost."""

    async def connect(self, link: Link, hosting: Hosting) -> None:
        connection = await asyncio.to_thread(self._forkers.fork, hosting)
        await asyncio.get_running_loop().create_connection(lambda: link, sock=connection)

    async def close(self) -> None:
        await asyncio.to_thread(self._forkers.close)


class Forkers:
    """The forker of one machine, started again if it dies. Safe to use from many threads."""

    def __init__(self, spec: EnvSpec, temp_folder: str | None = None) -> None:
        self._spec = spec
        self._lock = threading.Lock()
        self._running: dict[bool, tuple[Tethered, socket.socket]] = {}  # by whether its workers relay
        self._scratch = tempfile.mkdtemp(prefix="rollmark-serve-", dir=temp_folder)
        self._remover = Child(["sh", "-c", _REMOVE_WHEN_STDIN_CLOSES, self._scratch], None)

    def fork(self, hosting: Hosting) -> socket.socket:
        """Returns the socket to a new worker."""
        relayed, request = hosting.relayed, forker.OWN_FILES if hosting.own_files else forker.SHARED_FILES
        with self._lock:
            if relayed in self._running and self._running[relayed][0].poll() is not None:
                self._stop(relayed)
            if relayed not in self._running:
                self._running[relayed] = self._start(relayed)
            ours, theirs = socket.socketpair()
            with theirs, suppress(ConnectionError):  # the link is then lost, as any other
                socket.send_fds(self._running[relayed][1], [request], [theirs.fileno()])
            return ours

    def close(self) -> None:
        with self._lock:
            for relayed in list(self._running):
                self._stop(relayed)
            self._remover.communicate()

    def _start(self, relayed: bool) -> tuple[Tethered, socket.socket]:
        spec, python, folder = self._spec, sys.executable, None
        source: Json
        if relayed:
            source, variables = {"relay": True}, {**os.environ, SPEC_VARIABLE: pickle.dumps(spec).hex()}
        elif spec.gym:
            source, variables = {"gym": True}, server_variables(spec)
        else:
            python, folder = interpreter_for(spec), str(spec.folder)
            source, variables = {"folder": folder, "app": spec.app}, server_variables(spec)
        source |= {"max_reply_bytes": MAX_REPLY_BYTES, "scratch": self._scratch}
        ours, theirs = socket.socketpair()
        with theirs, open(2, "wb", closefd=False) as log:  # our stdout holds only the URL
            command = [python, forker.__file__, json.dumps(source), str(theirs.fileno())]
            options: Json = {"cwd": folder, "env": variables, "pass_fds": [theirs.fileno()]}
            # A sweep would also kill what stops a relay's containers.
            return Tethered(command, log, sweep=not relayed, **options), ours

    def _stop(self, relayed: bool) -> None:
        process, control = self._running.pop(relayed)
        control.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(forker.EXIT_SECONDS + 2)
        process.stop(grace=0)

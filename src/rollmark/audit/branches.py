"""Collects the branches that an env took, in this process and in the servers that it starts."""

import json
import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import coverage

from rollmark.audit import tracing

HOOK_PREFIX = "rollmark-trace-"

Branch = tuple[str, int, int]  # a file in the env's folder, and two of its lines


class Branches:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: set[str] = set()  # those that the env has loaded
        self._known: dict[str, dict[Any, Branch]] = {}
        self._servers: list[IO[bytes]] = []
        hook = Path(tempfile.mkdtemp(prefix=HOOK_PREFIX))
        (hook / "sitecustomize.py").symlink_to(tracing.__file__)
        (hook / "coverage").symlink_to(Path(coverage.__file__).parent)
        self._listener = socket.create_server(str(hook / "socket"), family=socket.AF_UNIX)
        self._listener.setblocking(False)
        self._hook = hook
        self._tracer = tracing.Tracer(str(folder))

    def variables(self, python_path: str) -> dict[str, str]:
        """What makes a server report here."""
        return {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._hook), python_path])),
            tracing.VARIABLE: json.dumps([str(self._folder), str(self._hook / "socket")]),
        }

    def take(self) -> frozenset[Branch]:
        """Those since the last call."""
        taken = []
        for report in (self._tracer.take(), *self._ask_servers("")):
            for file, arcs in report.items():
                if file not in self._known:
                    self._known[file] = {}
                    self.files.add(os.path.relpath(file, self._folder))
                known = self._known[file]
                for arc in arcs:
                    key = tuple(arc) if isinstance(arc, list) else arc
                    if key not in known:
                        known[key] = (os.path.relpath(file, self._folder), *tracing.lines_of(key))
                    taken.append(known[key])
        return frozenset(taken)

    def seed_servers(self, seed: int) -> None:
        self._ask_servers(str(seed))

    def _ask_servers(self, request: str) -> list[dict[str, list[Any]]]:
        with suppress(BlockingIOError):
            while True:
                with self._listener.accept()[0] as link:
                    link.setblocking(True)
                    self._servers.append(link.makefile("rwb"))  # type: ignore[arg-type]
        reports = []
        for server in list(self._servers):
            try:
                server.write(f"{request}\n".encode())
                server.flush()
                reports.append(json.loads(server.readline()))
            except (OSError, ValueError):  # it has been replaced
                self._servers.remove(server)
        return reports

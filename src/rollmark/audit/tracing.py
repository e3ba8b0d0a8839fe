"""Which branches of an env's own files an episode took.

A server on the env's own interpreter loads this file as its `sitecustomize`, so it imports nothing of
Rollmark's. It is the only module that uses coverage.py's private names: its public way to read a measurement
goes through SQLite, which costs more than most episodes do.
"""

from __future__ import annotations

import json
import os
import random
import socket
import sys
import threading
from typing import Any

VARIABLE = "ROLLMARK_TRACE"  # for a server: the env's folder and the socket to report to
_LINE_BITS = 28  # coverage.py's C tracer packs two lines and then their signs into one integer


class Tracer:
    """Traces this thread, and those that start later."""

    def __init__(self, folder: str) -> None:
        import coverage

        self._folder = folder
        omit = ["*/site-packages/*"]
        self._coverage = coverage.Coverage(
            None, branch=True, config_file=False, include=f"{folder}/*", omit=omit
        )
        self._coverage.set_option("run:core", "ctrace" if coverage.core.CTRACER_FILE else "pytrace")
        self._coverage.start()

    def take(self) -> dict[str, list[Any]]:
        """Each loaded file's branches since the last call."""
        collector: Any = self._coverage._collector
        taken = {}
        for file, arcs in list(collector.data.items()):
            taken[file] = list(arcs)
            arcs.clear()
        del collector.tracers[1:-64]  # an env may start a thread for each step
        return taken


def lines_of(arc: Any) -> tuple[int, int]:
    """The line that a branch leaves and the one it enters. A function's entry and exit are negative."""
    if not isinstance(arc, int):
        return arc[0], arc[1]
    start, end = arc % 2**_LINE_BITS, (arc >> _LINE_BITS) % 2**_LINE_BITS
    signs = arc >> 2 * _LINE_BITS
    return -start if signs & 1 else start, -end if signs & 2 else end


def seed_generators(seed: int) -> None:
    """An env that draws from them then repeats itself, though it ignores its seed."""
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed % 2**32)


def _report(tracer: Tracer, address: str) -> None:
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(address)
        for request in link.makefile("rb"):  # a seed, or nothing to ask for the branches
            if request.strip():
                seed_generators(int(request))
            link.sendall(json.dumps({} if request.strip() else tracer.take()).encode() + b"\n")


if __name__ == "sitecustomize" and sys.argv[0].endswith("app_loader.py"):
    _folder, _address = json.loads(os.environ[VARIABLE])
    threading.Thread(target=_report, args=(Tracer(_folder), _address), daemon=True).start()

"""Notes, in an actor, the files that the policy and an embedded env really read."""

import os
import sys
import sysconfig
import threading
import time
from collections import deque
from collections.abc import Callable
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import rollmark
from rollmark.rollout.resume.files import Folders, digest_of, stamp_of

Reading = tuple[str, str | None]  # a file's name and digest; no digest if it is the run's own output

_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/lib", "/usr/share", "/var/run")
_NOT_THE_USERS = tuple(
    f"{folder}/" for folder in (*_SYSTEM, sysconfig.get_path("stdlib"), *rollmark.__path__)
)


class FileWatch:
    """It lasts as long as its process, since Python cannot remove an audit hook."""

    def __init__(self, folders: Folders, is_deciding: Callable[[], bool]) -> None:
        self._folders, self._is_deciding = folders, is_deciding
        self.policy_is_loading = False
        self._env_folder = f"{folders.paths['env:']}/" if "env:" in folders.paths else None
        self._began = time.time_ns()
        self._stamps: dict[str, object] = {}
        self._written: set[str] = set()
        self._modules: set[str] = set()
        self._reading = threading.local()
        self.readings: deque[Reading] = deque()
        on_event = self._on_event

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in {"open", "os.rename", "os.remove"}:  # a step may raise dozens of others
                on_event(event, arguments)

        sys.addaudithook(hook)

    def take(self) -> list[Reading]:
        """What is new since the last call."""
        if len(sys.modules) != len(self._modules):
            self._add_modules()
        taken = [self.readings.popleft() for _ in range(len(self.readings))]
        return [(name, digest) for name, digest in taken if digest or self._may_be_read(name)]

    def add(self, path: str) -> None:
        if (stamp := stamp_of(path)) is None or self._stamps.get(path) == stamp:
            return
        if os.path.realpath(path) in self._written:
            return self.readings.append((self._folders.name_of(path), None))
        self._reading.now = True
        try:
            if digest := digest_of(path):
                self.readings.append((self._folders.name_of(path), digest))
        finally:
            self._reading.now = False
        self._stamps[path] = stamp

    def _may_be_read(self, output: str) -> bool:
        """A temporary file is not worth a line in the manifest."""
        return (path := self._folders.path_of(output)) in self._stamps or os.path.exists(path)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        given = arguments[event == "os.rename"]
        by_descriptor = isinstance(given, int) or (event != "open" and arguments[-1] not in (-1, None))
        if by_descriptor or getattr(self._reading, "now", False):
            return
        try:
            path = os.path.abspath(os.fsdecode(given))
            if "/__pycache__/" in path:
                if event != "open" or arguments[2] & _WRITES:
                    return
                path = source_from_cache(path)
        except (OSError, ValueError, TypeError):  # an error here would be raised by the user's own `open`
            return
        by_policy = (self.policy_is_loading or self._is_deciding()) and _is_users(path)
        if not (by_policy or (self._env_folder and path.startswith(self._env_folder) and _is_users(path))):
            return
        if event != "open" or arguments[2] & _WRITES:
            self._add_output(path)
        elif sys._getframe(2).f_globals.get("__name__") != "tokenize":  # as a warning quotes its line
            stamp = stamp_of(path)
            if by_policy or (stamp and stamp[0] < self._began):  # else a child of the env has just made it
                self.add(path)

    def _add_output(self, path: str) -> None:
        if (real := os.path.realpath(path)) not in self._written:
            self._written.add(real)
            if self.policy_is_loading or os.path.exists(path):  # a resumed run may find it there
                self.readings.append((self._folders.name_of(path), None))

    def _add_modules(self) -> None:
        modules = sys.modules.copy()
        places = tuple(f"{os.path.abspath(folder)}/" for folder in (*sys.path, *self._folders.paths.values()))
        for name in modules.keys() - self._modules - {"__main__", "rollmark_policy"}:
            path = getattr(modules[name], "__dict__", {}).get("__file__")
            if isinstance(path, str) and path.startswith(places) and _is_users(path):
                self.add(os.path.abspath(path))
        self._modules = set(modules)


def _is_users(path: str) -> bool:
    return not path.startswith(_NOT_THE_USERS) and {"site-packages", "dist-packages"}.isdisjoint(
        Path(path).parts
    )

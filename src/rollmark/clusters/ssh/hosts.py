"""The user's own machines: which they are, and what each says about itself."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rollmark.clusters.launcher.login import Login
from rollmark.clusters.launcher.script import node_script
from rollmark.clusters.programs import require_programs
from rollmark.errors import InfraError, RollmarkError, UsageError

Result = TypeVar("Result")
MAX_AT_ONCE = 32
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*)(?::(?P<port>\d{1,5}))?/?", re.ASCII
)


@dataclass(frozen=True)
class SshHost:
    """See `launcher.node.describe`. The defaults stand for a host that has not been asked."""

    name: str
    address: str = ""
    port: int = 22
    user: str = ""
    cpus: float = float("inf")
    gpus: float = float("inf")
    python: str = "python3"
    python_version: str = ""
    has_rsync: bool = True
    has_venv: bool = True
    taken: bool = False
    cluster: str | None = None  # None also when another user has taken it
    seconds_left: float = 0
    failure: str | None = None


@dataclass(frozen=True)
class Fleet:
    """Plain data, so that a cluster's details can hold it."""

    names: list[str]
    key: str
    python: str

    @classmethod
    def from_environment(cls) -> "Fleet":
        listed = os.environ.get("ROLLMARK_SSH_HOSTS", "").replace(",", " ").split()
        key = os.environ.get("ROLLMARK_SSH_KEY", "").strip()
        if not listed:
            raise UsageError("--on ssh needs ROLLMARK_SSH_HOSTS, a list of [USER@]HOST[:PORT]")
        if bad := [name for name in listed if not _DESTINATION.fullmatch(name)]:
            raise UsageError(*(f"ROLLMARK_SSH_HOSTS: {name!r} is not [USER@]HOST[:PORT]" for name in bad))
        if not key:
            raise UsageError("--on ssh needs ROLLMARK_SSH_KEY, the path of a private key for the hosts")
        key = os.path.abspath(os.path.expanduser(key))
        if not os.path.isfile(key):  # not quoted back: it may be the key itself
            raise UsageError(
                "ROLLMARK_SSH_KEY must be the path of a private key file, and no such file exists"
            )
        return cls(list(dict.fromkeys(listed)), key, os.environ.get("ROLLMARK_SSH_PYTHON") or "python3")

    def login(self, name: str) -> Login:
        parts = _DESTINATION.fullmatch(name)
        assert parts, name
        known_hosts = str(Path.home() / ".ssh" / "known_hosts")
        return Login(parts["host"], self.key, known_hosts, parts["user"], int(parts["port"] or 0) or None)

    def ask(self, name: str, *action: object) -> Any:
        """Runs one of `launcher.node`'s actions there."""
        python = re.sub("^~/", "", self.python)  # a login starts in HOME
        command = shlex.join(["bash", "-lc", shlex.join([python, "-", *map(str, action)])])
        output = self.login(name).run(command, node_script())
        try:
            return json.loads(output.splitlines()[-1])  # after whatever a login prints
        except (IndexError, ValueError):
            raise InfraError(f"{name} gave an answer that makes no sense: {output[-200:]!r}") from None

    def survey(self) -> tuple[list[SshHost], list[RollmarkError]]:
        """The hosts that answer, and why the others do not."""
        require_programs("ssh", "ssh", "rsync")
        (Path.home() / ".ssh").mkdir(mode=0o700, exist_ok=True)
        return on_each(self.names, lambda name: SshHost(name, **self.ask(name, "describe")))


def on_each(names: Iterable[str], work: Callable[[str], Result]) -> tuple[list[Result], list[RollmarkError]]:
    """One host's failure does not stop the work on the others."""
    results, errors = [], []
    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        for future in [pool.submit(work, name) for name in names]:
            try:
                results.append(future.result())
            except RollmarkError as error:
                errors.append(error)
    return results, errors

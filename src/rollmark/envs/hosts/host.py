"""What every placement offers: sessions, within the env's capacity."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from rollmark.envs.secrets import remember_secrets_of
from rollmark.envs.session import Connection, Session
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.splits import find_split
from rollmark.envs.threads import GuardedSession, SessionGroup


class EnvHost(ABC):
    """Safe to use from many threads."""

    placement: str
    folder = ""  # of an env that runs in this process

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec
        remember_secrets_of(spec)

    @abstractmethod
    def schema(self) -> Json:
        """What `/schema` says."""

    @abstractmethod
    def ask_about_tasks(self, method: str, split: str | None = None) -> Any:
        """What a method of OpenEnv's task API returns, or None if the env lacks it. See `envs.splits`."""

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def room(self, wanted: int) -> int:
        """How many of `wanted` further sessions one process of the env admits."""

    @abstractmethod
    def close(self) -> None: ...

    def count_split(self) -> None:
        """Asks the env how many tasks the spec's split has. From then on `self.spec` knows them."""
        if self.spec.has_uncounted_split:
            self.spec = self.spec.with_split(find_split(self, str(self.spec.split)))

    def enter_folder(self) -> None:
        """For a process that serves this env alone: an embedded env then runs where its server would."""
        if self.folder:
            os.chdir(self.folder)

    def session(self) -> GuardedSession:
        """A session that any thread may call, and that times out in every placement."""
        return GuardedSession(Session(self.connect), self.folder)

    def group(self, sessions: Sequence[Session]) -> SessionGroup:
        """The same, for this host's sessions that are called together."""
        return SessionGroup(sessions, self.folder, embedded=self.placement == "embedded")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

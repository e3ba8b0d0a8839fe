"""The protocol between the runner and the places where tests run."""

import secrets
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from rollmark.suite.shape import ClusterShape, Software


def new_name() -> str:
    return f"rollmark-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class ClusterRequest:
    shape: ClusterShape
    software: Software
    lifetime: float  # seconds, after which the cluster ends itself
    name: str = field(default_factory=new_name)
    start_timeout: float = 1800
    token: str = field(default_factory=lambda: secrets.token_hex(32), repr=False)
    # Ctrl-C reaches only the main thread. Once this is set, `up` cleans up and raises KeyboardInterrupt.
    cancel: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)


@dataclass(frozen=True)
class Cluster:
    """Enough to find a cluster again from another process. It is saved as JSON."""

    name: str
    kind: str
    expires_at: float | None = None  # epoch seconds
    details: dict[str, Any] = field(default_factory=dict)  # the backend's own
    token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Endpoint:
    """How this machine reaches a cluster, for as long as `connect` stays open."""

    dashboard_url: str
    token: str | None = field(default=None, repr=False)
    client_address: str | None = None  # ray://host:port
    headers: dict[str, str] = field(default_factory=dict, repr=False)


class Backend(Protocol):
    """Methods raise UsageError for what the user must fix, and InfraError for what a retry may cure.

    Two more are optional: `misfits(requests)` lists what fixed machines can never hold, and
    `diagnose(cluster)` lists why nodes are missing.
    """

    kind: str

    def render(self, request: ClusterRequest) -> dict[str, Any]:
        """What `up` submits, without the token. Works offline, and refuses what can never start."""

    def up(self, request: ClusterRequest) -> Cluster:
        """Returns once the head is started. If it fails or is interrupted, nothing is left behind."""

    def connect(self, cluster: Cluster) -> AbstractContextManager[Endpoint]:
        """Opens whatever tunnel the cluster needs."""

    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        """Makes the cluster outlive this process, and end itself `seconds` from now."""

    def down(self, cluster: Cluster) -> None:
        """Does nothing if the cluster is gone. Takes what `find` returns, too."""

    def find(self) -> list[Cluster]:
        """Our live clusters, by their tags or labels alone. They come without tokens."""

"""The contract between the runner and the places where tests run."""

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from rollmark.errors import InfraError, RollmarkError
from rollmark.suite.shape import ClusterShape, Software
from rollmark.system.deadline import wait_for

NO_DEADLINE = 365 * 86400  # the lifetime of a cluster that ends with the runner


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
    # Shows the user one line: why a launch waits, say.
    note: Callable[[str], None] = field(default=lambda text: None, repr=False, compare=False)

    def wait_for(self, condition: Callable[[], object], seconds: float) -> None:
        """Returns once it holds or the time is up. Raises KeyboardInterrupt if the request is cancelled."""
        wait_for(lambda: self.cancel.is_set() or condition(), seconds)
        if self.cancel.is_set():
            raise KeyboardInterrupt


@dataclass(frozen=True)
class Cluster:
    """Enough to find a cluster again from another process. It is saved as JSON."""

    name: str
    kind: str
    expires_at: float | None = None  # epoch seconds
    details: dict[str, Any] = field(default_factory=dict)  # the backend's own
    token: str | None = field(default=None, repr=False)
    # The nodes that it starts with, and the totals that it may grow to. `fit` decides, unless `up` does.
    nodes: int | None = None
    maximum: dict[str, float] | None = None

    def sized(self, shape: ClusterShape) -> "Cluster":
        """For an `up` that learns only from the target how many nodes can be had."""
        maximum = shape.maximum._asdict() if shape.autoscales else None
        return replace(self, nodes=shape.minimum.nodes, maximum=maximum)


class PartlySearched(InfraError):
    """From `find`, when some of the target did not answer. `found` is what the rest holds."""

    def __init__(self, found: list[Cluster], *problems: str) -> None:
        super().__init__(*problems)
        self.found = found


@dataclass(frozen=True)
class Endpoint:
    """How this machine reaches a cluster, for as long as `connect` stays open."""

    api_url: str  # Ray's HTTP API, which is served on the port of Ray's dashboard
    token: str | None = field(default=None, repr=False)
    client_address: str | None = None  # ray://host:port
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    client_variables: dict[str, str] = field(default_factory=dict)  # for a script that uses Ray Client
    direct: bool = False  # it is on our own network, where no HTTP proxy leads


@dataclass(frozen=True)
class Capabilities:
    """What the runner may count on. The defaults describe machines that are rented for each cluster."""

    on_this_machine: bool = False  # nodes use our own Python, and a lost connection means that they are gone
    ends_with_runner: bool = False  # unless it is kept; so it needs no deadline, and nobody reattaches to it
    scales_down: bool = False  # `fit` may give less than a template asks for, and records then say so
    installs_software: bool = True  # a launch applies the app config's packages and commands
    fixed_machines: bool = False  # no others will come, so whatever `diagnose` finds is final
    fixed_allocation: bool = False  # every node is up when `up` returns, and `keep` cannot add much time
    join_seconds: float = 900  # the longest wait for the next node, which may be pulling an image
    death_notice_seconds: float = 20  # until Ray declares a node dead: five checks, three seconds apart


class Backend(ABC):
    """A place where clusters are launched. It is made with no arguments, and reads its own options.

    Methods raise UsageError for what the user must fix, and InfraError for what a retry may cure.
    Several threads may call them at once.
    """

    kind: ClassVar[str]  # the name of its entry point, which `--on` takes
    capabilities: ClassVar[Capabilities] = Capabilities()

    @abstractmethod
    def render(self, request: ClusterRequest) -> dict[str, Any]:
        """What `up` submits, without the token. Works offline, and refuses what can never start."""

    @abstractmethod
    def up(self, request: ClusterRequest) -> Cluster:
        """Returns once the head is started. If it fails or is interrupted, nothing is left behind."""

    @abstractmethod
    def connect(self, cluster: Cluster) -> AbstractContextManager[Endpoint]:
        """Opens whatever tunnel the cluster needs."""

    @abstractmethod
    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        """Makes the cluster outlive this process, and end itself `seconds` from now."""

    @abstractmethod
    def down(self, cluster: Cluster) -> None:
        """Does nothing if the cluster is gone. Takes what `find` returns, too."""

    @abstractmethod
    def find(self) -> list[Cluster]:
        """Our live clusters, by their tags or labels alone. They come without tokens. See PartlySearched."""

    def fit(self, shape: ClusterShape) -> ClusterShape:
        """The shape that `up` really starts, with the limits that its groups really get."""
        return shape

    def reuse_key(self, request: ClusterRequest) -> str:
        """Equal for requests that one cluster can serve in turn."""
        return repr((replace(request.shape, template=None), request.software))

    def misfits(self, requests: Sequence[ClusterRequest]) -> list[str]:
        """Why some of them can never start here. It is asked once before a run, and may use the network."""
        return []

    def diagnose(self, cluster: Cluster) -> list[str]:
        """Why nodes may be missing."""
        return []

    def revoked(self, cluster: Cluster, since: float) -> str | None:
        """How the cluster was taken away or halted after that epoch time, if it was: by preemption, say.

        It is asked after every attempt, whose status is then `infra_error`, whatever its script did.
        """
        return None

    def end_orphans(self, cluster: Cluster) -> None:  # noqa: B027
        """Ends the processes that a finished test left on the nodes, where they can be told apart."""

    @contextmanager
    def down_on_failure(self, cluster: Cluster) -> Iterator[None]:
        """For `up`: ends the cluster if the block fails or is interrupted."""
        try:
            yield
        except BaseException:
            with suppress(RollmarkError):  # the first failure is the one to tell; the deadline ends the rest
                self.down(cluster)
            raise

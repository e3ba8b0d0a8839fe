"""What a test asks of its cluster, in one spelling whichever era its files are from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollmark.phrasing import plural


class Totals(NamedTuple):
    nodes: int
    cpus: float
    gpus: float

    def __str__(self) -> str:
        """Stored series are named by it, so it must not change."""
        counts = ((self.nodes, "node"), (self.cpus, "CPU"), (self.gpus, "GPU"))
        return ", ".join(f"{count:g} {plural(count, unit)}" for count, unit in counts if count)


@dataclass(frozen=True)
class NodeGroup:
    name: str
    cpus: float  # what Ray is told, which a template may set apart from the hardware
    gpus: float = 0
    min_nodes: int = 1
    max_nodes: int = 1
    instance_type: str | None = None
    spot: bool = False
    resources: dict[str, float] = field(default_factory=dict)  # custom Ray resources
    labels: dict[str, str] = field(default_factory=dict)
    aws: dict[str, Any] = field(default_factory=dict)  # RunInstances arguments, the template's included
    pod_resources: dict[str, dict[str, str]] = field(default_factory=dict)  # `limits` and `requests`
    # Keys that a back end defines, by its name, the template's included. `clusters.options` reads them.
    backends: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ClusterShape:
    head: NodeGroup
    workers: tuple[NodeGroup, ...] = ()
    max_workers: int = 0  # over all groups
    template: str | None = None
    region: str | None = None
    zones: tuple[str, ...] = ()
    idle_minutes: float | None = None

    @property
    def source(self) -> str:
        """For messages."""
        return self.template or "a test with no template"

    @property
    def groups(self) -> tuple[NodeGroup, ...]:
        return (self.head, *self.workers)

    @property
    def minimum(self) -> Totals:
        return Totals(
            sum(group.min_nodes for group in self.groups),
            sum(group.min_nodes * group.cpus for group in self.groups),
            sum(group.min_nodes * group.gpus for group in self.groups),
        )

    @property
    def maximum(self) -> Totals:
        """The most of each that the autoscaler can reach; not always all three at once."""
        least = self.minimum
        room = self.max_workers + 1 - least.nodes

        def most(size: Callable[[NodeGroup], float]) -> float:
            total: float = 0
            left = max(0, room)
            for group in sorted(self.workers, key=size, reverse=True):
                added = min(left, group.max_nodes - group.min_nodes)
                total, left = total + added * size(group), left - added
            return total

        return Totals(
            least.nodes + int(most(lambda _: 1)),
            least.cpus + most(lambda group: group.cpus),
            least.gpus + most(lambda group: group.gpus),
        )

    @property
    def autoscales(self) -> bool:
        return self.maximum.nodes > self.minimum.nodes


def single_node() -> ClusterShape:
    """For a test that names no template."""
    return ClusterShape(NodeGroup("head", cpus=4, instance_type="m5.xlarge"))


@dataclass(frozen=True)
class Software:
    """An app config, with the test's `byod`, `python` and `ray_version` folded in."""

    base_image: str | None = None
    env_vars: dict[str, str] = field(default_factory=dict, repr=False)  # may hold secrets
    debian_packages: tuple[str, ...] = ()
    pip_packages: tuple[str, ...] = ()
    conda_packages: tuple[str, ...] = ()
    post_build_cmds: tuple[str, ...] = ()
    privileged: bool = False  # whether a node's container may make sandboxes of its own
    python: str | None = None
    ray_version: str | None = None

"""Fits a template's node groups to a target: their names, and their shares of a limited number of places."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from rollmark.suite.shape import ClusterShape, NodeGroup, Totals

MAX_NAME_LENGTH = 40


class SizedHost(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def cpus(self) -> float: ...

    @property
    def gpus(self) -> float: ...


Host = TypeVar("Host", bound=SizedHost)


def plain_names(names: Iterable[str], *, keep: str) -> list[str]:
    """Distinct, and of letters, digits, dashes and the punctuation in `keep`."""
    plain: list[str] = []
    for written in names:
        name = re.sub(f"[^a-zA-Z0-9{keep}]+", "-", written)[:MAX_NAME_LENGTH].strip(f"-{keep}") or "worker"
        while name in plain:
            name += f"-{len(plain)}"
        plain.append(name)
    return plain


def in_turns(counts: Sequence[tuple[NodeGroup, int]], most: int) -> list[NodeGroup]:
    """One node of each group, then a second of each, and so on, up to its count and to `most` in all."""
    nodes: list[NodeGroup] = []
    for turn in range(max((count for _, count in counts), default=0)):
        if len(nodes) >= most:
            break
        nodes += [group for group, count in counts if turn < count]
    return nodes[:most]


def spare_nodes(shape: ClusterShape) -> list[NodeGroup]:
    """The group of each node that the autoscaler may add, in turns, up to the cluster's own limit."""
    room = max(0, shape.max_workers + 1 - shape.minimum.nodes)
    return in_turns([(group, group.max_nodes - group.min_nodes) for group in shape.workers], room)


def shared_out(shape: ClusterShape) -> ClusterShape:
    """For a target that limits each group and not their sum: the groups' limits add up to the cluster's."""
    spare = Counter(group.name for group in spare_nodes(shape))
    return limited_to(shape, [group.min_nodes + spare[group.name] for group in shape.groups])


def limited_to(shape: ClusterShape, counts: Iterable[int]) -> ClusterShape:
    """`counts` has the most nodes of each group, the head's first."""
    _, *workers = (replace(group, max_nodes=most) for group, most in zip(shape.groups, counts, strict=True))
    return replace(shape, workers=tuple(workers))


def place(shape: ClusterShape, hosts: Sequence[Host]) -> list[list[Host]] | None:
    """The hosts of each group, one node to a host; None if the minimum does not fit.

    Serving those with the most GPUs first, each with the fewest CPUs that suffice, finds a fit if one exists.
    """
    free = sorted(hosts, key=lambda host: (host.cpus, host.gpus))
    placed: dict[int, list[Host]] = {id(group): [] for group in shape.groups}

    def serve(group: NodeGroup) -> bool:
        for index, host in enumerate(free):
            if host.cpus >= group.cpus and host.gpus >= group.gpus:
                placed[id(group)].append(free.pop(index))
                return True
        return False

    by_need = sorted(shape.groups, key=lambda group: -group.gpus)
    if not all(serve(group) for group in by_need for _ in range(group.min_nodes)):
        return None
    for group in spare_nodes(shape):
        serve(group)
    return [placed[id(group)] for group in shape.groups]


def misfit(shape: ClusterShape, hosts: Sequence[SizedHost]) -> str:
    """For a shape that `place` cannot place."""
    groups = [group for group in shape.groups if group.min_nodes]
    needs = ", ".join(f"{group.min_nodes} × ({Totals(0, group.cpus, group.gpus)})" for group in groups)
    sizes = ", ".join(f"{host.name} ({Totals(0, host.cpus, host.gpus)})" for host in hosts)
    return f"{shape.source} needs hosts of {needs}, and there are {sizes}"

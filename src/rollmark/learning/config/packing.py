"""How trials share nodes. Ray places them; this keeps one from blocking the rest, and predicts the queue."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class NodeResources:
    id: str
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Bundle:
    """What one of a trial's processes holds, on one node."""

    cpus: float
    gpus: float = 0
    avoids_gpu_nodes: bool = False


Group = Sequence[Bundle]  # a trial's placement group


def leave_room(groups: Sequence[Group], nodes: Sequence[NodeResources]) -> list[Group]:
    """Marks the samplers that must stay off the nodes with GPUs.

    Ray packs a trial onto the node of its GPU, and a node whose CPUs are all taken can start no trial on its
    other GPUs. So each GPU comes with an equal share of the CPUs beside it, and of those on other nodes.
    """
    gpus = sum(node.gpus for node in nodes)
    if not gpus or not any(bundle.gpus for group in groups for bundle in group):
        return list(groups)
    beside = min(node.cpus / node.gpus for node in nodes if node.gpus)
    others = [node.cpus for node in nodes if not node.gpus]

    def marked(group: Group) -> Group:
        own = sum(bundle.gpus for bundle in group)
        excess = sum(bundle.cpus for bundle in group) - own * beside
        allowance = sum(others) * (own / gpus if own else 1)
        bundles = list(group)
        for number, bundle in reversed(list(enumerate(group))):
            if not bundle.gpus and excess > 0 and 0 < bundle.cpus <= allowance:
                bundles[number] = Bundle(bundle.cpus, avoids_gpu_nodes=True)
                excess, allowance = excess - bundle.cpus, allowance - bundle.cpus
        return bundles if fits(bundles, nodes) else group

    known = {group: marked(group) for group in set(map(tuple, groups))}
    return [known[tuple(group)] for group in groups]


def fits(group: Group, nodes: Sequence[NodeResources]) -> bool:
    return _FreeResources(nodes).take(group) is not None


def start_times(
    groups: Sequence[Group], seconds: Sequence[float], nodes: Sequence[NodeResources]
) -> list[float]:
    """When each trial starts, if each takes its `seconds`. Infinity for one that may never."""
    free, starts = _FreeResources(nodes), [math.inf] * len(groups)
    running: list[tuple[float, int, list[tuple[int, Bundle]]]] = []
    now, waiting = 0.0, list(range(len(groups)))
    while now < math.inf:
        refused: set[tuple[Bundle, ...]] = set()
        for number in waiting:
            if (group := tuple(groups[number])) in refused or (held := free.take(group)) is None:
                refused.add(group)
            else:
                starts[number] = now
                heapq.heappush(running, (now + seconds[number], number, held))
        waiting = [number for number in waiting if starts[number] == math.inf]
        if not (waiting and running):
            break
        now = running[0][0]
        while running and running[0][0] == now:
            free.release(heapq.heappop(running)[2])
    return starts


class _FreeResources:
    """Ray's PACK: the largest bundle goes to the emptiest node, and then as many others as fit there."""

    def __init__(self, nodes: Sequence[NodeResources]) -> None:
        self._nodes = nodes
        self._cpus, self._gpus = [node.cpus for node in nodes], [node.gpus for node in nodes]

    def take(self, group: Group) -> list[tuple[int, Bundle]] | None:
        held: list[tuple[int, Bundle]] = []
        left = sorted(group, key=lambda bundle: (bundle.gpus, bundle.cpus), reverse=True)
        while left:
            able = [node for node in range(len(self._nodes)) if self._holds(node, left[0])]
            if not able:
                self.release(held)
                return None
            node, rest = max(able, key=self._cpus.__getitem__), []
            for bundle in left:
                if self._holds(node, bundle):
                    self._change(node, bundle, -1)
                    held.append((node, bundle))
                else:
                    rest.append(bundle)
            left = rest
        return held

    def release(self, held: Sequence[tuple[int, Bundle]]) -> None:
        for node, bundle in held:
            self._change(node, bundle, 1)

    def _holds(self, node: int, bundle: Bundle) -> bool:
        is_allowed = not (bundle.avoids_gpu_nodes and self._nodes[node].gpus)
        return is_allowed and bundle.cpus <= self._cpus[node] and bundle.gpus <= self._gpus[node]

    def _change(self, node: int, bundle: Bundle, sign: int) -> None:
        self._cpus[node] = round(self._cpus[node] + sign * bundle.cpus, 4)  # Ray's own precision
        self._gpus[node] = round(self._gpus[node] + sign * bundle.gpus, 4)

"""Fits a template's node groups to a target: their names, and their shares of a limited number of places."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

from rollmark.suite.shape import ClusterShape, NodeGroup

MAX_NAME_LENGTH = 40


def plain_names(names: Iterable[str], *, keep: str) -> list[str]:
    """Distinct, and of letters, digits, dashes and the punctuation in `keep`."""
    plain: list[str] = []
    for written in names:
        name = re.sub(f"[^a-zA-Z0-9{keep}]+", "-", written)[:MAX_NAME_LENGTH].strip(f"-{keep}") or "worker"
        while name in plain:
            name += f"-{len(plain)}"
        plain.append(name)
    return plain


def spare_nodes(shape: ClusterShape) -> Iterator[NodeGroup]:
    """The group of each node that the autoscaler may add, in turns, up to the cluster's own limit."""
    room = max(0, shape.max_workers + 1 - shape.minimum.nodes)
    turns = zip_longest(*([group] * min(room, group.max_nodes - group.min_nodes) for group in shape.workers))
    return islice((group for turn in turns for group in turn if group), room)

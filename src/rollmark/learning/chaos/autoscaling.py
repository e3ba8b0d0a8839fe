"""Watches the autoscaler add nodes for some work, and remove them after it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import ray

from rollmark.errors import RollmarkError
from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.sizing import live_nodes
from rollmark.metrics import report_metric
from rollmark.phrasing import count
from rollmark.system.deadline import wait_for

SHRINK_SECONDS = 900  # Ray's autoscaler waits five idle minutes by default


def outgrowing(experiment: Experiment) -> Experiment:
    """The experiment, with enough env runners that the cluster as it is now cannot hold it."""
    fields = experiment.fields
    runners = max(fields.config.get("num_env_runners", 0), int(ray.cluster_resources().get("CPU", 0)))
    config = {**fields.config, "num_env_runners": runners}
    return replace(experiment, fields=fields.model_copy(update={"config": config}))


@contextmanager
def growing_and_shrinking() -> Iterator[None]:
    """Raises unless nodes join during the block, and have all left some time after it."""
    began, at_first = time.monotonic(), _node_ids()
    joined: dict[str, float] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            for node in _node_ids() - at_first - joined.keys():
                joined[node] = time.monotonic() - began
                print(f"a node joined after {joined[node]:.0f} s", flush=True)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    if not joined:
        raise RollmarkError("the autoscaler added no node for the work")
    ended = time.monotonic()
    if not wait_for(lambda: _node_ids() <= at_first, SHRINK_SECONDS, every=1):
        extra = len(_node_ids() - at_first)
        raise RollmarkError(f"{count(extra, 'added node')} stayed for {SHRINK_SECONDS} s after the work")
    shrunk_after = time.monotonic() - ended
    print(f"the {count(len(joined), 'added node')} had left {shrunk_after:.0f} s after the work", flush=True)
    report_metric("nodes_added", len(joined))
    report_metric("seconds_to_first_node", min(joined.values()), unit="s", direction="lower")
    report_metric("seconds_to_shrink", shrunk_after, unit="s", direction="lower")


def _node_ids() -> set[str]:
    return {node.id for node in live_nodes()}

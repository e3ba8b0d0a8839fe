"""Makes this process a Ray driver, for commands that use actors directly."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.local.backend import LOOPBACK_ONLY, LocalBackend
from rollmark.suite.shape import ClusterShape, NodeGroup, Software
from rollmark.system.supported import RAY_AS_NEWEST

# Set for a suite's scripts and for a driver's children, which then use the cluster at RAY_ADDRESS.
ATTACH_VARIABLE = "ROLLMARK_ATTACH"
DRIVER_LIFETIME = 7 * 86400


def has_cluster() -> bool:
    """Whether this process is to join one. With no address, Ray would start one that is not on loopback."""
    return bool(os.environ.get(ATTACH_VARIABLE) and os.environ.get("RAY_ADDRESS"))


@contextmanager
def ray_driver(*, nodes: int = 1) -> Iterator[None]:
    """Connects this process to Ray for the length of a block, so that its workloads share one cluster.

    It takes the cluster that Ray is connected to already, or else the running test's. Failing both, it
    starts a private one on loopback, which ends with the block.

    Args:
        nodes: How many nodes a private cluster has, the head included. They share this machine.

    Raises:
        InfraError: If a private cluster does not start.

    Example:
        >>> with rollmark.ray_driver():
        ...     summaries = [rollmark.run_rollout("gym:CartPole-v1", seed=seed) for seed in (0, 1000)]
    """
    with connected(LocalBackend(meanwhile=partial(import_module, "ray")), nodes):
        yield


@contextmanager
def connected(backend: LocalBackend, nodes: int = 1) -> Iterator[None]:
    """`ray_driver`, with the back end of its private cluster. That starts before Ray is imported."""
    if "ray" in sys.modules and import_module("ray").is_initialized():
        yield
        return
    with ExitStack() as cleanup:
        if not has_cluster():
            node = NodeGroup("worker", os.cpu_count() or 1, min_nodes=nodes - 1, max_nodes=nodes - 1)
            shape = ClusterShape(NodeGroup("head", max(2, node.cpus), gpus=64), (node,), nodes - 1)
            request = ClusterRequest(shape, Software(), DRIVER_LIFETIME)
            cluster = backend.up(request)
            cleanup.callback(backend.down, cluster)
            variables = {
                **LOOPBACK_ONLY,
                **RAY_AS_NEWEST,
                ATTACH_VARIABLE: "1",
                "RAY_ADDRESS": cluster.details["address"],
                "RAY_TMPDIR": cluster.details["folder"],
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": request.token,
            }
            from rollmark.clusters.ray_private import driver_environment

            cleanup.enter_context(driver_environment(variables))
        if not (sys.stdout.isatty() and sys.stderr.isatty()) or os.environ.get("NO_COLOR"):
            from rollmark.clusters.ray_private import relay_without_colour

            cleanup.enter_context(relay_without_colour())
        import ray

        ray.init(logging_level=logging.ERROR)
        cleanup.callback(ray.shutdown)
        yield

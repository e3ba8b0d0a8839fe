"""What `--on` names: a backend that launches clusters, or one cluster that is already up."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module

from rollmark.clusters import existing, registry
from rollmark.clusters.backend import Backend, Cluster, ClusterRequest, Endpoint
from rollmark.clusters.local.scaling import scale_down, this_machine
from rollmark.errors import UsageError, did_you_mean

# Imported on use: each brings its own client library.
BACKENDS = {
    "local": "LocalBackend",
    "aws": "AwsBackend",
    "ssh": "SshBackend",
    "kubernetes": "KubernetesBackend",
}


@dataclass(frozen=True)
class Target:
    kind: str
    cluster: Cluster | None = None  # set if it is already up; a run then never ends it


def resolve_target(text: str) -> Target:
    if text in BACKENDS:
        return Target(text)
    if "://" in text:
        return Target(existing.KIND, existing.cluster_at(text))
    if cluster := registry.recall(text):
        if cluster.expires_at and cluster.expires_at < time.time():
            raise UsageError(f"the cluster {text} is past its lifetime; `rollmark cluster up` starts another")
        return Target(cluster.kind, cluster)
    names = [*BACKENDS, *(cluster.name for cluster in registry.remembered())]
    hint = did_you_mean(text, names) or f"; use {', '.join(names)} or a dashboard's http:// URL"
    raise UsageError(f"unknown target {text!r}{hint}")


@cache
def backend_of(kind: str) -> Backend:
    if kind not in BACKENDS:
        raise UsageError(f"clusters cannot be launched on {kind!r}; use one of {', '.join(BACKENDS)}")
    backend: Backend = getattr(import_module(f"rollmark.clusters.{kind}.backend"), BACKENDS[kind])()
    return backend


def launch(kind: str, request: ClusterRequest) -> Cluster:
    """Also notes how far the cluster may grow, which Ray does not tell a script."""
    cluster = backend_of(kind).up(request)
    shape = scale_down(request.shape, this_machine()) if kind == "local" else request.shape
    growth = {"maximum": shape.maximum._asdict()} if shape.autoscales else {}
    return replace(cluster, details={**cluster.details, **growth})


def connect(cluster: Cluster) -> AbstractContextManager[Endpoint]:
    if cluster.kind == existing.KIND:
        return existing.connect(cluster)
    return backend_of(cluster.kind).connect(cluster)


def end_cluster(cluster: Cluster) -> None:
    backend_of(cluster.kind).down(cluster)
    registry.forget(cluster.name)

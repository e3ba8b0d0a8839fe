"""What `--on` names: a back end that launches clusters, or one cluster that is already up."""

import time
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points

from rollmark.clusters import registry
from rollmark.clusters.backend import Backend, Cluster, ClusterRequest
from rollmark.clusters.existing import ExistingBackend, cluster_at
from rollmark.clusters.installed import GROUP, backend_names
from rollmark.errors import UsageError, did_you_mean

_NOT_INSTALLED = ": no back end is registered; install Rollmark again (`pip install -e .` in a checkout)"


@dataclass(frozen=True)
class Target:
    kind: str
    cluster: Cluster | None = None  # set if it is already up; a run then never ends it

    @property
    def name(self) -> str:
        return self.cluster.name if self.cluster else self.kind

    @property
    def backend(self) -> Backend:
        return backend_for(self.cluster) if self.cluster else backend_of(self.kind)


def resolve_target(text: str) -> Target:
    if "://" in text:
        return Target(ExistingBackend.kind, cluster_at(text))
    if text in backend_names():
        return Target(backend_of(text).kind)
    if cluster := registry.recall(text):
        if cluster.expires_at and cluster.expires_at < time.time():
            raise UsageError(f"the cluster {text} is past its lifetime; `rollmark cluster up` starts another")
        return Target(cluster.kind, cluster)
    names = [*backend_names(), *(cluster.name for cluster in registry.remembered())]
    hint = did_you_mean(text, names) or f"; use {', '.join(names)} or the http:// URL of a Ray dashboard"
    raise UsageError(f"unknown target {text!r}{hint if backend_names() else _NOT_INSTALLED}")


@cache
def backend_of(kind: str) -> Backend:
    """Imports this back end alone: each brings its own client library, and may be broken."""
    entries = entry_points(group=GROUP, name=kind)
    if not entries:
        hint = f"; use one of {', '.join(names)}" if (names := backend_names()) else _NOT_INSTALLED
        raise UsageError(f"clusters cannot be launched on {kind!r}{hint}")
    sources = sorted(f"{entry.dist and entry.dist.name} ({entry.value})" for entry in entries)
    if kind == ExistingBackend.kind:
        sources.append("rollmark (for clusters that are given by URL)")
    if len(sources) > 1:
        raise UsageError(f"the back end's name {kind!r} is claimed by {' and '.join(sources)}; uninstall one")
    try:
        backend = entries[kind].load()()
        if not isinstance(backend, Backend) or backend.kind != kind:
            raise TypeError(f"it must be a {Backend.__module__}.Backend whose `kind` is {kind!r}")
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"the back end {kind!r} of {sources[0]} cannot be loaded: {cause}") from error
    return backend


def backend_for(cluster: Cluster) -> Backend:
    return ExistingBackend() if cluster.kind == ExistingBackend.kind else backend_of(cluster.kind)


def launch(kind: str, request: ClusterRequest) -> Cluster:
    """Also notes how far the cluster may grow, which Ray does not tell a script."""
    backend = backend_of(kind)
    shape = backend.fit(request.shape)
    cluster = backend.up(request)
    return cluster if cluster.nodes else cluster.sized(shape)


def end_cluster(cluster: Cluster) -> None:
    backend_of(cluster.kind).down(cluster)
    registry.forget(cluster.name)

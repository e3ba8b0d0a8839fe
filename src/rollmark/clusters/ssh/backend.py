"""Clusters on the user's own machines. A host serves one cluster at a time, and is left as it was found."""

import json
import shlex
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rollmark.clusters.backend import Backend, Capabilities, Cluster, ClusterRequest, Endpoint, PartlySearched
from rollmark.clusters.launcher.launch import ON_NODE, connect_to_head, launch, launcher_config
from rollmark.clusters.launcher.node import CLAIM, CLUSTER_KEY, KNOWN_HOSTS, UPLOADS
from rollmark.clusters.placement import limited_to, misfit, place
from rollmark.clusters.ssh.hosts import Fleet, SshHost, on_each
from rollmark.errors import InfraError, UsageError
from rollmark.system.supported import OLDEST_PYTHON

_PROVIDER_FILE = Path(__file__).with_name("ssh_provider.py")


class SshBackend(Backend):
    kind = "ssh"
    capabilities = Capabilities(fixed_machines=True)

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._launched: set[str] = set()  # by this process, so their hosts are worth waiting for

    def misfits(self, requests: Sequence[ClusterRequest]) -> list[str]:
        """What can never start on these hosts. While one does not answer, that is left for `up` to find."""
        hosts, errors = Fleet.from_environment().survey()
        if errors:
            return []
        return list(dict.fromkeys(problem for request in requests for problem in _misfits(request, hosts)))

    def render(self, request: ClusterRequest) -> dict[str, Any]:
        """Places nodes in the order of the list. `up` goes by each host's size, and by which are free."""
        fleet = Fleet.from_environment()
        placed = place(request.shape, [SshHost(name) for name in fleet.names])
        if placed is None:
            needed = request.shape.minimum.nodes
            raise UsageError(
                f"{request.shape.source} needs {needed} hosts, and ROLLMARK_SSH_HOSTS has {len(fleet.names)}"
            )
        return _config(request, fleet, placed)

    def up(self, request: ClusterRequest) -> Cluster:
        self.render(request)
        fleet = Fleet.from_environment()
        with ExitStack() as launching:
            with self._turn:
                placed = self._wait_for_hosts(request, fleet)
                claimed = replace(fleet, names=[host.name for group in placed for host in group])
                details = {"fleet": asdict(claimed), "head_ip": placed[0][0].address}
                expires_at = time.time() + request.lifetime
                cluster = Cluster(request.name, self.kind, expires_at, details, request.token)
                self._launched.add(cluster.name)
                launching.enter_context(self.down_on_failure(cluster))
                _claim(claimed, request)
            _let_head_in(claimed, [host for group in placed for host in group], request)
            launch(_config(request, fleet, placed), request)
        return cluster.sized(limited_to(request.shape, map(len, placed)))

    def connect(self, cluster: Cluster) -> AbstractContextManager[Endpoint]:
        fleet = Fleet(**cluster.details["fleet"])
        return connect_to_head(cluster, fleet.login(fleet.names[0]))

    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        kept = replace(cluster, expires_at=time.time() + seconds)
        fleet = Fleet(**cluster.details["fleet"])
        head, *workers = fleet.names
        if not fleet.ask(head, "renew", cluster.name, seconds):
            raise InfraError(f"{head} no longer runs {cluster.name}")
        # A lost worker is no reason to refuse: it may be why the cluster is kept.
        on_each(workers, lambda name: fleet.ask(name, "renew", cluster.name, seconds))
        return kept

    def down(self, cluster: Cluster) -> None:
        fleet = Fleet(**cluster.details["fleet"])
        _, errors = on_each(fleet.names, lambda name: fleet.ask(name, "release", cluster.name))
        with self._turn:
            self._launched.discard(cluster.name)
            self._turn.notify_all()
        if errors:
            reasons = "; ".join(map(str, errors))
            raise InfraError(
                f"part of {cluster.name} is out of reach, and ends itself at its deadline: {reasons}"
            )

    def find(self) -> list[Cluster]:
        fleet = Fleet.from_environment()
        hosts, errors = fleet.survey()
        if not hosts:
            raise errors[0]
        found = []
        for name in dict.fromkeys(host.cluster for host in hosts if host.cluster):
            own = [host for host in hosts if host.cluster == name]
            details = {"fleet": asdict(replace(fleet, names=[host.name for host in own]))}
            expires_at = time.time() + max(host.seconds_left for host in own)
            found.append(Cluster(name, self.kind, expires_at, details))
        if errors:
            raise PartlySearched(found, *(f"a host was not searched: {error}" for error in errors))
        return found

    def diagnose(self, cluster: Cluster) -> list[str]:
        hosts, errors = Fleet(**cluster.details["fleet"]).survey()
        return [*map(str, errors), *(f"{host.name}: {host.failure}" for host in hosts if host.failure)]

    def _wait_for_hosts(self, request: ClusterRequest, fleet: Fleet) -> list[list[SshHost]]:
        while True:
            hosts, errors = fleet.survey()
            mistakes = [str(error) for error in errors if isinstance(error, UsageError)]
            if problems := [*mistakes, *_misfits(request, hosts, all_answered=not errors)]:
                raise UsageError(*problems)
            if namesake := next((host for host in hosts if host.cluster == request.name), None):
                raise UsageError(f"{namesake.name} already runs a cluster named {request.name}")
            if placed := place(request.shape, [host for host in hosts if not host.taken]):
                return placed
            within_reach = [host for host in hosts if not host.taken or host.cluster in self._launched]
            if not place(request.shape, within_reach):
                anothers = "another user's cluster"
                busy = [f"{host.name} runs {host.cluster or anothers}" for host in hosts if host.taken]
                raise InfraError(f"too few SSH hosts are free: {'; '.join([*busy, *map(str, errors)])}")
            # And then look again, since a kept cluster ends without a word.
            request.wait_for(lambda: self._turn.wait(0.5), 30)


def _config(request: ClusterRequest, fleet: Fleet, placed: list[list[SshHost]]) -> dict[str, Any]:
    if request.software.conda_packages:
        raise UsageError("conda_packages would change the SSH hosts for good; install them there beforehand")
    hosts = {host.name: _host_config(request, fleet, host) for group in placed for host in group}
    provider = {
        "type": "external",
        "module": "rollmark.clusters.ssh.ssh_provider.HostsProvider",
        "hosts": hosts,
        "key": fleet.key,
        "cluster_key": str(CLUSTER_KEY),
        "folder": str(CLAIM),
        "known_hosts": str(KNOWN_HOSTS),
        "stop_command": f"{ON_NODE} stop",
    }
    config = launcher_config(
        replace(request, shape=limited_to(request.shape, map(len, placed))),
        provider=provider,
        auth={"ssh_user": placed[0][0].user},  # the launcher would copy a key that is named here to the head
        nodes=[{"hosts": [host.name for host in group]} for group in placed],
    )
    config["file_mounts"][f"~/{UPLOADS}/{_PROVIDER_FILE.name}"] = str(_PROVIDER_FILE)
    return config


def _host_config(request: ClusterRequest, fleet: Fleet, host: SshHost) -> dict[str, Any]:
    login = fleet.login(host.name)
    variables = {
        "HOME": CLAIM / "home",
        "TMPDIR": CLAIM / "tmp",
        "RAY_TMPDIR": CLAIM,
        "ROLLMARK_NODE_IP": host.address,
        "ROLLMARK_NODE_PYTHON": host.python,
    }
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    still_ours = f'[ "$(cat {CLAIM}/name)" = {shlex.quote(request.name)} ] || exit 1'
    checked = {"StrictHostKeyChecking": "yes", "UserKnownHostsFile": login.known_hosts}
    return {
        "user": host.user or login.user,
        "address": host.address,
        "port": host.port,
        "ssh_name": login.host,
        "ssh_options": {"Port": login.port, **checked},
        "preamble": f"{still_ours}; export {exports}",
    }


def _claim(fleet: Fleet, request: ClusterRequest) -> None:
    def claim(name: str) -> None:
        if not fleet.ask(name, "claim", request.name, request.lifetime):
            raise InfraError(f"{name} was just taken by another cluster, or is listed under two names")

    if errors := on_each(fleet.names, claim)[1]:
        raise InfraError("; ".join(map(str, errors)))


def _let_head_in(fleet: Fleet, hosts: list[SshHost], request: ClusterRequest) -> None:
    """The head and its workers learn each other's keys over the connections that we have checked."""
    head, *others = hosts
    if not others:
        return
    public_key = fleet.ask(head.name, "make_key")
    workers = {host.name: host for host in others}

    def admit(name: str) -> tuple[str, str, list[str]]:
        fleet.ask(name, "admit", public_key)
        place = f"{workers[name].address}:{workers[name].port}"
        return workers[name].user, place, fleet.ask(name, "host_keys", place)

    admitted, errors = on_each(workers, admit)
    if errors:
        raise InfraError("; ".join(map(str, errors)))
    if problems := fleet.ask(head.name, "trust", request.name, json.dumps(admitted)):
        raise InfraError(*(f"the head, {head.name}, {problem}" for problem in problems))


def _misfits(request: ClusterRequest, hosts: list[SshHost], *, all_answered: bool = True) -> Iterator[str]:
    for host in hosts:
        if not host.has_rsync:
            yield f"{host.name} lacks rsync, which Ray's launcher needs"
        if not host.has_venv:
            yield f"{host.name} has a Python that cannot make a virtual environment; install python3-venv"
        wanted = ".".join((request.software.python or hosts[0].python_version).split(".")[:2])
        if tuple(map(int, host.python_version.split("."))) < OLDEST_PYTHON:
            wanted = "{}.{} or later".format(*OLDEST_PYTHON)
        if host.python_version != wanted:
            yield (
                f"{host.name} has Python {host.python_version}, and the cluster needs {wanted};"
                " name another interpreter in ROLLMARK_SSH_PYTHON"
            )
    if all_answered and not place(request.shape, hosts):
        yield misfit(request.shape, hosts)

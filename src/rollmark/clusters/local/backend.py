"""A private multi-node Ray cluster on this machine. It listens on loopback and calls nobody."""

import json
import math
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

from rollmark.clusters.backend import Backend, Capabilities, Cluster, ClusterRequest, Endpoint
from rollmark.clusters.inheriting import (
    NO_PRESTART,
    NO_USAGE_STATS,
    NOT_INHERITED,
    short_temp_folder,
    with_absolute_python_path,
)
from rollmark.clusters.local.scaling import scale_down, this_machine
from rollmark.clusters.local.supervisor import LEASE, SWEEP
from rollmark.errors import InfraError
from rollmark.files.atomic import write_atomically
from rollmark.files.logs import end_of, without_traceback
from rollmark.files.text import MIB
from rollmark.suite.shape import ClusterShape, Software
from rollmark.system.children import Child
from rollmark.system.deadline import wait_for
from rollmark.system.processes import KILL_SECONDS, end_marked, is_running
from rollmark.system.proxies import unproxied
from rollmark.system.supported import RAY_AS_NEWEST

SUPERVISOR = "rollmark.clusters.local.supervisor"
START_TIMEOUT = 300
IDLE_SECONDS = 5
MIN_FREE_BYTES = 32 * MIB  # in the temp folder; with less, it is the likely cause of a fault

# For every process that joins the cluster, drivers included.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **NO_USAGE_STATS}
_DEFAULTS = {
    # Libraries that workloads import, and that call home unless told not to.
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    **NO_PRESTART,
    **RAY_AS_NEWEST,
    # A dead node is noticed in 5 s rather than 15.
    "RAY_health_check_period_ms": "1000",
    # Or a second's worth of a large episode's pieces stays in memory, after they have been read.
    "RAY_free_objects_period_milliseconds": "100",
    # Nodes that share a few busy cores start slowly.
    "RAY_agent_register_timeout_ms": "180000",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "180",
}


class LocalBackend(Backend):
    kind = "local"
    capabilities = Capabilities(
        on_this_machine=True,
        ends_with_runner=True,
        scales_down=True,
        installs_software=False,
        join_seconds=30,
        death_notice_seconds=8,
    )

    def __init__(self, *, actors_only: bool = False, meanwhile: Callable[[], object] = lambda: None) -> None:
        """A cluster for `actors_only` takes no jobs or clients, whose servers are most of Ray's start.

        `up` calls `meanwhile` as it waits.
        """
        self._actors_only, self._meanwhile = actors_only, meanwhile
        self._supervisors: dict[str, Child] = {}

    def fit(self, shape: ClusterShape) -> ClusterShape:
        return scale_down(shape, this_machine())

    def reuse_key(self, request: ClusterRequest) -> str:
        return repr((self.render(request), _ray_settings(request.software)))

    def render(self, request: ClusterRequest) -> dict[str, Any]:
        shape = self.fit(request.shape)
        memory = int(
            min(2 * 2**30, max(2**27, 0.2 * psutil.virtual_memory().total / (shape.max_workers + 1)))
        )
        gpu_ids = iter(this_machine().gpu_ids)
        nodes = [
            {
                "name": group.name,
                "cpus": math.ceil(group.cpus),
                "gpu_ids": list(islice(gpu_ids, int(group.gpus))),
                "resources": group.resources,
                "labels": group.labels,
                "object_store_memory": memory,
            }
            for group in shape.groups
            if group.min_nodes
        ]
        node_types = {
            group.name: {
                "resources": {"CPU": math.ceil(group.cpus), "object_store_memory": memory, **group.resources},
                "labels": group.labels,
                "min_workers": 0,
                "max_workers": group.max_nodes,
            }
            for group in shape.workers
            if not group.min_nodes
        }
        room = shape.max_workers + 1 - len(nodes)
        autoscaler = {"node_types": node_types, "max_workers": room, "idle_seconds": IDLE_SECONDS}
        return {"nodes": nodes, "autoscaler": autoscaler if node_types else None}

    def up(self, request: ClusterRequest) -> Cluster:
        plan = {**self.render(request), "actors_only": self._actors_only}
        folder = Path(tempfile.mkdtemp(prefix="rm-", dir=short_temp_folder()))
        try:
            (folder / "plan.json").write_text(json.dumps(plan))
            expires_at = _lease(folder, request.lifetime, outlives_owner=False)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise InfraError(f"the local cluster did not start: {folder.parent}: {error.strerror}") from None
        cluster = Cluster(request.name, self.kind, expires_at, {"folder": str(folder)}, request.token)
        ready = folder / "ready.json"
        with tempfile.TemporaryFile("a+b") as log, self.down_on_failure(cluster):
            command = [sys.executable, "-m", SUPERVISOR, folder, request.name]
            supervisor = Child(command, log, cwd=folder, env=_environment(folder, request))
            self._supervisors[request.name] = supervisor
            threading.Thread(target=_end_what_outlives, args=(supervisor, folder), daemon=True).start()
            self._meanwhile()
            request.wait_for(lambda: ready.exists() or supervisor.poll() is not None, START_TIMEOUT)
            if not ready.exists():
                said = without_traceback(end_of(log, 2**16))[-1500:]
                causes = "; ".join(filter(None, [said, *self.diagnose(cluster)]))
                raise InfraError(f"the local cluster did not start: {causes}")
            return replace(cluster, details=cluster.details | json.loads(ready.read_bytes()))

    @contextmanager
    def connect(self, cluster: Cluster) -> Iterator[Endpoint]:
        _live_folder(cluster)
        api_url, client_address = cluster.details["dashboard_url"], cluster.details["client_address"]
        yield Endpoint(api_url, cluster.token, client_address, client_variables=LOOPBACK_ONLY)

    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        return replace(cluster, expires_at=_lease(_live_folder(cluster), seconds, outlives_owner=True))

    def down(self, cluster: Cluster) -> None:
        for process, folder, _ in _supervisors():
            if str(folder) == cluster.details["folder"]:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
                wait_for(lambda: not is_running(process), 60)  # noqa: B023
        if supervisor := self._supervisors.pop(cluster.name, None):
            supervisor.communicate()
            _end_what_outlives(supervisor, Path(cluster.details["folder"]))

    def diagnose(self, cluster: Cluster) -> list[str]:
        free = shutil.disk_usage(folder := short_temp_folder()).free
        advice = f"the temp folder {folder} has only {free / MIB:.1f} MiB free, and TMPDIR can name another"
        return [advice] if free < MIN_FREE_BYTES else []

    def find(self) -> list[Cluster]:
        found = []
        for _, folder, name in _supervisors():
            with suppress(OSError):  # it is ending, or is another user's
                expires_at = json.loads((folder / LEASE).read_bytes())["expires_at"]
                found.append(Cluster(name, self.kind, expires_at, {"folder": str(folder)}))
        return found

    def end_orphans(self, cluster: Cluster) -> None:
        request = Path(cluster.details["folder"]) / SWEEP
        with suppress(FileNotFoundError):
            request.touch()
        wait_for(lambda: not request.exists(), 15, every=0.01)


def _end_what_outlives(supervisor: Child, folder: Path) -> None:
    """If it is killed, `nodes` takes over. If both are, the cluster's processes still carry its mark."""
    supervisor.wait()
    if not wait_for(lambda: not folder.exists(), KILL_SECONDS):
        with suppress(ProcessLookupError):
            os.killpg(supervisor.pid, signal.SIGKILL)
        end_marked(_mark(folder))
        shutil.rmtree(folder, ignore_errors=True)


def _mark(folder: Path) -> str:
    """A variable's name, so that a cluster within a cluster keeps both."""
    return f"ROLLMARK_CLUSTER_{folder.name.removeprefix('rm-')}"


def _supervisors() -> Iterator[tuple[psutil.Process, Path, str]]:
    for process in psutil.process_iter(["cmdline"]):
        match process.info["cmdline"]:
            case [_, "-m", module, folder, name] if module == SUPERVISOR:
                yield process, Path(folder), name


def _live_folder(cluster: Cluster) -> Path:
    if not (folder := Path(cluster.details["folder"])).exists():
        raise InfraError(f"the local cluster {cluster.name} has ended")
    return folder


def _lease(folder: Path, seconds: float, *, outlives_owner: bool) -> float:
    expires_at = time.time() + seconds
    lease = {"expires_at": expires_at, "outlives_owner": outlives_owner}
    write_atomically(folder / LEASE, json.dumps(lease).encode())
    return expires_at


def _ray_settings(software: Software) -> dict[str, str]:
    """The variables that Ray's own processes read at start, too early for a job to set them."""
    return {name: value for name, value in software.env_vars.items() if name.startswith("RAY_")}


def _environment(folder: Path, request: ClusterRequest) -> dict[str, str]:
    given = with_absolute_python_path({**os.environ, **_ray_settings(request.software)})
    inherited = {name: value for name, value in given.items() if name not in NOT_INHERITED}
    return {
        **_DEFAULTS,
        **inherited,
        **LOOPBACK_ONLY,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        _mark(folder): "1",
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": request.token,
        **unproxied(inherited, "127.0.0.1", "localhost"),
    }

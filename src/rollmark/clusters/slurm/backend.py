"""Clusters in Slurm allocations: a new one for each, or the one that we are in, which is never cancelled.

The nodes run this very Python, from a disk that they share with us.
"""

import math
import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollmark.clusters.backend import Backend, Capabilities, Cluster, ClusterRequest, Endpoint
from rollmark.clusters.placement import misfit, place
from rollmark.clusters.programs import require_programs
from rollmark.clusters.slurm import folder as files
from rollmark.clusters.slurm.commands import (
    SlurmHost,
    check_chosen_cluster,
    environment,
    own_jobs,
    show_job,
    slurm,
)
from rollmark.clusters.slurm.plan import (
    at_full_size,
    check_software,
    components,
    ray_nodes,
    sbatch_arguments,
    slurm_options,
)
from rollmark.clusters.slurm.waits import fate_of, job_if_known, settled_job, wait_in_queue, with_hint
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import end_of, last_lines, printable
from rollmark.suite.shape import ClusterShape
from rollmark.system.children import Child
from rollmark.system.deadline import Deadline

DEFAULT_QUEUE_TIMEOUT = 12 * 3600
_JOB = [sys.executable, "-m", "rollmark.clusters.slurm.job"]
_SCRIPT = f"#!/bin/sh\nexec {shlex.join(_JOB)}\n"
_WATCHER = [sys.executable, "-m", "rollmark.clusters.slurm.watcher"]


class SlurmBackend(Backend):
    kind = "slurm"
    capabilities = Capabilities(
        ends_with_runner=True, installs_software=False, fixed_machines=True, fixed_allocation=True
    )

    def __init__(self) -> None:
        self._watchers: dict[str, Child] = {}  # by the cluster's folder
        self._placing = threading.Lock()

    def render(self, request: ClusterRequest) -> dict[str, Any]:
        check_software(request.software)
        parts = components(request)
        if borrowed := _allocation_we_are_in():  # `up` finds a node of it for each of ours
            return {"allocation": borrowed, "nodes": [one for part in parts for one in part["nodes"]]}
        return {"components": parts, "command": shlex.join(_JOB)}

    def misfits(self, requests: Sequence[ClusterRequest]) -> list[str]:
        require_programs("slurm", "sbatch", "scancel", "scontrol", "squeue", "srun")
        check_chosen_cluster()
        if borrowed := _allocation_we_are_in():
            hosts = _hosts_of(borrowed)
            too_large = (request.shape for request in requests if not place(request.shape, hosts))
            return list(dict.fromkeys(_too_large(shape, borrowed, hosts) for shape in too_large))
        problems = []
        for request in {repr((one.shape, one.lifetime)): one for one in requests}.values():
            plan = self.render(request)
            try:
                slurm("sbatch", *sbatch_arguments(plan["components"], "--test-only"), stdin=_SCRIPT)
            except UsageError as error:
                problems.append(with_hint(f"{request.shape.source}: {error}"))
        return list(dict.fromkeys(problems))

    def up(self, request: ClusterRequest) -> Cluster:
        plan = self.render(request)
        check_chosen_cluster()
        if request.name in {cluster.name for cluster in self.find()}:
            raise UsageError(f"the cluster {request.name} is already up")
        patience = slurm_options(request.shape, request.shape.head).queue_timeout or DEFAULT_QUEUE_TIMEOUT
        folder = files.new_folder(request.name)
        cluster = Cluster(request.name, self.kind, None, {"folder": str(folder)}, request.token)
        with self.down_on_failure(cluster):
            files.write(folder, files.HEARTBEAT, time.time())
            _lease(folder, time.time() + patience + request.start_timeout + 60, outlives_owner=False)
            _write_plan(folder, request, [])
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            watcher = self._watchers[str(folder)] = Child([*_WATCHER, folder], None, **quiet)
            if job_id := _allocation_we_are_in():
                shape = self._start_inside(job_id, folder, request, patience)
            else:
                shape, job_id = at_full_size(request.shape), _submit(plan, folder, request, watcher)
                if request.shape.autoscales:
                    most = f"the maximum of {shape.source}: {shape.minimum}"
                    request.note(f"a Slurm job cannot grow, so {request.name} asks for {most}")
                wait_in_queue(job_id, request, patience)
            details = {**cluster.details, "job": job_id, **_wait_for_ray(job_id, folder, request)}
            cluster = replace(cluster, details=details)
            return _renewed(cluster.sized(shape), request.lifetime, outlives_owner=False)

    def connect(self, cluster: Cluster) -> AbstractContextManager[Endpoint]:
        if files.deadline_of(Path(cluster.details["folder"])) is None:
            raise InfraError(f"{cluster.name} has ended")
        api_url, client_address = cluster.details["dashboard_url"], cluster.details["client_address"]
        return nullcontext(Endpoint(api_url, cluster.token, client_address, direct=True))

    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        """No longer than the job's time limit, which only Slurm's operators may raise."""
        kept = _renewed(cluster, seconds, outlives_owner=True)
        self._dismiss_watcher(cluster)
        return kept

    def down(self, cluster: Cluster) -> None:
        try:
            files.end(Path(cluster.details["folder"]))
        finally:
            self._dismiss_watcher(cluster)

    def find(self) -> list[Cluster]:
        """Also those in allocations that are not ours, and the folders of those that were killed."""
        found = {}
        for job in own_jobs():
            found[job.folder] = (job.cluster, files.deadline_of(Path(job.folder)) or job.ends_at)
        for folder in files.all_folders():
            if plan := files.read(folder, files.PLAN):
                deadline = files.deadline_of(folder) or time.time() - 1  # its teardown was cut short
                if deadline < time.time() or (plan["borrowed"] and _is_live(folder)):
                    found[str(folder)] = (plan["name"], deadline)
        return [Cluster(name, self.kind, at, {"folder": folder}) for folder, (name, at) in found.items()]

    def revoked(self, cluster: Cluster, since: float) -> str | None:
        job_id = cluster.details["job"]
        if time.time() >= (cluster.details["time_limit"] or math.inf):  # the job leaves before it is made to
            return f"Slurm's job {job_id} reached its time limit"
        with suppress(InfraError):  # a job runs on while its controller is down
            if fate := fate_of(job_id, settled_job(job_id), since):
                return fate
        return None if _is_live(Path(cluster.details["folder"])) else f"{cluster.name} has ended"

    def _start_inside(
        self, job_id: str, folder: Path, request: ClusterRequest, patience: float
    ) -> ClusterShape:
        """Takes nodes that no other cluster of ours is on, and returns the shape that they make."""
        hosts, shape = _hosts_of(job_id), request.shape
        if not place(shape, hosts):
            raise UsageError(_too_large(shape, job_id, hosts))
        deadline, said = Deadline(patience), ""
        while True:
            with self._placing:
                holders = _holders(job_id)
                if placed := place(shape, [host for host in hosts if host.name not in holders]):
                    _write_plan(folder, request, _steps_on(shape, placed))
                    break
            waits = f"the nodes of Slurm's job {job_id} are held by {', '.join(sorted({*holders.values()}))}"
            if deadline.passed:
                raise InfraError(f"after {patience:g} s, {waits}")
            if waits != said:
                request.note(f"{request.name} waits: {waits}")
                said = waits
            request.wait_for(lambda: deadline.passed, 2)
        with (folder / files.LOG).open("ab") as log:
            # Through a shell that leaves at once, since a kept cluster outlives us.
            Child(["sh", "-c", '"$@" &', "sh", *_JOB], log, cwd=folder, env=environment()).communicate()
        counted = zip(shape.workers, map(len, placed[1:]), strict=True)
        return replace(shape, workers=tuple(replace(one, min_nodes=n, max_nodes=n) for one, n in counted))

    def _dismiss_watcher(self, cluster: Cluster) -> None:
        if watcher := self._watchers.pop(cluster.details["folder"], None):
            watcher.communicate()


def _allocation_we_are_in() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or None


def _hosts_of(job_id: str) -> list[SlurmHost]:
    parts = show_job(job_id)
    if fate := fate_of(job_id, parts, math.inf):
        raise UsageError(f"SLURM_JOB_ID is set, but {fate}; unset it to submit a new job")
    return [host for job in parts for host in job.hosts()]


def _too_large(shape: ClusterShape, job_id: str, hosts: list[SlurmHost]) -> str:
    return f"in Slurm's job {job_id}, {misfit(shape, hosts)}; unset SLURM_JOB_ID to submit a new job"


def _holders(job_id: str) -> dict[str, str]:
    """Host → the cluster that is on it."""
    plans = (files.read(folder, files.PLAN) for folder in files.all_folders() if _is_live(folder))
    inside = [plan for plan in plans if plan and plan["borrowed"] == job_id]
    return {host: plan["name"] for plan in inside for step in plan["steps"] for host in step["hosts"]}


def _steps_on(shape: ClusterShape, placed: list[list[SlurmHost]]) -> list[dict[str, Any]]:
    steps = []
    for group, hosts in zip(shape.groups, placed, strict=True):
        for component in dict.fromkeys(host.component for host in hosts):
            names = [host.name for host in hosts if host.component == component]
            nodes = [ray_nodes(group, len(names))]
            steps.append({"component": component or 0, "hosts": names, "nodes": nodes})
    return steps


def _write_plan(folder: Path, request: ClusterRequest, steps: list[dict[str, Any]]) -> None:
    """The first node of the first step is the head."""
    plan = {"name": request.name, "token": request.token, "steps": steps, "borrowed": _allocation_we_are_in()}
    files.write(folder, files.PLAN, plan)


def _submit(plan: dict[str, Any], folder: Path, request: ClusterRequest, watcher: Child) -> str:
    parts = plan["components"]
    steps = [{"component": number, "nodes": part["nodes"]} for number, part in enumerate(parts)]
    steps.sort(key=lambda step: step["nodes"][0]["name"] != request.shape.head.name)
    _write_plan(folder, request, steps)
    arguments = sbatch_arguments(parts, f"--chdir={folder}", "--parsable")
    assert watcher.stdin is not None
    try:
        # sbatch holds the watcher's pipe too, so that a job is found even if we are killed right now.
        answer = slurm("sbatch", *arguments, stdin=_SCRIPT, pass_fds=[watcher.stdin.fileno()])
    except UsageError as error:
        raise UsageError(with_hint(str(error))) from None
    return last_lines(answer).partition(";")[0]


def _wait_for_ray(job_id: str, folder: Path, request: ClusterRequest) -> dict[str, Any]:
    """Returns Ray's addresses, and the job's time limit."""
    deadline = Deadline(request.start_timeout)
    while True:
        request.wait_for(lambda: files.read(folder, files.READY) or files.read(folder, files.ENDED), 3)
        parts = job_if_known(job_id)
        fate = None if parts is None else fate_of(job_id, parts, math.inf)
        has_ended = fate or not _is_live(folder)
        if parts and not has_ended and (ready := files.read(folder, files.READY)):
            return {**ready, "time_limit": min((job.ends_at for job in parts if job.ends_at), default=None)}
        if has_ended or deadline.passed:
            in_time = "" if has_ended else f" in {request.start_timeout:g} s"
            silence = "Slurm's controller does not answer" if parts is None else None
            causes = filter(None, [fate, silence, _end_of_log(folder)])
            raise InfraError(f"Ray did not start on the nodes of {request.name}{in_time}", *causes)
        if parts is None:
            request.wait_for(lambda: deadline.passed, 3)


def _end_of_log(folder: Path) -> str:
    if files.deadline_of(folder) is None:
        return "Another command has ended it"
    if not (folder / files.LOG).exists():
        return f"The job wrote no log. The nodes must see {folder}; ROLLMARK_HOME moves it to a shared disk"
    with (folder / files.LOG).open("rb") as log:
        return last_lines(printable(end_of(log, 4000)).replace("\n\n", "\n"), 15)


def _is_live(folder: Path) -> bool:
    return time.time() < (files.deadline_of(folder) or 0) and not files.read(folder, files.ENDED)


def _lease(folder: Path, expires_at: float, *, outlives_owner: bool) -> None:
    files.write(folder, files.LEASE, {"expires_at": expires_at, "outlives_owner": outlives_owner})


def _renewed(cluster: Cluster, seconds: float, *, outlives_owner: bool) -> Cluster:
    folder, job_id = Path(cluster.details["folder"]), cluster.details["job"]
    parts = job_if_known(job_id)
    fate = None if parts is None else fate_of(job_id, parts, math.inf)
    if fate or not _is_live(folder):
        raise InfraError(fate or f"{cluster.name} has ended")
    expires_at = min(time.time() + seconds, cluster.details["time_limit"] or math.inf)
    _lease(folder, expires_at, outlives_owner=outlives_owner)
    return replace(cluster, expires_at=expires_at)

"""A cluster while a run uses it."""

import hashlib
import io
import json
import secrets
import shlex
import threading
import time
import zipfile
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from rollmark.clusters import targets
from rollmark.clusters.backend import Cluster
from rollmark.clusters.ray_api import NoAnswer, RayApi, RayNode, live_totals
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import without_traceback
from rollmark.runner.node import probe, prune
from rollmark.runner.upload.packages import own_package
from rollmark.suite.shape import Totals
from rollmark.system.deadline import Deadline, wait_for
from rollmark.system.supported import OLDEST_PYTHON

T = TypeVar("T")

PATIENCE_SECONDS = 60.0  # for a head that did answer, and has stopped
DIAGNOSE_SECONDS = 30
SMALL_JOB_SECONDS = 180
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_ANY_PYTHON = '"$(command -v python || command -v python3)"'


class Cancelled(Exception):
    """The user interrupted the run."""


def new_job_id() -> str:
    return f"rollmark-{secrets.token_hex(8)}"


class Lease:
    def __init__(self, cluster: Cluster, *, owned: bool, cancel: threading.Event) -> None:
        self.cluster = cluster
        self.backend = targets.backend_for(cluster)
        self.capabilities = self.backend.capabilities
        self.owned = owned  # the run launched it, and will end it
        self.cancel = cancel
        self.healthy = True
        self._probed: dict[str, Any] | None = None
        self._connection = ExitStack()
        self._connect()

    def close(self) -> None:
        self._connection.close()

    def ask(self, question: Callable[[RayApi], T]) -> T:
        """Asks again for a while if the tunnel drops or the head is busy."""
        deadline = Deadline(PATIENCE_SECONDS)
        while True:
            try:
                return question(self.api)
            except NoAnswer:
                if deadline.passed or self.cancel.wait(1) or self.revoked(time.time()):
                    self.healthy = False
                    raise
                self._reconnect()

    def revoked(self, since: float) -> str | None:
        with suppress(RollmarkError):
            return self.backend.revoked(self.cluster, since)
        return None

    def nodes(self) -> list[RayNode]:
        return self.ask(RayApi.nodes)

    def survey(self, known_dead: Collection[str], *, patiently: bool = False) -> tuple[Totals, list[RayNode]]:
        """What is alive, and what was lost. A script may fail seconds before Ray declares a node dead."""
        deadline = Deadline(self.capabilities.death_notice_seconds if patiently else 0)
        while True:
            nodes = self.nodes()
            live = live_totals(nodes)
            lost = [node for node in nodes if node.lost and node.id not in known_dead]
            if lost or live.nodes == 1 or deadline.passed or self.cancel.wait(1):
                return live, lost

    def wait_for_nodes(self, wanted: int, timeout: float) -> list[RayNode]:
        started = grew = time.monotonic()
        deadline, next_diagnosis = Deadline(timeout), Deadline(DIAGNOSE_SECONDS)
        most = 0
        while (count := live_totals(nodes := self.nodes()).nodes) < wanted:
            now = time.monotonic()
            if count > most:
                most, grew = count, now
            is_over = deadline.passed or now - grew > self.capabilities.join_seconds
            if is_over or next_diagnosis.passed:
                causes, next_diagnosis = self.diagnose(), Deadline(DIAGNOSE_SECONDS)
                if is_over or (causes and self.capabilities.fixed_machines):
                    self.healthy = False
                    stall = f"after {now - started:.0f} s, and none had joined for {now - grew:.0f} s"
                    raise InfraError(f"only {count} of {wanted} nodes were alive {stall}", *causes)
            if self.cancel.wait(1):
                raise Cancelled
        return nodes

    def own_code(self) -> dict[str, Any]:
        """The part of a runtime env that brings Rollmark to the nodes."""
        if self.capabilities.on_this_machine:
            return {}
        name = hashlib.sha256(own_package()).hexdigest()[:16]
        return {"py_modules": [self.ask(lambda api: api.upload(own_package(), name))]}

    @property
    def python(self) -> str:
        """The interpreter that the cluster's Ray runs on, as a shell word."""
        return "python" if self.capabilities.on_this_machine else shlex.quote(self._probe()["python"])

    @property
    def installed(self) -> dict[str, str]:
        """The versions of that interpreter's packages, on a cluster that is not on this machine."""
        return dict(self._probe()["installed"])

    def _probe(self) -> dict[str, Any]:
        if self._probed is None:
            output = self._run_small_job(f"{_ANY_PYTHON} -m rollmark.runner.node.probe")
            self._probed = json.loads(output.rpartition(probe.MARKER)[2].splitlines()[0])
        if (version := tuple(self._probed["version"])) < OLDEST_PYTHON:
            found, needed = ("{}.{}".format(*one) for one in (version, OLDEST_PYTHON))
            raise UsageError(f"{self.cluster.name} runs Python {found}; {needed} is needed")
        return self._probed

    def clean_after(self, job_id: str) -> None:
        """On a cluster that is not ours alone, only what that job made is removed."""
        if self.ask(RayApi.has_detached):
            self._run_small_job(f"{self.python} -m rollmark.runner.node.sweep {'' if self.owned else job_id}")
        if self.owned:
            self.backend.end_orphans(self.cluster)

    def prune_jobs(self, seconds: float, *, dry_run: bool) -> dict[str, list[int]]:
        """Removes the files of the jobs that ended at least `seconds` ago. Returns their sizes, by job."""
        command = f"{self.python} -m {prune.__name__} {seconds}"
        if dry_run:
            command += " --dry-run"
        package = io.BytesIO()  # a job finds the logs by the place of its working folder, so it needs one
        with zipfile.ZipFile(package, "w") as archive:
            archive.writestr("empty", "")
        output = self._run_small_job(
            command, working_dir=self.ask(lambda api: api.upload(package.getvalue()))
        )
        return dict(json.loads(output.rpartition(prune.MARKER)[2].splitlines()[0]))

    def submit(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any], label: str) -> None:
        tries = 0

        def at_most_once(api: RayApi) -> None:
            nonlocal tries
            tries += 1
            if tries == 1 or api.job(job_id) is None:  # only the answer may have been lost
                api.submit(job_id, entrypoint, runtime_env, label)

        self.ask(at_most_once)

    def diagnose(self) -> list[str]:
        with suppress(RollmarkError):
            return self.backend.diagnose(self.cluster)
        return []

    def _run_small_job(self, command: str, **runtime_env: str) -> str:
        job_id = new_job_id()
        self.submit(job_id, command, self.own_code() | runtime_env, "housekeeping")

        def ended_job() -> dict[str, Any] | None:
            job = self.ask(lambda api: api.job(job_id))
            return job if job and job.get("status") in ENDED else None

        if not (job := wait_for(ended_job, SMALL_JOB_SECONDS, every=0.2)):
            self.ask(lambda api: api.stop(job_id))
            raise InfraError(f"the cluster did not run a small job within {SMALL_JOB_SECONDS} s")
        if job["status"] != "SUCCEEDED":
            said = without_traceback(job.get("message") or job["status"])
            raise InfraError(f"the cluster could not run `{command}`: {said}")
        return self.ask(lambda api: api.job_output(job_id))

    def _connect(self) -> None:
        self.endpoint = self._connection.enter_context(self.backend.connect(self.cluster))
        self.api = RayApi(self.endpoint)
        self._connection.callback(self.api.close)

    def _reconnect(self) -> None:
        previous, self._connection = self._connection, ExitStack()
        try:
            self._connect()
        except RollmarkError:
            self._connection = previous
            if self.capabilities.on_this_machine:  # it has ended, and cannot come back
                self.healthy = False
                raise
        else:
            with suppress(RollmarkError):
                previous.close()

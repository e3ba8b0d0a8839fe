"""A cluster while a run uses it."""

import hashlib
import json
import secrets
import shlex
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from rollmark.clusters import targets
from rollmark.clusters.backend import Cluster
from rollmark.clusters.local.backend import end_orphans
from rollmark.clusters.ray_api import NoAnswer, Node, RayApi, live_totals
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.runner.node import probe
from rollmark.runner.upload.packages import own_package
from rollmark.suite.shape import Totals

T = TypeVar("T")

PATIENCE_SECONDS = 60.0  # for a dashboard that did answer, and has stopped
STALL_SECONDS = 900  # for the next node, which may be pulling an image
DEATH_NOTICE_SECONDS = 20  # five health checks, three seconds apart; a local cluster checks faster
DIAGNOSE_SECONDS = 30
CHORE_SECONDS = 180
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_ANY_PYTHON = '"$(command -v python || command -v python3)"'


class Cancelled(Exception):
    """The user interrupted the run."""


def new_job_id() -> str:
    return f"rollmark-{secrets.token_hex(8)}"


class Lease:
    def __init__(self, cluster: Cluster, *, owned: bool, cancel: threading.Event) -> None:
        self.cluster = cluster
        self.owned = owned  # the run launched it, and will end it
        self.cancel = cancel
        self.healthy = True
        self._probed: dict[str, Any] | None = None
        self._connection = ExitStack()
        self._connect()

    @property
    def is_local(self) -> bool:
        return self.cluster.kind == "local"

    def close(self) -> None:
        self._connection.close()

    def ask(self, question: Callable[[RayApi], T]) -> T:
        """Rides out a dropped tunnel or a busy head."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return question(self.dashboard)
            except NoAnswer:
                if time.monotonic() > deadline or self.cancel.wait(1):
                    self.healthy = False
                    raise
                self._reconnect()

    def nodes(self) -> list[Node]:
        return self.ask(RayApi.nodes)

    def survey(self, known_dead: Collection[str], *, patiently: bool = False) -> tuple[Totals, list[Node]]:
        """What is alive, and what was lost. A script may feel a death some seconds before Ray declares it."""
        deadline = time.monotonic() + (patiently and (8 if self.is_local else DEATH_NOTICE_SECONDS))
        while True:
            nodes = self.nodes()
            live, lost = (
                live_totals(nodes),
                [node for node in nodes if node.lost and node.id not in known_dead],
            )
            if lost or live.nodes == 1 or time.monotonic() >= deadline or self.cancel.wait(1):
                return live, lost

    def wait_for_nodes(self, wanted: int, timeout: float) -> list[Node]:
        started = grew = diagnosed = time.monotonic()
        most = 0
        while (count := live_totals(nodes := self.nodes()).nodes) < wanted:
            now = time.monotonic()
            if count > most:
                most, grew = count, now
            is_over = now - started > timeout or now - grew > (30 if self.is_local else STALL_SECONDS)
            if is_over or now - diagnosed > DIAGNOSE_SECONDS:
                causes, diagnosed = self._diagnose(), now
                # Kubernetes may still find room for a pod, but SSH hosts are all that there will be.
                if is_over or (causes and self.cluster.kind == "ssh"):
                    self.healthy = False
                    stall = f"after {now - started:.0f} s, and none had joined for {now - grew:.0f} s"
                    raise InfraError(f"only {count} of {wanted} nodes were alive {stall}", *causes)
            if self.cancel.wait(1):
                raise Cancelled
        return nodes

    def own_code(self) -> dict[str, Any]:
        """The part of a runtime env that brings Rollmark to the nodes."""
        if self.is_local:
            return {}
        name = hashlib.sha256(own_package()).hexdigest()[:16]
        return {"py_modules": [self.ask(lambda dashboard: dashboard.upload(own_package(), name))]}

    def interpreter(self) -> tuple[str, dict[str, str]]:
        """The Python that the cluster's Ray runs on, as a shell word, and its packages' versions."""
        if self.is_local:
            return "python", {}
        if self._probed is None:
            output = self._run_chore(f"{_ANY_PYTHON} -m rollmark.runner.node.probe")
            self._probed = json.loads(output.rpartition(probe.MARKER)[2].splitlines()[0])
        if self._probed["version"] < [3, 11]:
            raise UsageError(
                f"{self.cluster.name} runs Python 3.{self._probed['version'][1]}; 3.11 is needed"
            )
        return shlex.quote(self._probed["python"]), self._probed["installed"]

    def clean_after(self, job_id: str) -> None:
        """On a cluster that is not ours alone, only what that job made is removed."""
        if self.ask(RayApi.has_detached):
            self._run_chore(
                f"{self.interpreter()[0]} -m rollmark.runner.node.sweep {'' if self.owned else job_id}"
            )
        if self.is_local and self.owned:
            end_orphans(self.cluster)

    def submit(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any], label: str) -> None:
        tries = 0

        def at_most_once(dashboard: RayApi) -> None:
            nonlocal tries
            tries += 1
            if tries == 1 or dashboard.job(job_id) is None:  # only the answer may have been lost
                dashboard.submit(job_id, entrypoint, runtime_env, label)

        self.ask(at_most_once)

    def _diagnose(self) -> list[str]:
        backend = targets.backend_of(self.cluster.kind) if self.cluster.kind in targets.BACKENDS else None
        with suppress(RollmarkError):
            if diagnose := getattr(backend, "diagnose", None):
                return list(diagnose(self.cluster))
        return []

    def _run_chore(self, command: str) -> str:
        job_id = new_job_id()
        self.submit(job_id, command, self.own_code(), "housekeeping")
        deadline = time.monotonic() + CHORE_SECONDS
        while (job := self.ask(lambda dashboard: dashboard.job(job_id)) or {}).get("status") not in ENDED:
            if time.monotonic() > deadline:
                self.ask(lambda dashboard: dashboard.stop(job_id))
                raise InfraError(f"the cluster did not run a small job within {CHORE_SECONDS} s")
            time.sleep(0.2)
        if job["status"] != "SUCCEEDED":
            raise InfraError(f"the cluster could not run `{command}`: {job.get('message') or job['status']}")
        return self.ask(lambda dashboard: dashboard.job_output(job_id))

    def _connect(self) -> None:
        self.endpoint = self._connection.enter_context(targets.connect(self.cluster))
        self.dashboard = RayApi(self.endpoint)
        self._connection.callback(self.dashboard.close)

    def _reconnect(self) -> None:
        previous, self._connection = self._connection, ExitStack()
        try:
            self._connect()
        except RollmarkError:
            self._connection = previous
            if self.is_local:  # it has ended, and cannot come back
                self.healthy = False
                raise
        else:
            with suppress(RollmarkError):
                previous.close()

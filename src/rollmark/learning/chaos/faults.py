"""Ends processes of this cluster on purpose, each by its id, and finds those that outlive their work."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, Self

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rollmark.errors import RollmarkError

MARKER = "ROLLMARK_CHAOS"  # a variable of the servers that a chaos test started


class WorkerProcess(NamedTuple):
    node: str
    pid: int
    started: float  # tells it from a later process with the same id

    @classmethod
    def this(cls) -> Self:
        return cls(ray.get_runtime_context().get_node_id(), os.getpid(), psutil.Process().create_time())

    def process(self) -> psutil.Process:
        process = psutil.Process(self.pid)
        if process.create_time() != self.started or process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(self.pid)
        return process


def kill_servers_of(worker: WorkerProcess) -> None:
    _kill(worker, lambda process: [child for child in process.children() if MARKER in child.environ()])


def kill_actor(worker: WorkerProcess) -> None:
    _kill(worker, lambda process: [process])


def kill_node_of(worker: WorkerProcess) -> None:
    """A node is its raylet and the workers that it started. Their env servers must end by themselves."""

    def node(process: psutil.Process) -> list[psutil.Process]:
        raylet = next((parent for parent in process.parents() if parent.name() == "raylet"), None)
        if raylet is None:
            return []
        # The process that does the killing is among the workers, and must go last.
        return [raylet, *sorted(raylet.children(), key=lambda child: child.pid == os.getpid())]

    _kill(worker, node)


def survivors(workers: Collection[WorkerProcess], marker: str) -> list[str]:
    """Which of `workers`, and of the servers that carry `marker`, still run on any live node."""

    def look() -> list[str]:
        found = []
        for worker in workers:
            with suppress(psutil.Error):
                found.append(f"actor {worker.process().pid}")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARKER) == marker:
                    found.append(f"server {process.pid}")
        return found

    machines = {node["NodeManagerAddress"]: node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return [
        name for names in ray.get([_run_on_node(node, look) for node in machines.values()]) for name in names
    ]


def _kill(worker: WorkerProcess, choose: Callable[[psutil.Process], list[psutil.Process]]) -> None:
    def kill() -> int:
        victims = choose(worker.process())
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        return len(victims)

    with suppress(ray.exceptions.NodeDiedError, ray.exceptions.WorkerCrashedError):  # it went with its node
        if not ray.get(_run_on_node(worker.node, kill)):
            raise RollmarkError(f"found nothing to kill at process {worker.pid}")


def _run_on_node(node: str, function: Callable[[], Any]) -> Any:
    pinned = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=pinned)(function).remote()

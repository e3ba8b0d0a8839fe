"""Starts a cluster's nodes with `srun`, and holds them for as long as its lease lasts.

Run as `python -m …` in the cluster's folder: as the batch script of our own job, or beside the runner in an
allocation that is not ours. `srun` passes our lines to every node and theirs to us.
"""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from rollmark.clusters.slurm import node
from rollmark.clusters.slurm.commands import JOB_PREFIX, environment, node_addresses, show_job
from rollmark.clusters.slurm.folder import END_SECONDS, ENDED, PLAN, READY, deadline_of, is_kept, read, write
from rollmark.errors import InfraError, RollmarkError

Report = dict[str, Any]


class JobStep:
    """One `srun`, of nodes that are alike to Slurm."""

    def __init__(self, flags: list[str], reports: "queue.Queue[Report]", *, has_head: bool) -> None:
        self._has_head = has_head
        command = ["srun", *flags, sys.executable, "-m", node.__name__]
        pipe = subprocess.PIPE
        self._srun = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment(), errors="replace")
        threading.Thread(target=self._listen, args=[reports], daemon=True).start()

    def tell(self, message: object) -> None:
        assert self._srun.stdin is not None
        with suppress(BrokenPipeError):  # `_listen` reports its end
            print(json.dumps(message), file=self._srun.stdin, flush=True)

    def close(self) -> None:
        assert self._srun.stdin is not None
        with suppress(BrokenPipeError):
            self._srun.stdin.close()

    def wait(self) -> None:
        try:
            self._srun.wait(END_SECONDS)
        except subprocess.TimeoutExpired:
            self._srun.terminate()  # it then has Slurm kill its tasks

    def _listen(self, reports: "queue.Queue[Report]") -> None:
        for line in self._srun.stdout or ():
            if line.startswith(node.REPORT):
                reports.put(json.loads(line.removeprefix(node.REPORT)))
            else:
                print(line, end="", flush=True)
        reports.put({"ended": f"srun ended with exit code {self._srun.wait()}", "is_head": self._has_head})


def main(folder: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if not (plan := read(folder, PLAN)):  # Slurm starts a job in /tmp if its folder is missing
        sys.exit(f"{folder} is no cluster's folder")
    reports: queue.Queue[Report] = queue.Queue()
    try:
        with ExitStack() as running:
            _hold(folder, plan, _start(plan, reports, running), reports)
    except RollmarkError as error:
        sys.exit(str(error))
    finally:
        if is_kept(folder):  # so nobody will come to read its log
            shutil.rmtree(folder, ignore_errors=True)
        write(folder, ENDED, True)


def _start(plan: dict[str, Any], reports: "queue.Queue[Report]", running: ExitStack) -> list[JobStep]:
    job_id = plan["borrowed"] or os.environ.get("SLURM_JOB_ID", "")
    shares = [host for job in show_job(job_id) for host in job.hosts()]
    addresses = node_addresses([host.name for host in shares])
    steps: list[JobStep] = []
    running.callback(_end, steps)
    for wanted in plan["steps"]:
        own = (host for host in shares if (host.component or 0) == wanted["component"])
        hosts = [host for host in own if host.name in wanted.get("hosts", [host.name])]
        count = sum(group["count"] for group in wanted["nodes"])
        if len(hosts) != count:
            raise InfraError(
                f"Slurm's job {job_id} has {len(hosts)} of the {count} nodes that were asked for"
            )
        flags = [f"--jobid={job_id}", f"--job-name={JOB_PREFIX}{plan['name']}"]
        if hosts[0].component is not None:
            flags.append(f"--het-group={wanted['component']}")
        flags += [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
        flags += [f"--nodelist={','.join(host.name for host in hosts)}"]
        # Each task gets all that the job has on its node, even if the runner's own step holds that.
        flags += ["--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
        flags += ["--kill-on-bad-exit=0", "--wait=0"]  # a test may lose a node, and go on
        groups = (group for group in wanted["nodes"] for _ in range(group["count"]))
        nodes = {
            host.name: {**group, "address": addresses[host.name], "memory": host.memory}
            for host, group in zip(hosts, groups, strict=True)
        }
        head = None if steps else hosts[0].name
        steps.append(JobStep(flags, reports, has_head=bool(head)))
        steps[-1].tell({"token": plan["token"], "nodes": nodes, "head": head})
    return steps


def _hold(folder: Path, plan: dict[str, Any], steps: list[JobStep], reports: "queue.Queue[Report]") -> None:
    missing = sum(group["count"] for step in plan["steps"] for group in step["nodes"])
    head: Report = {}
    while _is_leased(folder):
        try:
            report = reports.get(timeout=1)
        except queue.Empty:
            continue
        if "ended" in report:
            if missing or report["is_head"]:
                raise InfraError(report["ended"])
            continue
        if not head:
            head = report
            for step in steps:
                step.tell(head["address"])
        missing -= 1
        if not missing:
            write(folder, READY, head)


def _is_leased(folder: Path) -> bool:
    try:
        return time.time() < (deadline_of(folder) or 0)
    except OSError:  # a shared disk that stumbles is no reason to end a test; the time limit still holds
        return True


def _end(steps: list[JobStep]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for step in steps:
        step.close()
    for step in steps:
        step.wait()


if __name__ == "__main__":
    main(Path.cwd())

"""Waits for a job to leave Slurm's queue, and says what became of one that no longer runs."""

import re
import time

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.slurm.commands import SlurmJob, show_job
from rollmark.errors import InfraError, UsageError
from rollmark.system.deadline import Deadline

TIME_HINT = "ask for less with ROLLMARK_SLURM_TIME, or `time` under `backends: {slurm: …}` in the template"
# Not PartitionConfig, which Slurm says at first also of a partition that is only down for now.
_NEVER_STARTS = re.compile(
    "PartitionTimeLimit|BadConstraints|Invalid(Account|QOS)|NotAllowed|Max.*Per(Job|Node)"
    "|MaxMemPerLimit|QOSMin|DependencyNeverSatisfied"
)
_FATES = {
    "CANCELLED": "was cancelled",
    "COMPLETED": "has ended",
    "COMPLETING": "is being ended",
    "NODE_FAIL": "lost a node",
    "OUT_OF_MEMORY": "ran out of memory",
    "PREEMPTED": "was preempted",
    "SUSPENDED": "was suspended",
    "TIMEOUT": "reached its time limit",
}


def wait_in_queue(job_id: str, request: ClusterRequest, timeout: float) -> None:
    """Returns once the job has left it, to run or to fail at once."""
    began, said = time.monotonic(), ""
    deadline = Deadline(timeout)
    while (reason := _reason_to_wait(job_id)) is not None:
        if _NEVER_STARTS.search(reason):
            raise UsageError(with_hint(f"Slurm will never start the job: {reason}"))
        if deadline.passed:
            raise InfraError(f"Slurm's job {job_id} was still in the queue after {timeout:g} s ({reason})")
        if reason and reason != said:
            request.note(f"{request.name} waits in Slurm's queue as job {job_id} ({reason})")
            said = reason
        # Ever less often, since one controller answers all the site's users.
        request.wait_for(lambda: deadline.passed, min(30, 0.5 + (time.monotonic() - began) / 10))
    if any(job.state == "CANCELLED" for job in job_if_known(job_id) or []):
        raise InfraError(f"Slurm's job {job_id} was cancelled before it started")


def job_if_known(job_id: str) -> list[SlurmJob] | None:
    """None while the controller is down, which does a job no harm."""
    try:
        return show_job(job_id)
    except InfraError:
        return None


def settled_job(job_id: str) -> list[SlurmJob]:
    """Slurm shows why a job ended only once it is no longer COMPLETING."""
    for _ in range(5):
        components = show_job(job_id)
        if all(job.state != "COMPLETING" for job in components):
            break
        time.sleep(1)
    return components


def with_hint(problem: str) -> str:
    return f"{problem}; {TIME_HINT}" if re.search("TimeLimit|MaxWall|time limit", problem) else problem


def fate_of(job_id: str, components: list[SlurmJob], since: float) -> str | None:
    """None if it has run undisturbed since that epoch time."""
    fates = [] if components else ["has ended"]
    for job in components:
        if job.preempted:  # it may run on for its grace time, but its processes have been signalled
            fates.append(_FATES["PREEMPTED"])
        elif job.state != "RUNNING":
            fates.append(_FATES.get(job.state, f"is in the state {job.state}"))
        elif job.suspended_at and job.suspended_at > since - 1:
            fates.append(_FATES["SUSPENDED"])
    if _FATES["PREEMPTED"] in fates:  # which is why its other components are cancelled
        fates = [_FATES["PREEMPTED"]]
    return f"Slurm's job {job_id} {fates[0]}" if fates else None


def _reason_to_wait(job_id: str) -> str | None:
    try:
        waiting = [job for job in show_job(job_id) if job.state in ("PENDING", "CONFIGURING")]
    except InfraError as error:  # a restart of the controller must not cost the job its place
        return str(error)
    return (
        ", ".join(dict.fromkeys(job.reason for job in waiting if job.reason != "None")) if waiting else None
    )

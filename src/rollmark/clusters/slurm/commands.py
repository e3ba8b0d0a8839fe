"""Calls to Slurm's programs, and what their answers mean. They read text, since JSON needs a plugin."""

import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from rollmark.clusters.inheriting import with_absolute_python_path
from rollmark.clusters.programs import ask, require_programs, retry_while_busy
from rollmark.errors import InfraError, UsageError

SLURM_TIMEOUT = 120
JOB_PREFIX = "rollmark:"  # of the name of every job and step of ours
_OURS_TO_FIX = re.compile(
    "[Ii]nvalid|unrecognized option|not available|not be satisfied|not permitted|than permitted|[Dd]enied"
    "|configuration (file|source)|No partition specified|PerJob|PerNode|MaxWall|MaxMemPer|QOSMin"
)
_BUSY = re.compile(
    "timed out|did not answer|unable to contact|connection (refused|reset)|zero bytes|try again", re.I
)
# These change what Slurm's programs do, or describe the job that we are in and not the one that we start.
_NOT_INHERITED = re.compile(
    "SLURM_(?!CONF|JWT)|SLURMD_|SQUEUE_|SCANCEL_|SCONTROL_|SRUN_|(CUDA|ROCR)_VISIBLE_DEVICES$"
    "|SBATCH_(ARRAY_INX|CLUSTERS|WAIT)$"
)


@dataclass(frozen=True)
class SlurmHost:
    """A job's share of one of Slurm's nodes."""

    name: str
    cpus: int
    gpus: int
    memory: int  # MiB; 0 where Slurm does not count it
    component: int | None  # of a heterogeneous job


@dataclass(frozen=True)
class SlurmJob:
    """A job, or one component of a heterogeneous job."""

    state: str
    reason: str
    ends_at: float | None
    preempted: bool
    suspended_at: float | None  # or resumed, whichever was last
    text: str

    def hosts(self) -> list[SlurmHost]:
        component = re.search(r"\bHetJobOffset=(\d+)", self.text)
        shares = re.findall(r"^\s+Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+) GRES=(.*)", self.text, re.MULTILINE)
        return [
            SlurmHost(name, _count(cpu_ids), _gpus(gres), int(memory), component and int(component[1]))
            for names, cpu_ids, memory, gres in shares
            for name in slurm("scontrol", "show", "hostnames", names).split()
        ]


@dataclass(frozen=True)
class OwnJob:
    id: str
    state: str
    ends_at: float | None
    cluster: str
    folder: str


def environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
    return with_absolute_python_path(inherited)


def slurm(program: str, *arguments: str, stdin: str = "", **options: Any) -> str:
    """Asks a busy controller again. A submission is not repeated, since it may have arrived."""
    submits = program == "sbatch" and "--test-only" not in arguments
    call = partial(_call, program, *arguments, stdin=stdin, **options)
    return call() if submits else retry_while_busy(call, _BUSY)


def check_chosen_cluster() -> None:
    """A job's nodes must share our disk and network, and every later command must find the job again."""
    for variable in ("SLURM_CLUSTERS", "SBATCH_CLUSTERS"):
        if chosen := os.environ.get(variable, "").strip():
            named = re.search(r"^ClusterName\s*=\s*(\S+)", slurm("scontrol", "show", "config"), re.MULTILINE)
            own = named[1] if named else "its own cluster"
            if chosen.lower() != own.lower():
                raise UsageError(
                    f"{variable} asks for {chosen}, and Rollmark submits only to the cluster that it runs on "
                    f"({own}). Run it on a login node of that cluster, or unset {variable}"
                )


def _call(program: str, *arguments: str, stdin: str, **options: Any) -> str:
    require_programs("slurm", program)
    epoch_times = {} if program == "sbatch" else {"SLURM_TIME_FORMAT": "%s"}
    command = [program, *arguments]
    done = ask("Slurm", command, stdin, SLURM_TIMEOUT, env=environment() | epoch_times, **options)
    if done.returncode == 0:
        return done.stdout
    lines = (re.sub(f"^({program}: |error: )+", "", line) for line in done.stderr.splitlines())
    reason = "; ".join(dict.fromkeys(filter(None, lines)))[:1000] or done.stdout[:1000]
    raise (UsageError if _OURS_TO_FIX.search(reason) else InfraError)(f"{program}: {reason}")


def show_job(job_id: str) -> list[SlurmJob]:
    """Its components. There are none once Slurm has forgotten it, some minutes after its end."""
    try:
        output = slurm("scontrol", "--details", "show", "job", job_id)
    except UsageError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    return [_job(text) for text in re.split(r"^(?=JobId=)", output, flags=re.MULTILINE) if text.strip()]


def own_jobs() -> list[OwnJob]:
    """This user's jobs that Rollmark submitted, and that have not begun to end."""
    live = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED"
    jobs: dict[str, OwnJob] = {}
    for line in slurm("squeue", "--me", "--all", "--noheader", live, "--format=%i|%T|%e|%j|%Z").splitlines():
        match line.split("|", 4):
            case [component, state, end, name, folder] if name.startswith(JOB_PREFIX):
                job_id = component.partition("+")[0]
                ends_at = None if state == "PENDING" else _time(end)
                jobs.setdefault(job_id, OwnJob(job_id, state, ends_at, name.removeprefix(JOB_PREFIX), folder))
    return list(jobs.values())


def node_addresses(names: list[str]) -> dict[str, str]:
    """The name or address at which Slurm itself reaches each."""
    output = slurm("scontrol", "--all", "--oneliner", "show", "nodes", ",".join(names))
    return dict(re.findall(r"^NodeName=(\S+).*? NodeAddr=(\S+)", output, re.MULTILINE))


def _job(text: str) -> SlurmJob:
    def value(key: str) -> str:
        found = re.search(rf"\s{key}=(\S*)", text.partition("\n")[2])  # the first line holds the job's name
        return found[1] if found else ""

    return SlurmJob(
        state=value("JobState"),
        reason=value("Reason"),
        ends_at=_time(value("EndTime")),
        preempted=bool(_time(value("PreemptTime"))),
        suspended_at=_time(value("SuspendTime")),
        text=text,
    )


def _time(text: str) -> float | None:
    return float(text) if text.isdecimal() else None


def _count(ranges: str) -> int:
    """Of ids that are written as `0-3,8`."""
    bounds = (part.split("-") for part in ranges.split(","))
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in bounds)


def _gpus(gres: str) -> int:
    """From `gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:4)`."""
    return sum(map(_count, re.findall(r"(?:^|,)gpu\b[^(,]*\(IDX:([\d,-]+)\)", gres)))

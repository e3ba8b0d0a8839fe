"""What is asked of Slurm, and how its answers are read. No Slurm runs here."""

import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace

import pytest
from hypothesis import given

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.slurm import commands, folder
from rollmark.clusters.slurm.backend import SlurmBackend
from rollmark.clusters.slurm.plan import components, sbatch_arguments
from rollmark.clusters.slurm.ray_node import gpu_ids, memory_sizes
from rollmark.clusters.slurm.waits import fate_of, wait_in_queue
from rollmark.errors import InfraError, UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import request, shapes
from tests.clusters.programs import write_program

JOB = """\
JobId=7 HetJobId=7 HetJobOffset=1 JobName=a JobState=FAILED
   JobState={state} Reason=None Dependency=(null)
   StartTime=1000 EndTime=9000 Deadline=N/A
   {preempted}
   SuspendTime={suspended} SecsPreSuspend=0
     Nodes=a[1-2] CPU_IDs=0-3,8 Mem=4000 GRES=gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:4),tmp:5(CNT:5)
     Nodes=b CPU_IDs=5 Mem=0 GRES=
"""


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def answer(state="RUNNING", preempted="", suspended="None"):
        job = JOB.format(state=state, preempted=preempted, suspended=suspended)
        hostnames = 'case $3 in a*) echo a1 a2;; *) echo "$3";; esac'
        write_program(
            tmp_path / "scontrol", f"if [ $2 = hostnames ]; then {hostnames}; else echo '{job}'; fi"
        )
        return commands.show_job("7")

    return answer


@given(shapes())
def test_the_job_holds_every_node_at_its_size_and_asks_for_the_scarcest_first(shape):
    parts = components(ClusterRequest(shape, Software(), 60))

    counts = Counter()
    for part in parts:
        flags = dict(flag.partition("=")[::2] for flag in part["sbatch"])
        assert int(flags["--nodes"]) == sum(nodes["count"] for nodes in part["nodes"]) > 0
        for nodes in part["nodes"]:
            counts[nodes["name"]] += nodes["count"]
            assert flags["--cpus-per-task"] == str(nodes["cpus"])
            assert flags.get("--gres", "gpu:0") == f"gpu:{nodes['gpus']}"
    assert counts.total() == shape.maximum.nodes
    assert all(group.min_nodes <= counts[group.name] <= group.max_nodes for group in shape.groups)
    gpus = [part["nodes"][0]["gpus"] for part in parts]
    assert gpus == sorted(gpus, reverse=True)


def test_nodes_that_are_alike_make_a_plain_job():
    keys = {"slurm": {"gpu_type": "h100", "sbatch": "--gres=tmp:1 --exclusive", "time": "90m"}}
    head = NodeGroup("head", 8, 2, backends=keys)

    arguments = sbatch_arguments(components(request(replace(head, name="worker"), head=head)))

    assert arguments[:5] == [
        "--nodes=2",
        "--cpus-per-task=8",
        "--gres=gpu:h100:2,tmp:1",
        "--exclusive",
        "--time=90",
    ]
    assert ":" not in arguments


@pytest.mark.parametrize("software", [Software(ray_version="2.9.0"), Software(python="3.99")])
def test_a_version_that_the_nodes_would_not_run_is_refused(software):
    with pytest.raises(UsageError, match="Rollmark's own environment, which has"):
        SlurmBackend().render(request(software=software))


def test_a_jobs_share_of_each_node_is_read(scontrol):
    (job,) = scontrol()

    shares = [(host.name, host.cpus, host.gpus, host.memory, host.component) for host in job.hosts()]

    assert shares == [("a1", 5, 3, 4000, 1), ("a2", 5, 3, 4000, 1), ("b", 1, 0, 0, 1)]


@pytest.mark.parametrize(
    ("job", "fate"),
    [
        ({}, None),
        ({"preempted": "PreemptEligibleTime=1000 PreemptTime=None", "suspended": "1500"}, None),
        ({"preempted": "PreemptEligibleTime=1000 PreemptTime=3000"}, "was preempted"),  # in its grace time
        ({"suspended": "2500"}, "was suspended"),  # and resumed, so its timings are worth nothing
        ({"state": "NODE_FAIL"}, "lost a node"),
        ({"state": "PENDING"}, "is in the state PENDING"),
    ],
)
def test_what_became_of_a_job_during_an_attempt(scontrol, job, fate):
    assert fate_of("7", scontrol(**job), since=2000) == (fate and f"Slurm's job 7 {fate}")


@pytest.mark.parametrize(
    ("said", "error"),
    [
        (
            "Batch job submission failed: Invalid account or account/partition combination specified",
            UsageError,
        ),
        ("QOSMaxGRESPerJob", UsageError),
        ("QOSMinGRES", UsageError),
        ("QOSMaxSubmitJobPerUserLimit", InfraError),
        ("Batch job submission failed: Unable to contact slurm controller (connect failure)", InfraError),
    ],
)
def test_only_what_a_retry_may_cure_is_an_infrastructure_fault(tmp_path, monkeypatch, said, error):
    monkeypatch.setenv("PATH", str(tmp_path))
    write_program(tmp_path / "sbatch", f"echo 'sbatch: error: {said}' >&2; exit 1")

    with pytest.raises(error) as raised:
        commands.slurm("sbatch")

    assert str(raised.value) == f"sbatch: {said}"


def test_a_controller_that_restarts_does_not_cost_the_place_in_the_queue(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    once = f"[ -e {tmp_path}/asked ] || {{ : >{tmp_path}/asked; echo no controller >&2; exit 1; }}"
    write_program(tmp_path / "scontrol", f"{once}; printf 'JobId=7\\n JobState=RUNNING'")
    notes = []

    wait_in_queue("7", request(name="trial", note=notes.append), 60)

    assert notes == ["trial waits in Slurm's queue as job 7 (scontrol: no controller)"]


@pytest.mark.parametrize(("command", "calls"), [("scontrol", 3), ("sbatch --test-only", 3), ("sbatch", 1)])
def test_a_busy_controller_is_asked_again_but_never_given_a_job_twice(tmp_path, monkeypatch, command, calls):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("rollmark.clusters.programs.RETRY_SECONDS", (0,) * 5)
    busy = "echo 'Socket timed out on send/recv operation' >&2; exit 1"
    script = f"echo >>{tmp_path}/calls; [ $(wc -l <{tmp_path}/calls) = 3 ] || {{ {busy}; }}"
    write_program(tmp_path / command.split()[0], script)

    with pytest.raises(InfraError) if calls == 1 else nullcontext():
        commands.slurm(*command.split())

    assert (tmp_path / "calls").read_text() == "\n" * calls


@pytest.mark.parametrize(
    ("reason", "error"),
    [
        *((reason, UsageError) for reason in ("QOSMinGRES", "QOSMaxCpuPerJobLimit", "MaxMemPerLimit")),
        *((reason, InfraError) for reason in ("QOSMaxJobsPerUserLimit", "QOSGrpMemLimit", "Priority")),
    ],
)
def test_only_a_reason_that_can_clear_is_waited_for(tmp_path, monkeypatch, reason, error):
    monkeypatch.setenv("PATH", str(tmp_path))
    write_program(tmp_path / "scontrol", f"printf 'JobId=7\\n JobState=PENDING Reason={reason}'")

    with pytest.raises(error, match=reason):
        wait_in_queue("7", request(), 0)


@pytest.mark.parametrize("variable", ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"])
def test_a_job_for_another_cluster_is_not_sent_to_this_one(tmp_path, monkeypatch, variable):
    monkeypatch.setenv("PATH", str(tmp_path))
    write_program(tmp_path / "scontrol", "echo 'ClusterName             = smp'")
    monkeypatch.setenv(variable, "smp")
    commands.check_chosen_cluster()
    monkeypatch.setenv(variable, "gpu")

    with pytest.raises(UsageError, match=rf"{variable} asks for gpu.*\(smp\)"):
        SlurmBackend().up(request())


def test_the_users_filters_and_the_job_that_we_are_in_do_not_reach_slurm(monkeypatch):
    harmful = {
        "SQUEUE_PARTITION",
        "SCANCEL_INTERACTIVE",
        "SLURM_CPU_BIND",
        "SBATCH_WAIT",
        "CUDA_VISIBLE_DEVICES",
    }
    needed = {"SLURM_CONF", "SBATCH_ACCOUNT", "LD_LIBRARY_PATH"}
    for name in harmful | needed:
        monkeypatch.setenv(name, "1")

    assert commands.environment().keys() & (harmful | needed) == needed


def test_a_node_offers_only_the_gpus_and_memory_that_slurm_gave_it(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert (gpu_ids(0), gpu_ids(2)) == ([], ["2", "5"])
    with pytest.raises(SystemExit, match=r"asks for 3 GPUs.* names 2"):
        gpu_ids(3)
    assert sum(memory_sizes(2**30, 64).values()) <= 2**30 + 80 * 2**20


def test_a_cluster_outlasts_a_silent_runner_only_if_it_is_kept(tmp_path):
    later = time.time() + 9000
    folder.write(tmp_path, folder.HEARTBEAT, 1000)

    deadlines = []
    for is_kept in (False, True):
        folder.write(tmp_path, folder.LEASE, {"expires_at": later, "outlives_owner": is_kept})
        deadlines.append(folder.deadline_of(tmp_path))

    assert deadlines == [1000 + folder.SILENCE_SECONDS, later]

"""Real Slurm and real Ray, on two nodes."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx
import psutil
import pytest

from rollmark.clusters.slurm.backend import SlurmBackend
from rollmark.clusters.slurm.folder import all_folders
from rollmark.errors import InfraError, UsageError
from rollmark.suite.shape import NodeGroup
from rollmark.system.processes import is_running
from tests.clusters.builders import request
from tests.clusters.slurm.site import ADDRESSES, cancel_all, hold, queue, slurm, slurm_site
from tests.clusters.ssh.test_hosts import EXPERIMENT
from tests.support import ROLLMARK, rollmark, rollmark_json, wait_until

pytestmark = [pytest.mark.integration, pytest.mark.slow]

TEMPLATES = {
    "one.yaml": "head_node: {resources: {CPU: 1}}",
    "two.yaml": """
head_node: {resources: {CPU: 2}}
worker_nodes: [{name: sampler, resources: {CPU: 2, far: 1}, min_nodes: 1, max_nodes: 1}]
""",
    "unlike.yaml": """
backends: {slurm: {partition: short, time: 20m, account: lab}}
head_node: {resources: {CPU: 3}}
worker_nodes:
  - name: learner
    resources: {CPU: 2, GPU: 1, far: 1}
    min_nodes: 1
    max_nodes: 1
    backends: {slurm: {partition: main, gpu_type: toy, memory: 3G}}
""",
}
LOOK = """
import json, os, pathlib, ray

def look():
    return [os.environ[name] for name in ("SLURMD_NODENAME", "SLURM_JOB_PARTITION", "CUDA_VISIBLE_DEVICES")]

ray.init()
far = ray.remote(resources={"far": 1}, num_gpus=ray.cluster_resources().get("GPU", 0))(look)
found = {"nodes": [look(), ray.get(far.remote())]}
pathlib.Path(os.environ["TEST_OUTPUT_JSON"]).write_text(json.dumps(found))
"""
# The first time it hangs, with a child that hides, and takes a signal for a reason to report success.
HANGS_ONCE = """
if [ ! -e {busy} ]; then
  trap 'exit 0' TERM
  env -u RAY_TMPDIR setsid sleep 9999 &
  touch {busy}
  while :; do sleep 0.1; done
fi
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    with pytest.MonkeyPatch.context() as patch, slurm_site(folder, patch):
        yield folder


@pytest.fixture
def project(site, tmp_path):
    """Afterwards there must be no job, process or folder."""
    for name, text in {**TEMPLATES, "look.py": LOOK, "experiment.yaml": EXPERIMENT}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "hangs_once.sh").write_text(HANGS_ONCE.format(busy=tmp_path / "busy"))
    yield tmp_path
    try:
        wait_until(lambda: not (queue() or processes(site) or all_folders()), 60, "nothing to be left")
    finally:
        cancel_all()


def processes(site):
    """All that descend from the tests' commands or from Slurm's jobs, however they were detached."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            ours = process.environ().get("SLURM_CONF") == str(site / "slurm.conf")
            if (
                ours
                and is_running(process)
                and process.name() not in ("slurmctld", "slurmd", "slurmscriptd", "munged")
            ):
                found.append(process)
    return found


def temp_folders(site):
    return {Path(folder) for one in processes(site) if (folder := environment_of(one).get("RAY_TMPDIR"))}


def environment_of(process):
    with suppress(psutil.Error):
        return process.environ()
    return {}


def write_suite(project, template, **scripts):
    cluster = {"compute_template": template}
    runs = {name: run if isinstance(run, dict) else {"script": run} for name, run in scripts.items()}
    suite = [{"name": name, "cluster": cluster, "run": {"timeout": 800, **run}} for name, run in runs.items()]
    (project / "release_tests.yaml").write_text(json.dumps(suite))


def start_run(project):
    command = [*ROLLMARK, "run", "--on", "slurm", "--json"]
    return subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True)


def wait_until_busy(project, runner):
    wait_until(lambda: (project / "busy").exists() or runner.poll() is not None, 400, "the script")
    assert runner.poll() is None


@pytest.mark.timeout(1200)
def test_a_suite_learns_over_both_nodes_of_one_job(project):
    client = "python -c 'import ray; ray.init(); assert len(ray.nodes()) == 2'"
    write_suite(
        project,
        "two.yaml",
        look="python look.py",
        client={"script": client, "use_connect": True},
        learning="python -m rollmark learn experiment.yaml",  # takes three CPUs, and a node has two
    )
    proxy = {"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": "", "no_proxy": ""}  # as on many a login node
    before = slurm("squeue", "--noheader", "--states=all", "--format=%A").split()

    look, _, learning = rollmark_json("run", "--on", "slurm", cwd=project, env=proxy, timeout=1100)

    assert look["result"]["nodes"] == [["n1", "main", ""], ["n2", "main", ""]]
    assert (learning["status"], len(learning["attempts"])) == ("passed", 1)
    assert learning["cluster"]["hardware"].startswith("slurm: 2 nodes, 4 CPUs")
    assert "scaled" not in json.dumps(learning["result"])
    jobs = slurm("squeue", "--noheader", "--states=all", "--format=%A %T").splitlines()
    assert [job.split()[1] for job in jobs if job.split()[0] not in before] in (["COMPLETED"], ["COMPLETING"])


def test_unlike_nodes_get_their_own_partitions_and_gpus(project):
    write_suite(project, "unlike.yaml", look="python look.py")

    (record,) = rollmark_json("run", "--on", "slurm", cwd=project, timeout=500)

    assert record["result"] == {"nodes": [["n1", "short", ""], ["n2", "main", "0"]]}
    assert slurm("squeue", "--noheader", "--states=all", "--partition=short", "--format=%a") == "lab"
    assert [record["cluster"][key] for key in ("nodes", "cpus", "gpus")] == [2, 5, 1]


@pytest.mark.parametrize("fate", ["cancelled", "preempted"])
def test_a_job_that_is_taken_away_is_neither_a_failure_nor_a_pass(site, project, fate):
    write_suite(project, "one.yaml", hangs="sh hangs_once.sh")
    with start_run(project) as runner:
        wait_until_busy(project, runner)
        (job,), folders = queue(), temp_folders(site)
        if fate == "cancelled":
            slurm("scancel", job)
        else:
            slurm(
                "sbatch",
                "--partition=urgent",
                "--nodes=2",
                "--exclusive",
                "--output=/dev/null",
                "--wrap=true",
            )
        (record,) = json.loads(runner.communicate()[0])

    lost, retried = record["attempts"]
    assert (lost["status"], lost["reason"]) == ("infra_error", f"Slurm's job {job} was {fate}")
    assert retried["status"] == "passed"
    assert folders and not any(folder.exists() for folder in folders)


def test_a_killed_runner_leaves_nothing(site, project):
    write_suite(project, "two.yaml", hangs="sh hangs_once.sh")
    with start_run(project) as runner:
        wait_until_busy(project, runner)
        folders = temp_folders(site)

        runner.kill()

    wait_until(lambda: not queue() and not processes(site), 90, "the job to end")
    assert len(folders) == 2
    assert not any(folder.exists() for folder in folders)
    assert "recorded hangs as infra_error" in rollmark("history", cwd=project).stderr


def test_a_runner_that_is_killed_in_the_queue_leaves_no_job(project):
    theirs = hold("--nodes=2", "--exclusive")
    wait_until(lambda: queue("%T") == ["RUNNING"], 60, "their job")
    write_suite(project, "two.yaml", never="true")
    with start_run(project) as runner:
        wait_until(lambda: "PENDING" in queue("%T"), 120, "our job")

        runner.kill()

    wait_until(lambda: queue() == [theirs], 60, "only their job to be left")
    slurm("scancel", theirs)


def test_time_in_the_queue_is_not_charged_and_clusters_share_a_node(site, project):
    theirs, backend, notes = hold("--nodes=2", "--exclusive"), SlurmBackend(), []
    wait_until(lambda: queue("%T") == ["RUNNING"], 60, "their job")
    on_n1 = NodeGroup("head", 1, backends={"slurm": {"sbatch": ["--nodelist=n1"]}})
    impatient = replace(on_n1, backends={"slurm": {"queue_timeout": "3s"}})
    with pytest.raises(InfraError, match="still in the queue after 3 s"):
        backend.up(request(head=impatient, start_timeout=0.1))

    with ThreadPoolExecutor() as pool:
        launches = [pool.submit(backend.up, request(head=on_n1, note=notes.append)) for _ in range(2)]
        wait_until(lambda: len(notes) >= 2, 60, "a word of the queue")
        slurm("scancel", theirs)
        left_the_queue = time.time()
    clusters = [launch.result() for launch in launches]

    try:
        assert "waits in Slurm's queue as job" in notes[0]
        assert all(cluster.expires_at > left_the_queue + 600 for cluster in clusters)
        for cluster, other in (clusters, reversed(clusters)):
            url = cluster.details["dashboard_url"]
            assert url.startswith(f"http://{ADDRESSES['n1']}:")
            assert [status_at(url, one.token) for one in (cluster, other)] == [200, 403]
            assert cluster.token not in slurm(
                "scontrol", "write", "batch_script", cluster.details["job"], "-"
            )
            assert not any(cluster.token in " ".join(one.cmdline()) for one in processes(site))
        # Without this file, Ray's API server would ask cloud metadata services where it runs.
        servers = [one for one in processes(site) if any(w.endswith("/dashboard.py") for w in one.cmdline())]
        assert [Path(one.environ()["HOME"], "ray_bootstrap_config.yaml").exists() for one in servers] == [
            True
        ] * 2
        backend.down(clusters[0])
        assert status_at(clusters[1].details["dashboard_url"], clusters[1].token) == 200
    finally:
        for cluster in clusters:
            backend.down(cluster)


def status_at(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.get(f"{url}/api/jobs/", headers=headers, trust_env=False, timeout=60).status_code


def test_inside_an_allocation_it_takes_those_nodes_and_never_cancels_it(project):
    write_suite(project, "two.yaml", look="python look.py")
    run = f"{' '.join(ROLLMARK)} run --on slurm --json >records.json 2>errors; touch done"
    # The runner's own step holds every CPU, as an interactive shell's does.
    script = f"srun --ntasks=2 -c3 sh -c '[ $SLURM_PROCID = 1 ] || {{ {run}; }}'; sleep 3000"
    flags = ["--nodes=2", "--ntasks=2", "--cpus-per-task=3", f"--chdir={project}"]
    job = slurm("sbatch", "--parsable", *flags, f"--wrap={script}")

    wait_until((project / "done").exists, 500, "the run")

    (record,) = json.loads(
        (project / "records.json").read_text() or pytest.fail((project / "errors").read_text())
    )
    assert record["result"]["nodes"] == [["n1", "main", ""], ["n2", "main", ""]]
    assert queue("%i %T") == [f"{job} RUNNING"]
    inside = {"SLURM_JOB_ID": job}
    rollmark_json("cluster", "up", "one.yaml", "--on", "slurm", "--name", "guest", cwd=project, env=inside)
    assert [one["name"] for one in rollmark_json("cluster", "list", "--on", "slurm")] == ["guest"]
    rollmark_json("cluster", "down", "guest", "--on", "slurm", env=inside)
    assert slurm("squeue", "--steps", "--noheader", "--format=%j").split() == ["batch"]
    (project / "two.yaml").write_text("head_node: {resources: {CPU: 4}}")
    refused = rollmark("run", "--on", "slurm", cwd=project, env=inside)
    assert refused.returncode == 2
    assert "there are n1 (3 CPUs), n2 (3 CPUs)" in " ".join(refused.stderr.split())
    assert queue("%i %T") == [f"{job} RUNNING"]
    slurm("scancel", job)


def test_reap_ends_only_our_expired_jobs(project, monkeypatch):
    theirs = hold("--job-name=rollmark-lookalike", "--hold")
    monkeypatch.setenv("ROLLMARK_SLURM_SBATCH", "--hold")
    backend, wanted = SlurmBackend(), [request(name="fresh"), request(name="old")]
    with ThreadPoolExecutor() as pool:
        launches = [pool.submit(backend.up, one) for one in wanted]
        try:
            wait_until(lambda: len(queue()) == 3, 60, "the jobs")
            (old,) = (folder for folder in all_folders() if folder.name.startswith("old"))
            (old / "lease.json").write_text('{"expires_at": 1, "outlives_owner": true}')

            elsewhere = {"ROLLMARK_HOME": str(project / "empty")}
            reaped = rollmark_json("cluster", "reap", "--on", "slurm", env=elsewhere)

            assert [cluster["name"] for cluster in reaped] == ["old"]
            assert sorted(queue("%j")) == ["rollmark-lookalike", "rollmark:fresh"]
            assert "was cancelled" in str(launches[1].exception(60))
        finally:
            for one in wanted:
                one.cancel.set()
    slurm("scancel", theirs)


@pytest.mark.parametrize(
    ("head", "problem"),
    [
        (NodeGroup("head", 1, backends={"slurm": {"partition": "nowhere"}}), "invalid partition"),
        (NodeGroup("head", 1, gpus=3), "not available"),
        (NodeGroup("head", 1, backends={"slurm": {"sbatch": "--exclusiv-e"}}), "unrecognized option"),
    ],
)
def test_what_can_never_start_is_refused(project, head, problem):
    (misfit,) = SlurmBackend().misfits([request(head=head)])

    assert problem in misfit
    with pytest.raises(UsageError, match=problem):
        SlurmBackend().up(request(head=head))


def test_a_job_that_slurm_would_queue_for_ever_is_refused(project):
    head = NodeGroup("head", 1, backends={"slurm": {"partition": "short", "time": "1h"}})

    with pytest.raises(UsageError, match=r"never start the job: PartitionTimeLimit; .*ROLLMARK_SLURM_TIME"):
        SlurmBackend().up(request(head=head))


def test_a_partition_that_is_down_is_waited_for(project):
    head = NodeGroup("head", 1, backends={"slurm": {"partition": "short", "queue_timeout": "8s"}})
    slurm("scontrol", "update", "PartitionName=short", "State=DOWN")
    try:
        with pytest.raises(InfraError, match=r"still in the queue after 8 s \(Partition"):
            SlurmBackend().up(request(head=head))
    finally:
        slurm("scontrol", "update", "PartitionName=short", "State=UP")


def test_a_node_that_cannot_start_is_quoted(project):
    worker = NodeGroup("worker", 1, resources={"CPU": 1})  # which Ray refuses among custom resources

    with pytest.raises(InfraError, match=r"(?s)Ray did not start.*'CPU'.*Ray ended on n2"):
        SlurmBackend().up(request(worker))

"""A cluster from `cluster up`, used by its name and, as somebody else's, by its URL."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

from rollmark.clusters import ray_api as dashboard
from rollmark.clusters import registry
from rollmark.clusters.targets import resolve_target
from rollmark.history.store.store import open_store
from rollmark.reports.progress import Progress
from rollmark.runner import runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest
from tests.runner.support import TWO_NODES, Runner, entry, project, statuses, stored
from tests.support import rollmark, rollmark_json, wait_until
from tests.system.wheels import write_wheel

pytestmark = pytest.mark.integration

BYSTANDER = """
import ray, sys
ray.init(namespace="theirs")
if sys.argv[1] == "make":
    ray.remote(type("A", (), {})).options(name="a", lifetime="detached").remote()
ray.get(ray.get_actor("a").__ray_ready__.remote())
"""


def cluster_names():
    return [cluster["name"] for cluster in rollmark_json("cluster", "list")]


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standing")
    (folder / "one.yaml").write_text("head_node: {instance_type: m5.large}")
    name = rollmark_json("cluster", "up", "one.yaml", "--lifetime", "15m", cwd=folder)["name"]
    cluster = registry.recall(name)
    try:
        assert name in cluster_names()
        assert rollmark("cluster", "up", "one.yaml", "--name", name, cwd=folder).returncode == 2
        yield cluster
        assert name in cluster_names()
    finally:
        rollmark("cluster", "down", name)
    assert name not in cluster_names()


def by_url(cluster, folder, *arguments, token=None):
    url = cluster.details["dashboard_url"]
    return Runner(folder, "--on", url, *arguments, env={"RAY_AUTH_TOKEN": token or cluster.token})


def test_a_restarted_runner_reattaches_and_does_not_run_the_test_again(standing, tmp_path):
    script = (
        f"echo began | tee -a {tmp_path}/runs; until test -e {tmp_path}/go; do sleep 0.1; done; echo ended"
    )
    folder = project(tmp_path / "project", [entry("t", script)])
    first = by_url(standing, folder)
    first.wait_for_log("began")
    first.process.kill()
    first.finish()
    assert "`rollmark run` reattaches" in rollmark("list", cwd=folder).stderr
    assert not [path for path in folder.rglob("*") if path.is_file() and standing.token in path.read_text()]

    (tmp_path / "go").touch()
    second = by_url(standing, folder).finish()
    assert [statuses(result) for result in second.results] == [["passed"]], second.stderr
    assert (tmp_path / "runs").read_text() == "began\n"
    assert rollmark("logs", "t", cwd=folder).stdout == "began\nended\n"
    assert [record.cluster.target for record in stored(folder).records()] == ["existing"]


@pytest.mark.slow
def test_only_what_our_job_made_is_removed(standing, tmp_path):
    tests = [
        entry("theirs", "env -u RAY_JOB_CONFIG_JSON_ENV_VAR python -u bystander.py make"),
        entry("litters", f"python litters.py {tmp_path}/pids"),
        entry("looks", f"python looks_for_litter.py {tmp_path}/pids && python bystander.py find"),
    ]
    folder = project(tmp_path / "project", tests)
    (folder / "bystander.py").write_text(BYSTANDER)
    run = by_url(standing, folder).finish()
    assert run.exit_code == 0, run.stderr
    assert (run.by_name["looks"]["result"]["actors"], run.by_name["looks"]["result"]["groups"]) == (0, 0)


@pytest.mark.slow
def test_missing_packages_reach_the_nodes(standing, tmp_path):
    keys = {"cluster": {"byod": {"pip": ["pyyaml", "./tiny-1-py3-none-any.whl"]}}}
    folder = project(
        tmp_path / "project", [entry("t", "python -c 'import tiny' && rollmark --version", keys)]
    )
    source = tmp_path / "tiny"
    source.mkdir()
    (source / "tiny.py").touch()
    (source / "pyproject.toml").write_text(
        "[project]\nname = 'tiny'\nversion = '1'\nrequires-python = '>=3'\n"
        "[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'"
    )
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "-w", folder, source], check=True)
    run = by_url(standing, folder).finish()
    assert run.exit_code == 0, run.stderr


@pytest.mark.slow
def test_an_install_that_hangs_ends_at_the_build_timeout(standing, tmp_path):
    test = entry("t", "true", {"cluster": {"byod": {"pip": ["./hangs"]}}}, build_timeout=10)
    folder = project(tmp_path / "project", [test])
    (package := folder / "hangs").mkdir()
    (package / "sleeper.py").write_text("import time\ntime.sleep(600)")
    (package / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'sleeper'\nbackend-path = ['.']"
    )
    result = by_url(standing, folder).finish().by_name["t"]
    assert result["status"] == "infra_error"
    assert "build_timeout" in result["reason"], result


@pytest.mark.slow
def test_every_node_installs_before_the_scripts_clock_starts(tmp_path):
    keys = {"cluster": {"byod": {"pip": [f"./{write_wheel(tmp_path, 'tiny', '1', {'tiny.py': ''}).name}"]}}}
    # Each node of a local cluster keeps its environments in a folder of its own, three above the job's.
    script = (
        "ls -d ../../../runtime_resources*/pip/*/virtualenv/lib/*/site-packages/tiny-1* | wc -l | grep -x 2"
    )
    folder = project(tmp_path, [entry("t", script, keys)])
    name = rollmark_json("cluster", "up", "two_nodes.yaml", "--lifetime", "15m", cwd=folder)["name"]
    try:
        run = by_url(registry.recall(name), folder).finish()
    finally:
        rollmark("cluster", "down", name)
    assert run.exit_code == 0, run.stderr
    phases = run.by_name["t"]["attempts"][0]["phases"]
    assert [phase["name"] for phase in phases][-2:] == ["install", "script"]


def test_a_skip_fails_only_under_no_skips(standing, tmp_path):
    script = """echo '{"rollmark": {"skipped_parts": {"atari": "no GPU"}}}' >$TEST_OUTPUT_JSON"""
    run = Runner(project(tmp_path, [entry("t", script)]), "--on", standing.name, "--no-skips").finish()
    assert (run.exit_code, run.by_name["t"]["status"]) == (1, "passed"), run.stderr
    assert "skipped atari: no GPU" in run.stderr


@pytest.mark.slow
def test_pruning_removes_old_jobs_files_from_the_cluster(standing, tmp_path):
    Runner(project(tmp_path, [entry("t", "echo hello")]), "--on", standing.name).finish()
    logs = Path(standing.details["folder"], "ray", "session_latest", "logs")
    jobs = sorted(path.name for path in logs.glob("rollmark/*"))
    assert jobs
    for options, pruned, left in (("1d", [], jobs), ("1s --dry-run", jobs, jobs), ("1s", jobs, [])):
        assert (
            rollmark_json("prune", "--on", standing.name, "--older-than", *options.split())["runs"] == pruned
        )
        assert sorted(path.name for path in logs.glob("rollmark/*")) == left
    assert rollmark("logs", "t", cwd=tmp_path).stdout == "hello\n"


def test_a_wrong_token_and_a_template_that_cannot_fit_are_refused_before_anything_starts(standing, tmp_path):
    folder = project(tmp_path, [entry("t", "true", {"cluster": {"compute_template": "two_nodes.yaml"}})])
    wrong = by_url(standing, folder, token="not-the-token").finish()
    assert (wrong.exit_code, "refused the token" in wrong.stderr) == (2, True)
    too_large = by_url(standing, folder).finish()
    assert too_large.exit_code == 2
    assert "needs 2 nodes, 8 CPUs, 1 GPU, and the cluster has 1 node, 2 CPUs" in too_large.stderr


def test_a_frozen_dashboard_gives_every_test_a_record(tmp_path, monkeypatch):
    monkeypatch.setattr(dashboard, "ANSWER_SECONDS", 0.3)
    tests = [PlannedTest(name, "true", 10, tmp_path) for name in "ab"]
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        target = resolve_target(f"http://user:password@127.0.0.1:{never_answers.getsockname()[1]}")
        with runner.Runner(target, open_store(str(tmp_path / "store")), Progress(Console())) as opened:
            records = opened.run_suite(tests, Snapshot())
    assert [(record.status, len(record.attempts)) for record in records] == [("infra_error", 1)] * 2
    assert "did not answer in time" in records[0].reason
    assert "password" not in records[0].model_dump_json()


@pytest.mark.slow
def test_a_failed_tests_cluster_is_kept_and_ends_itself(tmp_path):
    run = Runner(project(tmp_path, [entry("t", "false")]), "--keep-on-failure", "20s").finish()
    [name] = [word.strip("`,") for word in run.by_name["t"]["notes"][-1].split() if word.endswith("`,")]
    assert name in cluster_names()
    wait_until(lambda: name not in cluster_names(), 60, "the cluster's lifetime to end")
    run.assert_nothing_is_left()


@pytest.mark.slow
def test_wait_cluster_does_not_count_a_dead_node(tmp_path):
    script = f"python loses_a_node.py {tmp_path}/done; sleep 10; python wait_cluster.py 2 1; echo exit $?"
    test = entry("t", script, {"cluster": {"compute_template": "two.yaml"}}, strict=False)
    folder = project(tmp_path / "project", [test])
    (folder / "two.yaml").write_text(TWO_NODES)
    Runner(folder).finish()
    assert rollmark("logs", "t", cwd=folder).stdout.endswith("with 1 of 2 nodes alive.\nexit 1\n")

"""Nodes and runners that die, each on a real cluster of its own."""

import os
import signal
from pathlib import Path

import pytest

from rollmark.system.processes import is_running
from tests.runner.support import Runner, entry, project, statuses, stored
from tests.support import rollmark, wait_until

pytestmark = pytest.mark.integration

ON_TWO_NODES = {"cluster": {"compute_template": "two_nodes.yaml"}}


@pytest.mark.slow
def test_a_lost_node_is_an_infrastructure_fault_and_is_retried_on_a_new_cluster(tmp_path):
    test = entry("t", f"python loses_a_node.py {tmp_path}/done", ON_TWO_NODES)
    run = Runner(project(tmp_path / "project", [test])).finish()
    assert statuses(run.by_name["t"]) == ["infra_error", "passed"], run.stderr
    assert "was lost" in run.by_name["t"]["attempts"][0]["reason"]
    assert (run.exit_code, run.by_name["t"]["flaky"]) == (0, False)
    run.assert_nothing_is_left()


@pytest.mark.slow
def test_losing_the_scripts_own_node_every_time_exits_3_and_keeps_the_log(tmp_path):
    run = Runner(project(tmp_path, [entry("t", "python loses_its_own_node.py")])).finish()
    assert statuses(run.by_name["t"]) == ["infra_error", "infra_error"], run.stderr
    assert run.exit_code == 3
    assert "before the loss" in rollmark("logs", "t", cwd=tmp_path).stdout
    run.assert_nothing_is_left()


@pytest.mark.slow
def test_a_head_that_dies_before_the_job_starts_is_not_waited_for(tmp_path):
    folder, mark = project(tmp_path / "project", [entry("t", "true")]), tmp_path / "pending"
    # Ray's first process for the job imports this, so the job stays pending.
    (folder / "sitecustomize.py").write_text(
        f"import os, time\nif not os.path.exists({str(mark)!r}):\n"
        f"    time.sleep(5); open({str(mark)!r}, 'w'); time.sleep(600)"
    )
    run = Runner(folder)
    wait_until(mark.exists, 200, "the job to be pending")
    next(process for process, name in list(run.seen.items()) if name == "raylet").kill()
    attempts = run.finish().by_name["t"]["attempts"]
    assert [one["status"] for one in attempts] == ["infra_error", "passed"], run.stderr
    assert "the head node was lost" in attempts[0]["reason"]
    run.assert_nothing_is_left()


def test_ctrl_c_and_sigkill_of_two_runs_at_once(tmp_path):
    def start(name):
        tests = [entry("hangs", f"echo {name}; python hangs.py"), entry("never starts", "true")]
        return Runner(project(tmp_path / name, tests))

    interrupted, killed = start("interrupted"), start("killed")
    for run in (interrupted, killed):
        run.wait_for_log("hanging")

    os.killpg(interrupted.process.pid, signal.SIGINT)
    assert interrupted.finish().exit_code == 130
    assert [statuses(result) for result in interrupted.results] == [["cancelled"], []]
    assert [record.status for record in stored(interrupted.folder).records()] == ["cancelled"] * 2
    interrupted.assert_nothing_is_left()

    rollmark("list", cwd=killed.folder)
    assert not stored(killed.folder).records()  # a live run's debts are its own
    killed.process.kill()
    killed.finish().assert_nothing_is_left()
    assert rollmark("logs", "hangs", cwd=killed.folder).stdout == "killed\nhanging\n"
    assert [record.status for record in stored(killed.folder).records()] == ["infra_error", "cancelled"]


@pytest.mark.slow
def test_ctrl_c_while_the_cluster_starts(tmp_path):
    run = Runner(project(tmp_path, [entry("t", "true", ON_TWO_NODES)]))
    wait_until(lambda: "raylet" in list(run.seen.values()), 120, "a raylet")
    run.process.send_signal(signal.SIGTERM)
    assert run.finish().exit_code == 130
    assert run.by_name["t"]["status"] == "cancelled"
    run.assert_nothing_is_left()


@pytest.mark.slow
def test_a_large_template_is_scaled_down_and_its_wait_passes(tmp_path):
    large = {"cluster": {"compute_template": "large.yaml"}}
    folder = project(tmp_path, [entry("t", "true", large, prepare="python wait_cluster.py 16 600")])
    (folder / "wait_cluster.py").unlink()
    workers = "[{instance_type: m5.24xlarge, min_workers: 15, max_workers: 15}]"
    (folder / "large.yaml").write_text(
        f"head_node_type: {{instance_type: p3.16xlarge}}\nworker_nodes: {workers}"
    )
    run = Runner(folder, env={"CUDA_VISIBLE_DEVICES": ""}).finish()
    cluster = run.by_name["t"]["cluster"]
    assert run.exit_code == 0, run.stderr
    assert (cluster["nodes"], cluster["gpus"], cluster["scaled_down"]) == (6, 0, True)
    assert cluster["requested"] == {"nodes": 16, "cpus": 1504, "gpus": 8}
    assert "6 of 6 nodes are alive" in rollmark("logs", "t", cwd=folder).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "overlap"), [(8, True), (7, False)])
def test_tests_run_at_once_only_within_the_limits(tmp_path, limit, overlap):
    def meets(me, other):
        waits = (
            f"for i in $(seq {600 if overlap else 50}); do test -e {other} && exit; sleep 0.1; done; exit 1"
        )
        return entry(me.name, f"touch {me}; {waits}")

    a, b = tmp_path / "a", tmp_path / "b"
    folder = project(tmp_path / "project", [meets(a, b), meets(b, a)])
    run = Runner(folder, "--jobs", 2, "--max-cpus", limit).finish()
    assert sorted(result["status"] for result in run.results) == ["passed" if overlap else "failed", "passed"]
    run.assert_nothing_is_left()


@pytest.mark.slow
def test_the_autoscaler_adds_nodes_that_share_no_job_folder(tmp_path):
    folder = project(
        tmp_path, [entry("t", "python grows.py", {"cluster": {"compute_template": "grows.yaml"}})]
    )
    workers = "[{instance_type: m5.large, max_nodes: 2, resources: {added: 1}}]"
    (folder / "grows.yaml").write_text(f"head_node: {{instance_type: m5.large}}\nworker_nodes: {workers}")
    run = Runner(folder).finish()
    assert run.by_name["t"]["metrics"] == {"folders": 3}, run.stderr
    assert run.by_name["t"]["notes"] == []  # an idle node that is removed is not a lost one
    assert {address.removeprefix("::ffff:") for address in run.listening} == {"127.0.0.1"}
    run.assert_nothing_is_left()


@pytest.mark.slow
@pytest.mark.parametrize("victims", [["supervisor"], ["nodes"], ["supervisor", "nodes"]], ids="+".join)
def test_killing_the_local_clusters_keepers_leaves_nothing_and_is_an_infrastructure_fault(tmp_path, victims):
    script = f"test -e {tmp_path}/tried || (touch {tmp_path}/tried; python hangs.py)"
    # The kernel would hang up on a group with a stopped member, which two plain kills do not leave.
    hang_up = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    run = Runner(project(tmp_path / "project", [entry("t", script)]))
    signal.signal(signal.SIGHUP, hang_up)
    run.wait_for_log("hanging")
    modules = {f"rollmark.clusters.local.{name}" for name in victims}
    keepers = [one for one in list(run.seen) if is_running(one) and modules & set(one.cmdline())]
    assert len(keepers) == len(victims)
    folder = Path(keepers[0].cmdline()[3])
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that neither can act on the other's death
        for keeper in keepers:
            keeper.send_signal(number)
    assert statuses(run.finish().by_name["t"]) == ["infra_error", "passed"], run.stderr
    run.assert_nothing_is_left()
    assert not folder.exists()

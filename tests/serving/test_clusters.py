"""`serve --on`, on real Ray and on the machines that stand in for each back end."""

import json
import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from rollmark.clusters.targets import backend_of
from tests.clusters.harnesses import HARNESSES
from tests.clusters.hosts import sshd_hosts
from tests.envs.support import QUIRKY, RIGHT, is_gone
from tests.serving.support import serving
from tests.support import rollmark, rollmark_json, wait_until

pytestmark = [pytest.mark.integration, pytest.mark.slow]

TWO_NODES = {
    "head_node_type": {"name": "head", "instance_type": "m5.large"},
    "worker_node_types": [
        {"name": "worker", "instance_type": "m5.large", "min_workers": 1, "max_workers": 1}
    ],
}
HOLD_A_CLUSTER = """
import sys
from rollmark.clusters.keeper import cluster_for_now
from rollmark.suite.shape import single_node

with cluster_for_now(sys.argv[1], single_node()) as cluster:
    print(cluster.name, flush=True)
    input()
"""


@pytest.fixture
def project(tmp_path):
    shutil.copytree(QUIRKY, (folder := tmp_path / "project") / "env")
    (folder / "two.yaml").write_text(json.dumps(TWO_NODES))
    (folder / "env.yaml").write_text("path: env\napp: quirks:lone")
    return folder


def raylet_of(pid):
    return next(one for one in psutil.Process(pid).parents() if one.name() == "raylet")


def test_two_nodes_share_the_sessions_and_a_lost_one_ends_only_its_own(project):
    with serving("env.yaml", "--sessions", 4, "--template", "two.yaml", cwd=project) as served:
        assert "on 2 nodes" in served.line and "action" in served.get("/schema").json()
        clients = [served.client() for _ in range(4)]
        pids = [one.ask("reset", {"quirk": "pid"})["observation"]["extra"] for one in clients]
        raylets = list(map(raylet_of, pids))
        [victim] = {one for one in raylets if "--head" not in one.cmdline()}
        assert len(set(raylets)) == 2
        victim.kill()
        served.wait_for("sessions", 4 - raylets.count(victim))
        ends = [one.ask("step", RIGHT).get("end") for one in clients]
        assert ends == ["lost" if one == victim else None for one in raylets]
        served.wait_for("processes", 4)
        pids = [one.ask("reset", {"quirk": "pid"})["observation"]["extra"] for one in clients]
        assert len(set(pids)) == 4

        next(one for one in psutil.Process(pids[0]).parents() if one.name().startswith("ray::")).kill()
        served.wait_for("sessions", 0)
        assert all("observation" in one.ask("reset", {}) for one in clients)

        started = served.descendants()
        copy = psutil.Process(clients[0].ask("reset", {"quirk": "pid"})["observation"]["extra"]).cwd()
        served.process.kill()
        wait_until(lambda: all(is_gone(one.pid) for one in started), 90)
        assert not os.path.exists(copy)


@pytest.mark.timeout(1200)
def test_ssh_hosts_serve_and_are_given_back_after_a_sigkill(project, tmp_path):
    options = ["--sessions", 4, "--on", "ssh", "--template", "two.yaml"]
    with (
        sshd_hosts(tmp_path, 2) as network,
        serving("env.yaml", *options, variables=network.environment, cwd=project) as served,
    ):
        assert "on 2 nodes" in served.line and "action" in served.get("/schema").json()
        clients = [served.client() for _ in range(4)]
        for start, client in enumerate(clients):
            client.ask("reset", {"start": -start})
        assert [one.ask("step", RIGHT)["observation"]["position"] for one in clients] == [1, 0, -1, -2]
        assert all("forker.py" in " ".join(host.commands()) for host in network.hosts)
        assert [one["target"] for one in rollmark_json("cluster", "list")].count("ssh") == 1

        network.hosts[1].link("down")
        answers = [one.ask("step", RIGHT) for one in clients]
        assert {one.get("end") for one in answers} == {"lost", None}
        assert all("observation" in one.ask("reset", {}) for one in clients)
        network.hosts[1].link("up")

        started = served.descendants()
        served.process.kill()
        wait_until(lambda: all(host.is_clean() for host in network.hosts), 60, "the hosts to be clean")
        wait_until(lambda: all(is_gone(one.pid) for one in started), 30)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("kind", ["kubernetes", "slurm"])
def test_other_back_ends_serve_and_end_with_ctrl_c(kind, project, tmp_path, monkeypatch):
    with (
        HARNESSES[kind].machines(tmp_path, monkeypatch),
        serving("env.yaml", "--sessions", 2, "--on", kind, cwd=project) as served,
    ):
        with served.client() as client:
            client.ask("reset", {"start": 1})
            assert client.ask("step", RIGHT)["observation"]["position"] == 2
        assert served.stop() == 0
        wait_until(lambda: not backend_of(kind).find(), 60, "the cluster to end")


def test_instances_have_a_short_deadline_and_end_with_a_killed_command(tmp_path, monkeypatch):
    """moto starts no Ray, so nothing is served."""
    with HARNESSES["aws"].machines(tmp_path, monkeypatch):
        command = [sys.executable, "-c", HOLD_A_CLUSTER, "aws"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
            name = holder.stdout.readline().strip()
            [cluster] = backend_of("aws").find()
            holder.kill()
        assert cluster.name == name and 800 < cluster.expires_at - time.time() <= 900
        wait_until(lambda: not backend_of("aws").find(), 120, "the instances to end")


def test_a_launch_that_is_refused_says_why(project, monkeypatch):
    monkeypatch.delenv("ROLLMARK_SSH_HOSTS", raising=False)
    monkeypatch.chdir(project)
    done = rollmark("serve", "env.yaml", "--port", 0, "--on", "ssh")
    assert done.returncode == 2 and "needs ROLLMARK_SSH_HOSTS" in done.stderr

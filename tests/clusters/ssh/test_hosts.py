"""Ray's launcher for real, against sshd on two hosts that share no folder with us or with each other."""

import json
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from rollmark.clusters import registry
from rollmark.clusters.ssh.backend import SshBackend
from rollmark.clusters.ssh.hosts import Fleet
from rollmark.errors import InfraError, UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import request
from tests.clusters.hosts import new_key, sshd_hosts
from tests.support import REPOSITORY, rollmark, rollmark_json, wait_until

pytestmark = [pytest.mark.integration, pytest.mark.slow]

TEMPLATE = """
head_node: {resources: {CPU: 2}}
worker_nodes:
  - {name: sampler, resources: {CPU: 2, far: 1}, min_nodes: 1, max_nodes: 1}
"""
APP_CONFIG = """
python: {pip_packages: [tiny-helper]}
post_build_cmds: ["hostname >~/built"]
"""
ON_EACH_NODE = """
import json, os, pathlib, ray, subprocess

def look():
    import tiny_helper
    subprocess.run("env -i setsid sleep 9999 >/dev/null 2>&1 &", shell=True)  # for the teardown to find
    return pathlib.Path("~/built").expanduser().read_text().strip()

ray.init()
found = [look(), ray.get(ray.remote(resources={"far": 1})(look).remote())]
pathlib.Path(os.environ["TEST_OUTPUT_JSON"]).write_text(json.dumps({"hosts": found}))
"""
NEEDS_EVERY_NODE = """
import pathlib, ray, time

ray.init()
pathlib.Path("/tmp/busy").touch()
while all(node["Alive"] for node in ray.nodes()):
    time.sleep(1)
raise SystemExit("a node has gone")
"""
# A learner and two samplers take three CPUs, and a host has two.
EXPERIMENT = """
ppo:
  env: gym:CartPole-v1
  run: PPO
  seeds: 1
  pass_criteria: {episode_return_mean: 60}
  stop: {timesteps_total: 50000}
  config: {num_env_runners: 2, num_envs_per_env_runner: 8, train_batch_size: 1024, num_epochs: 6, lr: 0.003}
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with sshd_hosts(tmp_path_factory.mktemp("hosts"), 2) as made, pytest.MonkeyPatch.context() as patch:
        for name, value in made.environment.items():
            patch.setenv(name, value)
        for host in made.hosts:
            (host.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}  # theirs")
            offer_package(host.home)
        yield made


@pytest.fixture
def hosts(network):
    before = [snapshot(host) for host in network.hosts]
    yield network.hosts
    for host in network.hosts:
        wait_until(host.is_clean, 30, f"{host.address} to be clean")
    assert [snapshot(host) for host in network.hosts] == before


def snapshot(host):
    return {path: path.read_bytes() for path in host.home.rglob("*") if path.is_file()}


def offer_package(home):
    """Through the user's own pip settings, since the hosts reach no index."""
    (home / ".pip").mkdir()
    (home / ".pip/pip.conf").write_text("[global]\nno-index = true\nfind-links = /run/host/home\n")
    with zipfile.ZipFile(home / "tiny_helper-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny_helper.py", "")
        wheel.writestr(
            "tiny_helper-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny-helper\nVersion: 1\n"
        )
        wheel.writestr("tiny_helper-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny_helper-1.dist-info/RECORD", "")


@pytest.fixture
def project(tmp_path):
    runs = {
        "packages": {"script": "python on_each_node.py"},
        "client": {
            "script": "python -c 'import ray; ray.init(); assert len(ray.nodes()) == 2'",
            "use_connect": True,
        },
        "learning": {"script": "python -m rollmark learn experiment.yaml"},
        "cut": {"script": "python needs_every_node.py"},
    }
    cluster = {"compute_template": "two.yaml", "app_config": "app.yaml"}
    files = {
        "release_tests.yaml": json.dumps(
            [{"name": name, "cluster": cluster, "run": runs[name]} for name in runs]
        ),
        "two.yaml": TEMPLATE,
        "app.yaml": APP_CONFIG,
        "on_each_node.py": ON_EACH_NODE,
        "needs_every_node.py": NEEDS_EVERY_NODE,
        "experiment.yaml": EXPERIMENT,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.timeout(1200)
def test_a_suite_learns_over_both_hosts_and_a_host_that_is_cut_off_is_no_failure(hosts, project):
    head, worker = hosts
    assert "No module named" in rollmark_on(head)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(rollmark, "run", "--on", "ssh", "--json", cwd=project, timeout=1100)
        wait_until(
            lambda: any((host.folder / "tmp/busy").exists() for host in hosts) or running.done(),
            900,
            "the last test",
        )
        (cluster,) = registry.remembered()
        with SshBackend().connect(cluster) as endpoint:
            assert httpx.get(f"{endpoint.api_url}/api/jobs/", trust_env=False).status_code == 401
        worker.link("down")
    worker.link("up")

    done = running.result()
    records = {record["name"]: record for record in json.loads(done.stdout)}
    statuses = {name: record["status"] for name, record in records.items()}
    assert statuses == {
        "packages": "passed",
        "client": "passed",
        "learning": "passed",
        "cut": "infra_error",
    }, done.stderr
    assert done.returncode == 3
    lost, retried = (attempt["reason"] for attempt in records["cut"]["attempts"])
    assert f"the node {worker.address}" in lost
    assert f"too few SSH hosts are free: {worker.address}" in retried
    assert records["packages"]["result"] == {"hosts": ["host-10", "host-11"]}
    assert f"rollmark cluster down {cluster.name}" in done.stderr
    stored = b"".join(path.read_bytes() for path in project.glob(".rollmark/**/*") if path.is_file())
    assert cluster.token not in done.stdout + done.stderr + stored.decode(errors="replace")
    assert not worker.is_clean()
    assert rollmark("cluster", "down", cluster.name).returncode == 0


def rollmark_on(host):
    fleet = Fleet.from_environment()
    return fleet.login(host.name).run(f"{fleet.python} -m rollmark 2>&1; ls {REPOSITORY}")


def test_a_failed_set_up_is_quoted_and_only_our_processes_are_ended(hosts):
    login = Fleet.from_environment().login(hosts[0].name)
    theirs = login.run("setsid bash -c 'exec -a raylet sleep 600' >/dev/null 2>&1 & echo $!")
    commands = ("setsid sleep 9999 &", "echo out of luck; exit 7")

    with pytest.raises(InfraError, match=r"this command failed: echo out of luck; exit 7\nout of luck$"):
        SshBackend().up(request(software=Software(post_build_cmds=commands)))

    wait_until(lambda: hosts[0].commands() == ["raylet 600"], 30, "only their process to be left")
    login.run(f"kill {theirs}")


def test_a_manual_cluster_installs_what_a_job_lacks_and_ends_itself_at_its_deadline(hosts, project):
    (project / "one.yaml").write_text("head_node: {resources: {CPU: 2}}")
    test = {
        "name": "lacks",
        "cluster": {"app_config": "app.yaml"},
        "run": {"script": "python -m tiny_helper"},
    }
    (project / "release_tests.yaml").write_text(json.dumps([test]))
    rollmark_json("cluster", "up", "one.yaml", "--on", "ssh", "--name", "trial", cwd=project)

    assert rollmark_json("run", "--on", "trial", cwd=project)[0]["status"] == "passed"
    with pytest.raises(InfraError, match=r"too few SSH hosts are free: .* runs trial"):
        SshBackend().up(request(NodeGroup("worker", 1)))
    assert rollmark_json("cluster", "reap", "--on", "ssh") == []
    assert any("gcs_server" in command for command in hosts[0].commands())

    SshBackend().keep(registry.recall("trial"), 2)

    wait_until(hosts[0].is_clean, 60, "the deadline")
    registry.forget("trial")


def test_a_worker_that_fails_its_set_up_is_named(hosts):
    backend, only_on_the_head = SshBackend(), "hostname | grep host-10"
    cluster = backend.up(
        request(NodeGroup("worker", 1), software=Software(post_build_cmds=(only_on_the_head,)))
    )
    try:
        reasons = wait_until(lambda: time.sleep(2) or backend.diagnose(cluster), 300, "a diagnosis")
    finally:
        backend.down(cluster)

    assert reasons == [f"{hosts[1].name}: this command failed: {only_on_the_head}"]


def test_the_head_has_a_key_of_its_own_which_ends_with_the_cluster(hosts, network, tmp_path):
    head, worker = hosts
    authorized, backend = worker.home / ".ssh/authorized_keys", SshBackend()
    as_head = replace(Fleet.from_environment().login(worker.name), key=str(tmp_path / "key"))
    cluster = backend.up(request(NodeGroup("worker", 1)))
    try:
        shutil.copy(head.folder / "var-tmp/rollmark-node/key", as_head.key)
        assert as_head.run("echo 'let in'") == "let in"
        meanwhile = authorized.read_bytes()
        files = [path for host in hosts for path in host.folder.rglob("*") if path.is_file()]
        own_key = network.key.read_bytes()
        assert not [path for path in files if "key" in path.name and own_key in path.read_bytes()]
    finally:
        backend.down(cluster)

    with pytest.raises(UsageError, match="Permission denied"):
        as_head.run("true")
    afterwards = authorized.read_bytes()
    authorized.write_bytes(meanwhile)  # as a crash would leave it
    try:
        with pytest.raises(InfraError, match="exit code 1"):
            as_head.run("true")
    finally:
        authorized.write_bytes(afterwards)


def test_a_worker_that_shows_the_head_another_key_is_refused(hosts, tmp_path, monkeypatch):
    ask, other_key = Fleet.ask, new_key(tmp_path / "other").with_suffix(".pub").read_text().strip()

    def with_another_key(fleet, name, action, *arguments):
        answer = ask(fleet, name, action, *arguments)
        return [f"{answer[0].split()[0]} {other_key}"] if action == "host_keys" else answer

    monkeypatch.setattr(Fleet, "ask", with_another_key)

    with pytest.raises(InfraError, match=f"finds other host keys at {hosts[1].address}:2222"):
        SshBackend().up(request(NodeGroup("worker", 1)))


def test_reap_frees_a_host_whose_guard_was_lost_in_a_reboot(hosts):
    claim = hosts[1].folder / "var-tmp/rollmark-node"
    claim.mkdir()
    (claim / "name").write_text("old")
    (claim / "expires_at").write_text("1")

    assert [cluster["name"] for cluster in rollmark_json("cluster", "reap", "--on", "ssh")] == ["old"]


def test_what_can_never_start_is_refused_before_a_host_is_touched(hosts, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"needs hosts of 1 × \(2 CPUs, 64 GPUs\), and there are root@"):
        SshBackend().up(request(head=NodeGroup("head", 2, gpus=64)))
    assert len(SshBackend().misfits([request(), request(head=NodeGroup("head", 9999))])) == 1
    with pytest.raises(UsageError, match=r"the cluster needs 3\.99"):
        SshBackend().up(request(software=Software(python="3.99")))
    monkeypatch.setenv("ROLLMARK_SSH_PYTHON", "python9")
    with pytest.raises(UsageError, match="python9: command not found"):
        SshBackend().up(request())
    monkeypatch.setenv("ROLLMARK_SSH_KEY", str(new_key(tmp_path / "wrong")))
    with pytest.raises(UsageError, match="Permission denied"):
        SshBackend().up(request())

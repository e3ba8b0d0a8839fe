import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from rollmark.clusters import targets
from rollmark.clusters.backend import PartlySearched
from rollmark.clusters.ssh import backend
from rollmark.clusters.ssh.backend import SshBackend
from rollmark.clusters.ssh.hosts import Fleet, SshHost, on_each
from rollmark.clusters.ssh.ssh_provider import HostsProvider
from rollmark.errors import InfraError, UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import request


@pytest.fixture(autouse=True)
def three_hosts(tmp_path, monkeypatch):
    (tmp_path / "key").touch()
    monkeypatch.setenv("ROLLMARK_SSH_KEY", str(tmp_path / "key"))
    monkeypatch.setenv("ROLLMARK_SSH_HOSTS", " one,me@two:2222\r\nssh://three, one,")


def test_hosts_are_read_in_any_usual_spelling():
    fleet = Fleet.from_environment()

    logins = [(login.user, login.host, login.port) for login in map(fleet.login, fleet.names)]

    assert logins == [(None, "one", None), ("me", "two", 2222), (None, "three", None)]


@pytest.mark.parametrize(
    ("variable", "value", "problem"),
    [
        ("ROLLMARK_SSH_HOSTS", "", "needs ROLLMARK_SSH_HOSTS"),
        ("ROLLMARK_SSH_HOSTS", "one -v", "'-v' is not"),
        ("ROLLMARK_SSH_HOSTS", "one;two", "'one;two' is not"),
        ("ROLLMARK_SSH_KEY", "", "needs ROLLMARK_SSH_KEY"),
        ("ROLLMARK_SSH_KEY", "-----BEGIN a pasted key", "no such file exists$"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, variable, value, problem):
    monkeypatch.setenv(variable, value)

    with pytest.raises(UsageError, match=problem):
        SshBackend().find()


def test_an_autoscaling_group_gets_the_hosts_that_are_left():
    wanted = request(NodeGroup("worker", 2, min_nodes=1, max_nodes=9))

    config = prepare_config(SshBackend().render(wanted))

    validate_config(config)
    worker = config["available_node_types"]["worker"]
    assert (worker["min_workers"], worker["max_workers"]) == (1, 2)
    assert worker["node_config"]["hosts"] == ["me@two:2222", "ssh://three"]
    assert "ray stop" not in str(config)
    assert wanted.token not in str(config)


def test_the_head_takes_only_the_host_keys_that_it_was_given():
    config = SshBackend().render(request(NodeGroup("worker", 2)))

    on_head = HostsProvider(config["provider"], "trial").prepare_for_head_node(config)["provider"]

    runner = HostsProvider(on_head, "trial").get_command_runner("", "me@two:2222")
    options = set(runner.ssh_options.to_ssh_options_list())
    assert {"StrictHostKeyChecking=yes", "UserKnownHostsFile=/var/tmp/rollmark-node/known_hosts"} <= options


def test_the_launcher_is_given_no_key_to_copy_to_the_head():
    config = SshBackend().render(request(NodeGroup("worker", 2)))

    on_head = HostsProvider(config["provider"], "trial").prepare_for_head_node(config)

    assert Fleet.from_environment().key not in str(on_head)


@pytest.fixture
def answers(monkeypatch):
    """What each host says of itself. One that is not in here does not answer."""
    known = {}

    def ask(fleet, name, action, *_):
        if name not in known:
            raise InfraError(f"{name}: no route")
        described = {"python_version": "3.11", "address": "192.0.2.1", **known[name]}
        return {"describe": described, "host_keys": [], "trust": []}.get(action, True)

    monkeypatch.setattr(Fleet, "ask", ask)
    monkeypatch.setattr(
        Fleet,
        "survey",
        lambda fleet: on_each(fleet.names, lambda name: SshHost(name, **fleet.ask(name, "describe"))),
    )
    monkeypatch.setattr(backend, "launch", lambda *_: None)
    return known


def test_scripts_are_told_only_of_the_gpus_that_the_hosts_have(answers):
    answers.update({"one": {"gpus": 0}, "me@two:2222": {"gpus": 1}, "ssh://three": {"gpus": 0}})

    cluster = targets.launch("ssh", request(NodeGroup("learner", 2, gpus=1, min_nodes=0, max_nodes=8)))

    assert cluster.maximum == {"nodes": 2, "cpus": 4, "gpus": 1}


def test_a_host_that_does_not_answer_does_not_pass_for_clean(answers):
    answers.update({"one": {"cluster": "old"}, "ssh://three": {}})

    with pytest.raises(PartlySearched, match="not searched: me@two:2222: no route") as raised:
        SshBackend().find()

    assert [cluster.name for cluster in raised.value.found] == ["old"]


def test_a_python_without_venv_is_named(answers):
    answers.update({"one": {"has_venv": False}, "me@two:2222": {}, "ssh://three": {}})

    (problem,) = SshBackend().misfits([request()])

    assert problem.startswith("one ") and problem.endswith("install python3-venv")


def test_what_can_never_start_is_refused():
    with pytest.raises(UsageError, match="needs 4 hosts, and ROLLMARK_SSH_HOSTS has 3"):
        SshBackend().render(request(NodeGroup("worker", 2, min_nodes=3, max_nodes=3)))
    with pytest.raises(UsageError, match="conda_packages"):
        SshBackend().render(request(software=Software(conda_packages=("numpy",))))


def test_rays_private_runner_still_takes_our_options_and_stays_in_the_clusters_folder():
    provider = HostsProvider(SshBackend().render(request(NodeGroup("worker", 2)))["provider"], "trial")
    runner = provider.get_command_runner("", "me@two:2222")
    commands = []
    runner.process_runner = type(
        "Recorder", (), {"DEVNULL": None, "check_call": lambda c, **_: commands.append(c)}
    )

    runner.run("uptime", environment_variables={"A": 1})
    runner.run_rsync_up("here", "~/ray_bootstrap_config.yaml")

    ssh, rsync = commands
    assert {"Port=2222", "StrictHostKeyChecking=yes", "me@two"} <= set(ssh)
    assert "export HOME=/var/tmp/rollmark-node/home" in ssh[-1]
    assert rsync[-1] == "me@two:/var/tmp/rollmark-node/home/ray_bootstrap_config.yaml"

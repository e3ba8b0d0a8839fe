import pytest
from ray.autoscaler._private.util import prepare_config, validate_config

from rollmark.clusters.ssh.backend import SshBackend
from rollmark.clusters.ssh.hosts import Fleet
from rollmark.clusters.ssh.ssh_provider import HostsProvider
from rollmark.errors import UsageError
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

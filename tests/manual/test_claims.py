"""Small promises of the topics that no test of a package happens to pass through."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import rollmark
from rollmark.clusters.aws.backend import AwsBackend
from rollmark.clusters.existing import ExistingBackend, cluster_at
from rollmark.clusters.local.scaling import this_machine
from rollmark.clusters.ray_api import RayApi
from rollmark.learning.config.translate import translate
from rollmark.suite.shape import NodeGroup
from rollmark.system.secrets import Redactor
from tests.clusters.builders import request, template_request
from tests.runner.support import entry
from tests.support import commit, git, rollmark_json
from tests.support import rollmark as command


def test_a_run_in_ci_with_a_result_file_of_its_own(tmp_path, toy):
    result = json.dumps({"a": 1, "perf_metrics": [{"value": 2}]})
    test = entry("own", f"echo '{result}' > out.json", {"metrics": {"a": {"min": 1}}}, results="out.json")
    project = tmp_path / "project"
    commit(project, {"release_tests.yaml": json.dumps([test]), ".gitignore": ".rollmark"})
    git(project, "checkout", "--detach")
    variables = {
        **dict.fromkeys(["GITHUB_HEAD_REF", "GITHUB_REF_NAME"], ""),
        "CI_COMMIT_REF_NAME": "release",
        "ROLLMARK_DASHBOARD_URL": "https://pages.invalid/",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }

    [record] = rollmark_json("run", "--on", "toy", cwd=project, env=variables)

    assert record["metrics"] == {"a": 1}
    assert record["notes"] == ["entry 1 of perf_metrics has no perf_metric_name, and was left out"]
    assert "(https://pages.invalid/#test?name=own&branch=release)" in (tmp_path / "summary.md").read_text()
    assert "no attempt 2" in command("logs", "own", "--attempt", 2, cwd=project).stderr


def test_a_variable_limits_the_local_nodes(monkeypatch):
    monkeypatch.setenv("ROLLMARK_LOCAL_MAX_NODES", "2")
    assert this_machine().max_nodes == 2


def test_an_existing_clusters_token_may_be_in_a_file(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("abc\n")
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    assert cluster_at("http://head:8265").token == "abc"


def test_an_existing_cluster_is_sent_rays_job_headers(monkeypatch):
    teams = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            teams.append(self.headers["X-Team"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"ray_version": "2.61.0"}')

    monkeypatch.setenv("RAY_JOB_HEADERS", '{"X-Team": "rewards"}')
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        cluster = cluster_at(f"http://127.0.0.1:{server.server_port}")
        with ExistingBackend().connect(cluster) as endpoint, closing(RayApi(endpoint)) as api:
            assert api.ray_version() == "2.61.0"
    assert teams == ["rewards"]


def test_a_variable_names_the_login_on_aws(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.setenv("ROLLMARK_AWS_USER", "ec2-user")
    config = AwsBackend().render(request(head=NodeGroup("head", 2, instance_type="m5.large")))
    assert config["auth"]["ssh_user"] == "ec2-user"


def test_keys_of_older_rllib():
    config = {"num_sgd_iter": 3, "sgd_minibatch_size": 64, "multiagent": {"policies": ["a"]}}
    found = translate("PPO", "ray.rllib.examples.env.repeat_after_me_env.RepeatAfterMeEnv", config, ["torch"])
    assert found.settings == {"num_epochs": 3, "minibatch_size": 64}
    assert found.env.endswith(":RepeatAfterMe-v0")
    assert found.obstacles == ["multiagent has no counterpart in an OpenEnv session"]


def test_a_vector_envs_attributes_can_be_read_and_not_set():
    envs = rollmark.make_vector_env("gym:CartPole-v1", num_envs=2)
    try:
        assert envs.get_attr("action_space") == (envs.single_action_space,) * 2
        with pytest.raises(AttributeError, match="cannot be set through a session"):
            envs.set_attr("gravity", 1)
    finally:
        envs.close()


@pytest.mark.parametrize(
    "arguments",
    [
        "advanced_instance_config",
        "advanced_configurations_json",
        "aws_advanced_configurations",
        "aws_advanced_configurations_json",
    ],
)
def test_rays_spellings_in_a_template_reach_the_launcher(tmp_path, arguments):
    worker = {"name": "w", "instance_type": "m5.large", "market_type": "PREFER_SPOT"}
    template = {
        "region": "us-west-2",
        "allowed_azs": ["us-west-2b"],
        arguments: {"SecurityGroupIds": ["sg-1"]},
        "head_node": {"instance_type": "m5.large"},
        "worker_nodes": [worker | {arguments: {"EbsOptimized": True}}],
    }
    (tmp_path / "t.yaml").write_text(json.dumps(template))

    config = AwsBackend().render(template_request(tmp_path / "t.yaml"))

    node = config["available_node_types"]["w"]["node_config"]
    assert config["provider"]["availability_zone"] == "us-west-2b"
    assert (node["SecurityGroupIds"], node["EbsOptimized"]) == (["sg-1"], True)
    assert node["InstanceMarketOptions"]["MarketType"] == "spot"


@pytest.mark.parametrize(
    "name", ["DB_PASSWD", "GPG_PASSPHRASE", "ADMIN_KEY", "MY_COOKIE", "MY_AUTHORIZATION", "MY_KUBECONFIG"]
)
def test_the_rarer_names_of_secrets(name):
    assert Redactor({name: "h4rd-to-Guess"}).text("it is h4rd-to-Guess") == "it is [redacted]"

"""Small promises of the topics that no test of a package happens to pass through."""

import json

import pytest

import rollmark
from rollmark.clusters.existing import cluster_at
from rollmark.clusters.local.scaling import this_machine
from rollmark.learning.config.translate import translate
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


def test_the_old_keys_that_the_learning_page_names():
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

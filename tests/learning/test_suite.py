"""The release suite, as a user runs it."""

import json
import subprocess
import sys

import pytest

from rollmark.metrics import read_metrics
from tests.manual.pages import blocks, shell, shows
from tests.support import REPOSITORY, rollmark_json


@pytest.mark.integration
@pytest.mark.slow
def test_ppo_learns_cartpole_from_an_openenv_server(tmp_path):
    command = ["run", "learning_tests", "--smoke", "--no-skips", "--store", tmp_path]
    [run] = rollmark_json(*command, cwd=REPOSITORY, timeout=580)
    assert (run["status"], run["smoke"]) == ("passed", True)
    assert run["metrics"]["ppo-cartpole/episode_return_mean"] >= 150


@pytest.mark.parametrize("text", [None, "a: {env: gym:CartPole-v1, run: PPO}"])
def test_a_bad_file_ends_with_a_message(tmp_path, text):
    if text:
        (tmp_path / "a.yaml").write_text(text)
    command = [sys.executable, "-m", "rollmark", "learn", "a.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    message = "a.yaml:1: missing key 'stop'" if text else "a.yaml: no such file"
    assert (done.returncode, done.stderr) == (2, f"error: {message}\n")


@pytest.mark.slow
def test_the_manuals_examples(tmp_path):
    experiments, session, *_ = blocks("topics/learning-tests.md")
    (tmp_path / "experiments.yaml").write_text(experiments.text)
    for command, shown in session.steps:
        done = shell(command, tmp_path)
        assert done.returncode == 0, done.stdout
        assert shows(f"…\n{shown}…\n", done.stdout), done.stdout

    script, *_ = blocks("topics/scripts.md")
    (tmp_path / "script.py").write_text(script.text)
    done = shell("TEST_OUTPUT_JSON=result.json python script.py --smoke-test", tmp_path)
    assert done.returncode == 0, done.stdout
    assert read_metrics(json.loads((tmp_path / "result.json").read_bytes()))["greedy_return"].value > 60

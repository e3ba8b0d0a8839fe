"""The release suite, as a user runs it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rollmark.metrics import read_metrics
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
    blocks = dict(
        re.findall(
            r"```(\w+)\n(.*?)```", (REPOSITORY / "docs/topics/learning-tests.md").read_text(), re.DOTALL
        )
    )
    (tmp_path / "experiments.yaml").write_text(blocks["yaml"])
    variables = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", blocks["sh"]], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"PASSED +ppo-cartpole", done.stdout)

    script, *_ = re.findall(
        r"```python\n(.*?)```", (REPOSITORY / "docs/topics/scripts.md").read_text(), re.DOTALL
    )
    command = [sys.executable, "-c", script, "--smoke-test"]
    subprocess.run(command, cwd=tmp_path, env=variables | {"TEST_OUTPUT_JSON": "result.json"}, check=True)
    assert read_metrics(json.loads((tmp_path / "result.json").read_bytes()))["greedy_return"].value > 60

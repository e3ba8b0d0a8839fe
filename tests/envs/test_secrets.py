import base64
import gzip
import json
import re
import subprocess
import sys

import pyarrow.parquet
import pytest

from rollmark.agents.rows import Ending, Transcript, Turn, make_row
from rollmark.envs.ends import End
from rollmark.envs.secrets import remember_secrets_of
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.runner.node.outputs import JobSecrets
from rollmark.system import secrets
from tests.support import rollmark

KEY = "madeupFakeFakeFake0123456789abcdefFAKEfake"
APP = """
import os
from openenv.core.env_server import Action, Environment, Observation, State, create_app

class View(Observation):
    text: str

class Shell(Environment):
    state = property(lambda self: State())

    def reset(self, seed=None, episode_id=None):
        return View(text=f"export KEY={os.environ['JUDGE_API_KEY']}")

    def step(self, action):
        return View(text=os.environ["JUDGE_API_KEY"], reward=1.0, done=True)

app = create_app(Shell, Action, View)
"""


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", [])
    monkeypatch.setenv("PLAIN", KEY)
    secrets._redactor_for.cache_clear()


@pytest.mark.parametrize(
    "spec",
    [
        {"url": "https://env", "headers": {"X-Door": "Bearer $PLAIN"}},
        {"url": "https://env", "env_vars": {"JUDGE_API_KEY": "$PLAIN"}},
        {"url": "https://env", "env_vars": {"JUDGE_API_KEY": KEY}},
        {"url": "https://env", "tasks": [{"level": 1}, {"api_key": KEY}]},
        {"gym": "Judge-v0", "kwargs": {"judge_api_key": KEY}},
        {"path": "env"},
    ],
)
def test_a_fault_hides_a_secret_from_any_place_in_a_spec(spec, tmp_path):
    (tmp_path / "env" / "server").mkdir(parents=True)
    (tmp_path / "env" / "server" / "app.py").write_text(APP)
    (tmp_path / ".env").write_text(f"export JUDGE_API_KEY='{KEY}'\n")
    assert KEY in str(Fault(End.ENV_ERROR, f"401 for {KEY}"))
    remember_secrets_of(load_spec(spec, tmp_path))
    assert str(Fault(End.ENV_ERROR, f"401 for {KEY}, or {KEY:.20}")) == "401 for [redacted], or [redacted]"


def test_the_answer_to_a_puzzle_is_no_secret():
    remember_secrets_of(load_spec({"url": "https://env", "tasks": [{"secret": "elephant"}]}))
    assert secrets.mask("elephant") == "elephant"


def test_a_tests_wrapper_learns_the_secrets_that_its_script_comes_across(tmp_path):
    job = JobSecrets(tmp_path)
    assert job.redactor().text(KEY) == KEY
    script = f"from rollmark.system.secrets import remember; remember({{'JUDGE_API_KEY': {KEY!r}}})"
    subprocess.run(
        [sys.executable, "-c", script], env={secrets.SHARED_FILE_VARIABLE: str(job.file)}, check=True
    )
    assert job.redactor().text(KEY) == "[redacted]"


def test_a_models_row_that_saw_a_secret_has_neither_it_nor_its_tokens():
    secrets.remember({"HF_TOKEN": KEY})
    turn = Turn([{"role": "user", "content": f"HF_TOKEN={KEY}"}], {"content": "ok"}, "stop", tokens=object())
    row = make_row(
        {}, 0, 0, Ending(End.DONE, 1.0), 1, transcript=Transcript([turn], untrainable_because=None)
    )
    assert "HF_TOKEN=[redacted]" in json.dumps(row) and "token_ids" not in json.dumps(row)
    assert (row["reward"], row["trainable"]) == (1.0, False)


@pytest.mark.integration
def test_a_key_in_an_observation_is_not_stored_and_the_rollout_still_replays(tmp_path):
    (tmp_path / "env" / "server").mkdir(parents=True)
    (tmp_path / "env" / "server" / "app.py").write_text(APP)
    (tmp_path / "env.yaml").write_text("path: env\nenv_vars: {JUDGE_API_KEY: $PLAIN}\nactions: [{}]")
    for command in ("rollout env.yaml --episodes 2 --out out", "replay out", "inspect out --html view.html"):
        done = rollmark(*command.split(), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    pieces = re.findall(r'receive\("[\w-]+", "([^"]+)"', (tmp_path / "view.html").read_text())
    viewer = b"".join(gzip.decompress(base64.b64decode(piece)) for piece in pieces).decode()
    tables = [
        str(pyarrow.parquet.read_table(tmp_path / "out" / name).to_pylist()) for name in ("steps", "episodes")
    ]
    for stored in (viewer, *tables):
        assert "[redacted]" in stored and KEY not in stored

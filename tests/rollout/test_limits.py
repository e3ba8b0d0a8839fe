"""Deadlines, sizes and what is printed, on whole commands."""

import json
import subprocess
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest

from tests.rollout.support import rows
from tests.support import KEY, ROLLMARK, rollmark, wait_until

APP = """\
import base64, ctypes, os, time
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
{at_import}
class Say(Action):
    text: str
class Seen(Observation):
    text: str = ""
class Env(Environment):
    state = State()
    def reset(self, seed=None):
        return Seen()
    def step(self, action):
        {at_step}
        return Seen(text=text, reward=1.0)
app = create_fastapi_app(Env, Say, Seen)
"""
LARGE = "text = base64.b64encode(os.urandom(750_000)).decode() + '\\N{ROCKET}'"


def write_env(folder, at_import="", at_step="text = ''", **keys):
    (folder / "app.py").write_text(APP.format(at_import=at_import, at_step=at_step))
    (spec := folder / "env.yaml").write_text(
        json.dumps({"path": ".", "app": "app:app", "max_steps": 2, **keys})
    )
    return spec


@pytest.mark.slow
def test_piped_output_is_plain_says_each_note_once_and_holds_no_secret(cluster, tmp_path):
    raises = "print('from the env', flush=True); time.sleep(1); raise KeyError(os.environ['OPENAI_API_KEY'])"
    spec = write_env(tmp_path, at_step=raises)
    done = rollmark("rollout", spec, "--episodes=24", "--concurrency=4", "--out", tmp_path / "out")
    printed = done.stdout + done.stderr
    assert ("from the env" in printed, printed.count("are guesses")) == (True, 1), printed
    assert "[repeated" in printed  # which Ray adds, in a colour of its own
    assert [word for word in ("\x1b", "Warning", KEY) if word in printed] == [], printed
    errors = {row["error"] for row in rows(tmp_path / "out")}
    embedded, on_a_server = "KeyError: '[redacted]' (app.py:13)", "'[redacted]' (EXECUTION_ERROR)"
    assert errors and errors <= {embedded, on_a_server}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at_import", "policy", "code", "message"),
    [
        ("time.sleep(3600)", "act = str", 1, "did not start in 25 s"),
        ("ctypes.PyDLL(None).sleep(3600)", "act = str", 1, "did not start in 25 s"),
        ("", "time.sleep(3600)", 1, "the policy did not load in 25 s"),
        ("", "def act(seen):\n    time.sleep(3600)", 2, "policy.py:3: the policy did not answer in 2 s"),
        (
            "",
            "class act:\n    def __init__(self):\n        time.sleep(3600)",
            2,
            "policy.py:4: the policy did not",
        ),
    ],
)
def test_a_hung_import_or_policy_ends_the_run(cluster, tmp_path, at_import, policy, code, message):
    spec = write_env(tmp_path, at_import, start_timeout=25, step_timeout=1, reset_timeout=2)
    (tmp_path / "policy.py").write_text(f"import time\n{policy}")
    done = rollmark("rollout", spec, "--episodes=1", "--policy=policy.py:act", cwd=tmp_path, timeout=120)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["raylet", "gcs_server"])
def test_a_lost_cluster_is_an_infrastructure_fault_within_30_seconds(tmp_path, monkeypatch, victim):
    monkeypatch.delenv("ROLLMARK_ATTACH", raising=False)  # it needs a cluster of its own
    command = [*ROLLMARK, "rollout", "gym:CartPole-v1", "--episodes=100000000", "--out", tmp_path / "out"]
    with (tmp_path / "log").open("w") as log, psutil.Popen(command, stderr=log) as driver:
        try:
            wait_until(lambda: list(tmp_path.glob("out/episodes/part-*")), 200, "the first part")
            children = driver.children(recursive=True)
            next(child for child in children if child.name() == victim).kill()
            assert driver.wait(30) == 3
        finally:
            with suppress(psutil.NoSuchProcess):
                driver.kill()
    assert "error: the Ray cluster was lost" in (tmp_path / "log").read_text()
    assert len(rows(tmp_path / "out", "steps")) == sum(row["steps"] for row in rows(tmp_path / "out"))
    assert not psutil.wait_procs(children, 10)[1]


def peaks(folder, steps):
    """The exit code, and the most megabytes that the driver and its actor held."""
    folder.mkdir()
    spec = write_env(
        folder, f"open({str(folder / 'pid')!r}, 'w').write(str(os.getpid()))", LARGE, max_steps=steps
    )
    command = [*ROLLMARK, "rollout", spec, "--episodes=2", "--concurrency=1", "--out", folder / "out"]
    found = {}
    with subprocess.Popen(command) as driver:
        while driver.poll() is None:
            with suppress(OSError, ValueError, IndexError):
                for name, pid in {"driver": driver.pid, "actor": int((folder / "pid").read_text())}.items():
                    with open(f"/proc/{pid}/status") as status:
                        found[name] = int(status.read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
            time.sleep(0.05)
    return driver.returncode, found["driver"], found["actor"]


@pytest.mark.slow
def test_an_episode_takes_under_twice_its_size_and_one_past_the_limit_is_refused(cluster, tmp_path):
    small, large, huge = (peaks(tmp_path / str(steps), steps) for steps in (1, 400, 30_000))
    print("exit code, driver's MB, actor's MB:", small, large, huge)
    assert (small[0], large[0], huge[0]) == (0, 0, 2)
    assert max(large[1:]) < 800
    assert max(huge[1:]) < 1600
    assert (
        pq.read_table(tmp_path / "400/out/steps", columns=["step"])["step"].to_pylist() == [*range(400)] * 2
    )

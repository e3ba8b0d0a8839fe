import json
import shutil
from functools import partial

import pytest

from rollmark import UsageError, run_rollout
from rollmark.envs.spec import load_spec
from rollmark.rollout.collect import collect
from rollmark.rollout.policies import load_policy
from rollmark.rollout.resume.files import Folders
from rollmark.rollout.resume.sources import Sources
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter
from tests.rollout.support import rows
from tests.support import REPOSITORY

APP = """\
import json, os, pathlib
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from rules import PAY
HERE = pathlib.Path(__file__).parent.parent
class Move(Action):
    move: int
class Env(Environment):
    state = State()
    def reset(self, seed=None):
        self.bonus = sum(int(path.read_text()) for path in HERE.glob("levels/*"))
        return Observation()
    def step(self, action):
        with open(HERE / "calls.txt", "a") as file:
            file.write(os.path.basename("tasks.json"))
        (HERE / "calls.txt").read_text()
        return Observation(reward=PAY * action.move + self.bonus, done=True)
app = create_fastapi_app(Env, Move, Observation)
"""
FILES = {
    "server/app.py": APP,
    "server/plugins/extra.py": "",
    "rules.py": "PAY = 1\n",
    "tasks.json": "[]",
    "levels/first": "0",
    "calls.txt": "",
    "train.py": "",
    "README.md": "",
    "summary.json": "",
    ".venv/rules.py": "",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def add_episode(env, out, end="done", meanwhile=lambda sources: None):
    spec = load_spec(env)
    with claim_folder(out, {}), TrajectoryWriter(out) as writer:
        sources = Sources(writer, spec, Folders(spec.path, None))
        meanwhile(sources)
        writer.write(pack([Trajectory(next(writer.missing(99)), {}, 0, end=end, score=0)]))


@pytest.mark.parametrize("name", ["server/app.py", "server/plugins/extra.py", "rules.py", "tasks.json"])
def test_a_change_to_the_envs_code_or_data_is_refused_until_it_is_undone(tmp_path, name):
    add_episode(env := write(tmp_path / "env", FILES), out := tmp_path / "out")
    write(env, {name: FILES[name] + "\n"})
    with pytest.raises(UsageError, match=f"{name} has changed"):
        add_episode(env, out)
    (env / name).rename(tmp_path / "aside")
    with pytest.raises(UsageError, match=f"{name} is gone|no OpenEnv app"):
        add_episode(env, out)
    add_episode(write(env, FILES), out)
    assert len(rows(out)) == 2


def test_the_rest_of_the_folder_may_change_and_all_of_it_may_move(tmp_path):
    env = write(tmp_path / "env", FILES)
    add_episode(env, env / "out", meanwhile=lambda _: write(env, {"calls.txt": "its own output"}))
    others = ["calls.txt", "train.py", "README.md", "summary.json", ".venv/rules.py", "analysis.py"]
    moved = write(env, dict.fromkeys(others, "changed")).rename(tmp_path / "moved")
    add_episode(moved, moved / "out")
    assert len(rows(moved / "out")) == 2


def test_an_env_may_be_mended_while_its_folder_holds_only_faults(tmp_path):
    add_episode(env := write(tmp_path / "env", FILES), out := tmp_path / "out", end="env_error")
    add_episode(write(env, {"rules.py": "PAY = 2"}), out)
    assert [row["end"] for row in rows(out)] == ["done"]
    with pytest.raises(UsageError, match=r"rules\.py has changed"):
        add_episode(write(env, FILES), out)


def test_a_file_that_changes_under_a_run_ends_it(tmp_path):
    def read_twice(sources):
        sources.add([("/weights.npy", "first")])
        sources.add([("/weights.npy", "second")])

    with pytest.raises(UsageError, match=r"weights\.npy changed during the run"):
        add_episode("gym:CartPole-v1", tmp_path, meanwhile=read_twice)


@pytest.mark.parametrize("policy", [lambda seen: 0, partial(len), len.__call__, json.dumps])
def test_a_released_folder_resumes_only_if_it_names_its_policy(tmp_path, capsys, policy):
    out, loaded = (
        shutil.copytree(REPOSITORY / "tests/released/rollout", tmp_path / "out"),
        load_policy(policy),
    )
    write(out, {"run.json": (out / "run.json").read_text().replace("random", loaded.identity)})
    resume = partial(collect, load_spec("gym:CartPole-v1"), policy=loaded, episodes=5, seed=7, out=out)
    if policy is json.dumps:
        assert resume().scored == 5
        assert "does not say which code played its episodes" in capsys.readouterr().err
    else:
        with pytest.raises(UsageError, match="knows its policy only as"):
            resume()


def test_a_resume_knows_a_closure_and_the_files_that_it_reads(cluster, tmp_path):
    def policy(push):
        return lambda seen: push * int((tmp_path / "weights").read_text())

    play = partial(run_rollout, "gym:CartPole-v1", episodes=2, actors=1, out=tmp_path / "out")
    write(tmp_path, {"weights": "1"})
    play(policy=policy(1))
    with pytest.raises(UsageError, match="the policy's code, or a value that it holds, has changed"):
        play(policy=policy(0))
    write(tmp_path, {"weights": "0"})
    with pytest.raises(UsageError, match="weights has changed"):
        play(policy=policy(1))
    write(tmp_path, {"weights": "1"})
    assert play(policy=policy(1)).scored == 2


POLICY = """\
import glob, pathlib, tempfile
import pyarrow
from helper import SIGN
HERE = pathlib.Path(__file__).parent
LATEST = int(open(max(glob.glob("checkpoints/*"))).read())
NATIVE = int(pyarrow.OSFile(str(HERE / "model.onnx")).read())
if not (cache := HERE / "cache").exists():
    cache.write_text("made on the first run")
else:
    cache.read_text()
def act(observation):
    with tempfile.NamedTemporaryFile() as scratch, open(HERE / "policy.log", "a"):
        open(scratch.name).close()
    return SIGN * LATEST * NATIVE
"""


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["embedded", "server"])
def test_a_resume_knows_all_that_a_policy_file_and_its_env_read(cluster, tmp_path, monkeypatch, placement):
    files = {"policy.py": POLICY, "helper.py": "SIGN = 1", "checkpoints/1": "1", "model.onnx": "1"}
    files |= {f"env/{name}": text for name, text in FILES.items()}
    monkeypatch.chdir(project := write(tmp_path / "project", files))
    play = partial(run_rollout, "env", policy="policy.py:act", placement=placement, actors=1, out="out")
    play(episodes=2)
    changes = {"helper.py": "SIGN = 2", "checkpoints/1": "2", "model.onnx": "2", "env/rules.py": "PAY = 2"}
    for name, text in (changes | ({"env/levels/first": "5"} if placement == "embedded" else {})).items():
        write(project, {name: text})
        with pytest.raises(UsageError, match=f"{name} has changed"):
            play(episodes=4)
        write(project, {name: files[name]})
    write(project, {"checkpoints/2": "2"})
    for episodes in (2, 4):
        with pytest.raises(UsageError, match=r"the policy now reads .*checkpoints/2"):
            play(episodes=episodes)
    (project / "checkpoints/2").unlink()
    monkeypatch.chdir(project.rename(tmp_path / "moved"))
    summary = play(episodes=4)
    assert (summary.scored, summary.score_mean) == (4, 1)

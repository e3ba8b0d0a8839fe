"""When a folder that has episodes is taken, and what it records for its readers."""

import json
import shutil
from functools import partial

import pytest

from rollmark import UsageError, run_rollout
from rollmark.envs.spec import load_spec
from rollmark.metrics import SAMPLE_FILES
from rollmark.rollout.folder import open_folder
from rollmark.rollout.policies import load_policy
from rollmark.rollout.recorded_env import recorded_spec
from rollmark.rollout.sources import policy_files
from rollmark.trajectories.batch import pack
from rollmark.trajectories.reader import Rollout
from tests.rollout.support import contents, rows
from tests.trajectories.folders import command, episode

FILES = {
    "env/server/app.py": "from rules import PAY\napp = None\n",
    "env/rules.py": "PAY = 1\n",
    "env/log.txt": "",
    "env/.venv/module.py": "",
    "env.yaml": "path: env\nenv_vars: {LEVEL: $LEVEL, DB_PASSWORD: $GIVEN, API_KEY: spelt-out-in-the-spec}\n",
    "policy.py": "import helper\ndef act(seen): return 0\n",
    "helper.py": "from nets.small import SIGN\n",
    "nets/small.py": "SIGN = 1\n",
    "analysis.py": "",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("LEVEL", "easy")
    monkeypatch.setenv("GIVEN", "given-by-a-variable")
    return write(tmp_path / "project", FILES)


def add_episode(project, *, resume=True, episodes=9, policy=None, seed=0):
    spec, numbers = load_spec(project / "env.yaml"), range(episodes)
    files = policy_files(load_policy(policy or f"{project}/policy.py:act"))
    with open_folder(
        project / "out", spec, {"seed": seed}, numbers, resume=resume, policy_files=files
    ) as writer:
        writer.write(pack([episode(next(writer.missing(numbers)), 1)]))


def test_a_folder_with_episodes_is_refused_unless_it_is_resumed(project):
    add_episode(project, resume=False)
    with pytest.raises(UsageError, match="already holds episodes"):
        add_episode(project, resume=False)
    with pytest.raises(UsageError, match="already holds episodes"):
        run_rollout("gym:CartPole-v1", out=project / "out")
    done = command("rollout", "gym:CartPole-v1", "--out", project / "out")
    assert (done.code, "--resume" in done.error) == (2, True)
    assert command("rollout", "gym:CartPole-v1", "--resume").code == 2
    with pytest.raises(UsageError, match="seed was 0, and is 1"):
        add_episode(project, seed=1)
    add_episode(project)
    assert len(rows(project / "out")) == 2


def test_a_folder_whose_run_played_nothing_is_taken_by_any_other(project):
    with open_folder(project / "out", load_spec("gym:CartPole-v1"), {}, range(1), resume=False):
        pass
    add_episode(project, resume=False)
    assert Rollout(project / "out").settings["env"]["path"] == "env"


@pytest.mark.parametrize("name", ["env/server/app.py", "env/rules.py", "helper.py", "nets/small.py"])
def test_a_changed_source_file_is_refused_until_it_is_restored(project, name):
    add_episode(project)
    write(project, {name: FILES[name] + "\n"})
    with pytest.raises(UsageError, match=f"{name.removeprefix('env/')} has changed"):
        add_episode(project)
    add_episode(write(project, FILES))


def test_a_module_that_an_env_gains_or_loses_is_refused(project):
    add_episode(project)
    (project / "env/rules.py").rename(project / "env/plugin.py")
    with pytest.raises(UsageError, match=r"plugin\.py is new; the file env:rules\.py is gone"):
        add_episode(project)


def test_other_files_may_change_and_the_project_may_move(project):
    add_episode(project)
    write(project, dict.fromkeys(["env/log.txt", "env/.venv/module.py", "analysis.py"], "changed"))
    add_episode(moved := project.rename(project.with_name("moved")))
    assert recorded_spec(Rollout(moved / "out"), None).folder == moved / "env"


@pytest.mark.parametrize(("variable", "named"), [("LEVEL", "LEVEL"), ("GIVEN", "DB_PASSWORD")])
def test_a_changed_variable_is_refused_and_no_secret_is_stored(project, monkeypatch, variable, named):
    add_episode(project)
    stored = (project / "out/run.json").read_text()
    assert "given-by" not in stored
    assert "spelt-out" not in stored
    monkeypatch.setenv(variable, "another value")
    with pytest.raises(UsageError, match=rf"\(the variable {named} has changed\)"):
        add_episode(project)


def test_a_callable_is_known_by_its_source_wherever_it_is_written(project):
    add_episode(project, policy=lambda seen: 0)
    add_episode(project, resume=True, policy=lambda seen: 0)
    with pytest.raises(UsageError, match="<lambda> has changed"):
        add_episode(project, policy=lambda seen: 1)


def test_a_test_does_not_pass_on_a_finished_folder(project, monkeypatch):
    add_episode(project, episodes=1)
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(project / "result.json"))
    with pytest.raises(UsageError, match="would play none"):
        add_episode(project, episodes=1)


def test_an_older_manifest_is_held_to_the_files_that_it_lists(project):
    add_episode(project)
    manifest = json.loads((path := project / "out/run.json").read_text())
    listed = {"env:rules.py": manifest.pop("files")["env:rules.py"], "env:calls.txt": None}
    del manifest["variables"]
    path.write_text(json.dumps({**manifest, "sources": {"policy": None, "files": listed}}))
    add_episode(project)
    with pytest.raises(UsageError, match=r"rules\.py has changed"):
        add_episode(write(project, {"env/rules.py": "PAY = 2"}))


def test_a_rollout_that_was_cut_is_not_whole(project):
    add_episode(project, episodes=2)
    assert command("inspect", project / "out", "--json").json["incomplete"] == [
        "it holds 1 of the 2 episodes asked for"
    ]
    add_episode(project, episodes=2)
    assert command("inspect", project / "out", "--json").json["whole"]


def test_the_env_is_found_by_its_name_when_the_rollout_has_moved(project):
    add_episode(project)
    moved = shutil.copytree(project / "out", project / "tests/golden")
    assert recorded_spec(Rollout(moved), None).folder == project / "env"


def test_one_episode_plays_as_it_does_in_the_whole_run(cluster, tmp_path):
    play = partial(run_rollout, "gym:CartPole-v1", seed=5, actors=1)
    play(episodes=4, out=tmp_path / "all")
    play(episode=3, out=tmp_path / "one")
    assert contents(tmp_path / "one")[0] == contents(tmp_path / "all")[0][3:]
    assert command("inspect", tmp_path / "one", "--json").json["whole"]


def test_a_suites_script_keeps_a_sample_of_its_rollout(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(tmp_path / "result.json"))
    run_rollout("gym:CartPole-v1", episodes=2, actors=1, out=tmp_path / "out")
    [sample] = tmp_path.glob(SAMPLE_FILES)
    assert len(json.loads(sample.read_text())["episodes"]) == 2

import importlib.metadata
import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.starter.project import SOURCE_FILE, start_project
from tests.clusters.programs import SEARCH_PATH, find_tool
from tests.support import REPOSITORY, commit, git, rollmark, rollmark_json

ACTION = ".github/actions/rollmark/action.yml"


def add_env(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "openenv.yaml").write_text("app: server.app:app")
    (folder / "pyproject.toml").touch()


def test_the_starter_validates(tmp_path):
    done = rollmark("init", "new project", cwd=tmp_path)

    assert "cd 'new project' && rollmark run" in done.stdout
    assert rollmark("validate", cwd=tmp_path / "new project").returncode == 0
    for frequency in ("nightly", "weekly"):  # a scheduled run that selects nothing fails
        assert rollmark_json("list", "--frequency", frequency, cwd=tmp_path / "new project")


@pytest.mark.parametrize(
    ("script", "needs_learn"),
    [
        ("rollmark check my_env", False),
        ("rollmark rollout my_env --policy random && python plain.py", False),
        ("python -m rollmark learn $FILE", True),
        ("rollmark rollout my_env --policy best", True),
        ("python network.py", True),
    ],
)
def test_the_workflows_install_what_the_suite_needs(tmp_path, script, needs_learn):
    (tmp_path / "plain.py").write_text("import json")
    (tmp_path / "network.py").write_text("import torch")
    suite = [{"name": "a", "run": {"script": script, "timeout": 60}}]
    (tmp_path / "release_tests.yaml").write_text(yaml.safe_dump(suite))

    start_project(tmp_path)

    assert ("rollmark[learn]" in (tmp_path / ACTION).read_text()) == needs_learn


@pytest.mark.parametrize("place", [".", "my_env", "envs/it's «mine»: #1"])
def test_the_env_in_the_folder_is_the_one_tested(tmp_path, place):
    add_env(tmp_path / place)
    add_env(tmp_path / ".venv" / "other")

    start_project(tmp_path, play=False)

    assert load_spec(tmp_path / "release_tests/env.yaml").folder == (tmp_path / place).resolve()


def test_no_file_is_overwritten(tmp_path):
    first = start_project(tmp_path)
    (tmp_path / "release_tests.yaml").unlink()
    theirs = [name for name in first.written if name != "release_tests.yaml"]
    for name in theirs:
        (tmp_path / name).write_text("gym: CartPole-v1  # mine")

    second = start_project(tmp_path)

    assert (second.written, second.kept) == (["release_tests.yaml"], theirs)
    assert {(tmp_path / name).read_text() for name in theirs} == {"gym: CartPole-v1  # mine"}
    assert any(".gitignore" in note for note in second.notes)


def test_a_folder_with_a_suite_gets_only_the_workflows(tmp_path):
    (tmp_path / "release_tests.yaml").write_text("[]")

    assert {Path(name).parts[0] for name in start_project(tmp_path).written} == {".github"}


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "taken").touch()

    with pytest.raises(UsageError, match="taken"):
        start_project(tmp_path / "taken")


def test_workflows_install_rollmark_from_where_it_came_and_never_by_name(tmp_path, monkeypatch):
    def start_as_installed_from(**origin):
        installed = SimpleNamespace(read_text=lambda _: json.dumps(origin), version="2.61.0")
        monkeypatch.setattr(importlib.metadata, "distribution", lambda _: installed)
        shutil.rmtree(tmp_path / "project", ignore_errors=True)
        notes = start_project(tmp_path / "project").notes
        lines = [
            line for line in (tmp_path / "project" / SOURCE_FILE).read_text().splitlines() if line[0] != "#"
        ]
        assert any(SOURCE_FILE in note for note in notes) != bool(lines)
        return lines

    url = "https://me:pw@git.example/r.git"
    from_git = start_as_installed_from(url=url, vcs_info={"vcs": "git", "commit_id": "abc123"})
    assert from_git == ["git+https://git.example/r.git@abc123"]
    assert start_as_installed_from(url="file:///rollmark.whl", archive_info={}) == []

    head = commit(clone := tmp_path / "a clone", {})
    git(clone, "remote", "add", "origin", url)
    assert start_as_installed_from(url=clone.as_uri(), dir_info={}) == []  # no runner could fetch it
    git(clone, "update-ref", "refs/remotes/origin/main", head)
    assert start_as_installed_from(url=clone.as_uri(), dir_info={}) == [
        f"git+https://git.example/r.git@{head}"
    ]


def test_it_warns_of_openenv_core(tmp_path):
    add_env(tmp_path)
    assert not any("openenv-core" in note for note in start_project(tmp_path, play=False).notes)
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["openenv-core[core]>=0.2"]')

    [core] = start_project(tmp_path).notes

    assert "names openenv-core" in core


@pytest.mark.integration
@pytest.mark.skipif(not shutil.which("actionlint", path=SEARCH_PATH), reason="actionlint is not installed")
def test_actionlint_passes_the_starters_workflows_and_ours(tmp_path):
    start_project(tmp_path)
    (tmp_path / ".git").mkdir()  # by which it finds the local action, and checks its inputs

    for project in (tmp_path, REPOSITORY):
        workflows = sorted(project.glob(".github/workflows/*.yml"))
        command = [find_tool("actionlint"), *workflows]
        done = subprocess.run(command, cwd=project, env={"PATH": SEARCH_PATH}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("shellcheck", path=SEARCH_PATH), reason="shellcheck is not installed")
def test_shellcheck_passes_the_set_up_actions(tmp_path):
    """actionlint does not read an action's scripts."""
    add_env(tmp_path)
    start_project(tmp_path, play=False)

    for project in (tmp_path, REPOSITORY):
        script = "\n".join(step.get("run", "") for step in steps_of_action(project))
        command = [find_tool("shellcheck"), "--shell=bash", "-"]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def steps_of_action(project):
    return yaml.safe_load((project / ACTION).read_text())["runs"]["steps"]


def test_our_own_workflows_are_the_starters(tmp_path):
    """But for how Rollmark is installed, and which tests a pull request compares."""
    written = [name for name in start_project(tmp_path).written if name.startswith(".github/")]

    assert len(written) == 6
    for name in set(written) - {ACTION, SOURCE_FILE}:
        ours = (REPOSITORY / name).read_text().replace("performance_tests benchmark_*", '"*"')
        assert ours == (tmp_path / name).read_text()
    assert steps_of_action(REPOSITORY)[-2:] == steps_of_action(tmp_path)[-2:]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--smoke"]], ids=["an OpenEnv env in full", "CartPole as smoke"])
def test_the_starter_passes_as_it_is(tmp_path, flags):
    if not flags:
        subprocess.run(
            [Path(sys.executable).with_name("openenv"), "init", "my_env"], cwd=tmp_path, check=True
        )
    assert rollmark("init", cwd=tmp_path).returncode == 0

    records = rollmark_json("run", "--no-skips", *flags, cwd=tmp_path, timeout=560)

    assert [record["status"] for record in records] == ["passed"] * (4 if flags else 6)
    assert all(record["metrics"]["steps_per_s"] > 0 for record in records[-3:-1])
    assert yaml.safe_load((tmp_path / "release_tests/learning.yaml").read_text())["ppo"]["env"] == "env.yaml"

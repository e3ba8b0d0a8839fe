import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.starter.project import FILES, start_project
from tests.clusters.programs import SEARCH_PATH, find_tool, write_program
from tests.support import REPOSITORY, rollmark, rollmark_json

ACTION = ".github/actions/rollmark/action.yml"


def add_env(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "openenv.yaml").write_text("app: server.app:app")
    (folder / "pyproject.toml").touch()


def run_step(script, folder, **variables):
    """Returns the arguments that pip or rollmark got."""
    for program in ("pip", "rollmark"):
        write_program(folder / "bin" / program, 'printf "%s\\n" "$@"')
    variables["PATH"] = f"{folder / 'bin'}:{os.defpath}"
    done = subprocess.run(["bash", "-ec", script], env=variables, cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines() if done.returncode == 0 else done.stderr


def install_step(folder):
    return yaml.safe_load((folder / ACTION).read_text())["runs"]["steps"][1]["run"]


def test_the_starter_validates(tmp_path):
    done = rollmark("init", "new project", cwd=tmp_path)

    assert "cd 'new project' && rollmark run" in done.stdout
    assert rollmark("validate", cwd=tmp_path / "new project").returncode == 0
    for frequency in ("nightly", "weekly"):  # a scheduled run that selects nothing fails
        assert rollmark_json("list", "--frequency", frequency, cwd=tmp_path / "new project")


@pytest.mark.parametrize("place", [".", "my_env", "envs/it's «mine»: #1"])
def test_the_env_in_the_folder_is_the_one_tested_and_installed(tmp_path, place):
    add_env(tmp_path / place)
    add_env(tmp_path / ".venv" / "other")

    start_project(tmp_path)

    assert load_spec(tmp_path / "release_tests/env.yaml").folder == (tmp_path / place).resolve()
    installed = run_step(install_step(tmp_path), tmp_path, ROLLMARK_SOURCE="rollmark.whl")
    assert installed == ["install", "rollmark.whl", "install", f"./{place}"]


def test_no_file_is_overwritten(tmp_path):
    first = start_project(tmp_path)
    (tmp_path / "release_tests.yaml").unlink()
    theirs = [name for name in first.written if name != "release_tests.yaml"]
    for name in theirs:
        (tmp_path / name).write_text("mine")

    second = start_project(tmp_path)

    assert (second.written, second.kept) == (["release_tests.yaml"], theirs)
    assert {(tmp_path / name).read_text() for name in theirs} == {"mine"}
    assert any(".gitignore" in note for note in second.notes)


def test_a_folder_with_a_suite_gets_only_the_workflows(tmp_path):
    (tmp_path / "release_tests.yaml").write_text("[]")

    assert {Path(name).parts[0] for name in start_project(tmp_path).written} == {".github"}


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "taken").touch()

    with pytest.raises(UsageError, match="taken"):
        start_project(tmp_path / "taken")


def test_workflows_install_rollmark_from_where_it_came_and_never_by_name(tmp_path, monkeypatch):
    def start_as_installed_from(folder, **origin):
        installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
        monkeypatch.setattr(importlib.metadata, "distribution", lambda _: installed)
        start_project(folder)
        return run_step(install_step(folder), folder)

    commit = {"vcs": "git", "commit_id": "abc123"}
    from_git = start_as_installed_from(tmp_path / "a", url="https://me:pw@git.example/r.git", vcs_info=commit)
    from_disk = start_as_installed_from(tmp_path / "b", url="file:///src/rollmark")

    assert from_git == ["install", "git+https://git.example/r.git@abc123"]
    assert "ROLLMARK_SOURCE: set this repository variable" in from_disk


def test_a_manual_launch_passes_its_inputs_as_text(tmp_path):
    workflow = yaml.safe_load((FILES / ".github/workflows/rollmark-suite.yml").read_text())
    (script,) = [step["run"] for step in workflow["jobs"]["test"]["steps"] if "TESTS" in step.get("env", {})]
    given = {"TARGET": "aws", "STORE": "s3://b/p", "TESTS": "* $(exit 1)", "KEEP": "1h 30m", "SMOKE": "yes"}

    arguments = run_step(script, tmp_path, **given)

    assert arguments[-5:] == ["--smoke", "--keep-on-failure", "1h 30m", "--", "* $(exit 1)"]
    start_project(tmp_path)
    scheduled = run_step(script, tmp_path, TARGET="local", STORE=".rollmark", TESTS="*", FREQUENCY="weekly")
    planned = rollmark_json(*scheduled[:-2], "--dry-run", cwd=tmp_path)
    assert [test["name"] for test in planned] == ["learning"]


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


def test_our_own_workflows_are_the_starters():
    workflows = list(FILES.glob(".github/workflows/*"))

    assert len(workflows) == 3
    for workflow in workflows:
        assert (REPOSITORY / workflow.relative_to(FILES)).read_text() == workflow.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--smoke"]], ids=["an OpenEnv env in full", "CartPole as smoke"])
def test_the_starter_passes_as_it_is(tmp_path, flags):
    if not flags:
        subprocess.run(
            [Path(sys.executable).with_name("openenv"), "init", "my_env"], cwd=tmp_path, check=True
        )
    assert rollmark("init", cwd=tmp_path).returncode == 0

    records = rollmark_json("run", "--no-skips", *flags, cwd=tmp_path, timeout=560)

    assert [record["status"] for record in records] == ["passed"] * 4
    assert all(record["metrics"]["steps_per_s"] > 0 for record in records[1:3])
    assert yaml.safe_load((tmp_path / "release_tests/learning.yaml").read_text())["ppo"]["env"] == "env.yaml"

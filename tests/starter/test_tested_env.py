"""From an env to the files that `init` writes for it."""

import shutil

import pytest
import yaml

from rollmark.envs.hosts.interpreter import NotInstallable
from rollmark.envs.spec import load_spec
from rollmark.errors import InfraError, UsageError
from rollmark.starter.project import start_project
from rollmark.starter.rendering import LEARNING, SUITE
from rollmark.starter.tested_env import SPEC
from rollmark.suite.loader import load_suite
from tests.diagnostics.plain_envs import Env, Host
from tests.envs.support import QUIRKY
from tests.support import rollmark, rollmark_json


class Graded(Env):
    def start(self, task="easy", **ignored):
        return {"goal": len(task) if task in ("easy", "harder") else 4}

    def act(self, move):
        return {"reward": 0.25, "final_score": float(move == "good") if self.steps == 3 else None}


@pytest.fixture
def project(tmp_path):
    (env := tmp_path / "my_env").mkdir()
    (env / "openenv.yaml").write_text("app: server.app:app\ntasks: [{id: easy}, {id: harder}]")
    (env / "requirements.txt").write_text("physics")
    return tmp_path


@pytest.fixture
def serve(monkeypatch):
    """Takes a function from a spec to the env that is played for it. The machine has no bubblewrap."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("rollmark.starter.examining.is_confined", lambda spec, confinement: True)
    return lambda env_for: monkeypatch.setattr(
        "rollmark.starter.tested_env.open_host", lambda spec, placement: Host(spec, env_for(spec))
    )


def read(project, name):
    return yaml.safe_load((project / name).read_text())


def entries(project):
    load_suite(project / SUITE)
    found = {entry["name"]: entry for entry in read(project, SUITE)}
    assert [entry.get("frequency") for entry in found.values()].count("weekly") == 1  # or that night fails
    return found


def raises(error):
    raise error


def test_without_bubblewrap_nothing_is_searched_and_the_suite_is_not_called_ready(project, serve):
    serve(lambda spec: Env)

    [env] = start_project(project).envs

    assert (env.tests, env.failure) == (["check", "audit", "stress", "rollout"], None)
    assert "apt install bubblewrap" in env.unready
    rollout = entries(project)["rollout"]
    assert rollout["run"]["script"].endswith("--max-unscored 0%")
    assert 1 < rollout["metrics"]["score_mean"]["min"] < 1.5 < rollout["metrics"]["score_mean"]["max"] < 2


def test_an_env_that_needs_its_own_packages_gets_the_line(project, serve):
    serve(lambda spec: Graded if spec.requirements else raises(UsageError("No module named 'physics'")))

    start_project(project)

    assert read(project, SPEC)["requirements"] == "requirements.txt"


@pytest.mark.parametrize("stale", [NotInstallable("a dead URL"), UsageError("No module named 'physics'")])
def test_a_stale_file_of_packages_gives_way_to_the_next(project, serve, stale):
    (project / "my_env/pyproject.toml").write_text("[project]\ndependencies = ['old']")
    serve(lambda spec: Graded if spec.requirements == ["requirements.txt"] else raises(stale))

    assert start_project(project).failure is None
    assert read(project, SPEC)["requirements"] == "requirements.txt"


@pytest.mark.parametrize(
    ("cause", "is_written"), [("no API_KEY", False), ("No module named 'physics'", True)]
)
def test_packages_that_cannot_be_installed_hide_no_other_cause(project, serve, cause, is_written):
    serve(lambda spec: raises(NotInstallable("a dead URL") if spec.requirements else UsageError(cause)))

    started = start_project(project)

    assert started.failure == f"On Rollmark's packages: {cause}\nOn those in its requirements.txt: a dead URL"
    assert ("requirements" in read(project, SPEC)) == is_written


def test_an_env_whose_manifest_is_not_yaml_still_plays(project, serve):
    (project / "my_env/openenv.yaml").write_text("reward: {}\n  - id: easy")
    (project / "my_env/app.py").write_text("app = None")
    serve(lambda spec: Graded)

    started = start_project(project)

    assert "not valid YAML" in started.envs[0].notes[0]
    assert load_spec(project / SPEC).tasks == []


def test_an_env_that_does_not_play_gets_check_alone_and_no_stand_in(project, serve):
    serve(lambda spec: raises(UsageError("its server did not start: no API_KEY")))

    started = start_project(project)

    assert started.failure == "its server did not start: no API_KEY"
    assert list(entries(project)) == ["DEFAULTS", "check"]
    assert read(project, SPEC) == {"path": "../my_env"}
    assert not any("CartPole" in (project / name).read_text() for name in started.written)
    assert LEARNING not in started.written


@pytest.mark.parametrize(
    ("env", "line"),
    [
        ("http://127.0.0.1:9/ws", {"url": "http://127.0.0.1:9"}),
        ("docker:my/env:1", {"image": "my/env:1"}),
        ("images/env.sif", {"image": "../images/env.sif"}),
        ("hf:me/my-env", {"space": "me/my-env"}),
    ],
)
def test_any_env_can_be_named_and_an_outage_writes_nothing(tmp_path, monkeypatch, serve, env, line):
    monkeypatch.chdir(tmp_path)
    serve(lambda spec: raises(InfraError("it is down")))
    with pytest.raises(InfraError):
        start_project(tmp_path, env)
    assert not any(tmp_path.iterdir())

    serve(lambda spec: Env)
    assert "rollout" in start_project(tmp_path, env).tests
    assert read(tmp_path, SPEC) == line


def test_a_specs_own_keys_stay_as_written_and_its_secrets_stay_names(project, serve, monkeypatch):
    serve(lambda spec: Graded)
    monkeypatch.setenv("MY_KEY", "a secret")
    (project / "mine.yaml").write_text(
        "path: my_env\nenv_vars: {KEY: $MY_KEY, PYTHON: 3.10}\ntasks: [{task: 'no: #1'}]\nstep_timeout: 2m"
    )

    start_project(project, str(project / "mine.yaml"))

    assert read(project, SPEC) == {
        "path": "../my_env",
        "env_vars": {"KEY": "$MY_KEY", "PYTHON": "3.10"},
        "tasks": [{"task": "no: #1"}],
        "step_timeout": "2m",
    }


def test_no_bounds_are_written_for_a_kept_spec_until_it_has_the_keys_they_rest_on(project, serve):
    class InParts(Env):
        def act(self, move):
            return {"reward": {"total": float(move == "good")}}

    serve(lambda spec: InParts)
    (project / SPEC).parent.mkdir()
    (project / SPEC).write_text("path: ../my_env\n")

    first = start_project(project)
    (project / SPEC).write_text("  path: ../my_env\n" + first.envs[0].notes[0].partition("\n")[2])
    (project / SUITE).unlink()

    assert first.tests == ["check"]
    assert start_project(project).tests == ["check", "audit", "stress", "rollout"]


def test_each_env_of_a_repository_gets_its_tests(project, serve):
    serve(lambda spec: Env)
    shutil.copytree(project / "my_env", project / "envs/Other Env")

    started = start_project(project)

    assert [test.full.name for test in load_suite(project / SUITE).tests] == started.tests
    assert started.tests[::4] == ["my_env_check", "other_env_check"]
    assert load_spec(project / "release_tests/other_env/env.yaml").folder == project / "envs/Other Env"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_env_is_added_at_the_end_of_a_suite_and_only_once(project, serve, newline):
    serve(lambda spec: Env)
    mine = f"# mine{newline}- {{name: check, run: {{script: 'true', timeout: 5}}}}".encode()
    (project / SUITE).write_bytes(mine)

    started = start_project(project, str(project / "my_env"))

    assert (project / SUITE).read_bytes().startswith(mine)
    assert [test.full.name for test in load_suite(project / SUITE).tests] == ["check", *started.tests]
    with pytest.raises(UsageError, match="spec of that env already"):
        start_project(project, str(project / "my_env"))


def test_a_suite_that_cannot_be_added_to_stays_as_it_is(project):
    (project / SUITE).write_text(text := "[{name: a, run: {script: 'true', timeout: 5}}]")

    with pytest.raises(UsageError, match="so it is unchanged"):
        start_project(project, "gym:CartPole-v1")
    assert (project / SUITE).read_text() == text
    assert sorted(path.name for path in project.iterdir()) == ["my_env", SUITE]


@pytest.mark.slow
def test_a_real_server_is_played_and_its_suite_fails_once_episodes_crash(tmp_path):
    (tmp_path / "walk.yaml").write_text(f"path: {QUIRKY}\napp: quirks:walk\ntasks: [{{quirk: ''}}]")
    assert (
        rollmark_json("init", "--env", "walk.yaml", "--budget", "5s", cwd=tmp_path, timeout=300)["failure"]
        is None
    )
    (passed,) = rollmark_json("run", "rollout", cwd=tmp_path, timeout=500)

    (tmp_path / SPEC).write_text(
        (tmp_path / SPEC).read_text().replace("{quirk: ''}", "{quirk: raises, only_seed: 7}")
    )
    failed = rollmark("run", "rollout", cwd=tmp_path, timeout=500)

    assert (passed["status"], failed.returncode) == ("passed", 1)

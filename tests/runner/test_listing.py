"""What `run` stores for the gate, from real suite files, commits and scripts."""

import json
import re
import shlex
import shutil

import pytest
import yaml
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.history.store.store import open_store
from tests.support import REPOSITORY, commit, git


def suite(**scripts):
    return yaml.safe_dump(
        [{"name": name, "frequency": "nightly", "run": {"script": line}} for name, line in scripts.items()]
    )


@pytest.fixture
def project(tmp_path, monkeypatch, toy):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    for name in ("GITHUB_HEAD_REF", "GITHUB_REF_NAME"):
        monkeypatch.delenv(name, raising=False)
    return folder


def start(project, files):
    return commit(project, {".gitignore": ".rollmark", **files})


def run(*arguments):
    """The verdict that `run` printed."""
    done = CliRunner().invoke(app, ["run", "--on", "toy", *arguments])
    assert not isinstance(done.exception, Exception), done.exception
    return done.stderr.splitlines()[-1]


def reasons(*arguments):
    answer = json.loads(CliRunner().invoke(app, ["gate", "--json", *arguments]).stdout)
    return [(one["test"], one["kind"]) for one in answer["reasons"]]


def test_the_gate_knows_the_whole_suite_and_follows_its_commits(project, monkeypatch):
    first = start(project, {"release_tests.yaml": suite(a="true", b="false")})
    assert run("a") == "Not proven yet (main): 1 missing test."
    assert run("b") == "Not ready to ship (main): 1 failing test."

    (project / "release_tests.yaml").write_text(suite(a="true"))
    said = CliRunner().invoke(app, ["run", "--on", "toy"]).stderr
    assert said.endswith("passes prove nothing\nNot ready to ship (main): 1 failing test.\n")
    commit(project, {})
    assert run() == "Ready to ship (main): 1 stable test passing, with no open alarm."

    git(project, "checkout", "--detach", first)
    assert run("b").startswith("Not ready to ship (no branch)")
    assert reasons() == []
    monkeypatch.setenv("GITHUB_REF_NAME", "main")  # an old job is run again
    run("b")
    assert reasons() == []


def test_suite_files_add_up_until_one_is_deleted_and_a_scratch_file_never_counts(project):
    start(project, {"release_tests.yaml": suite(a="true"), "more/[x].yaml": suite(b="false")})
    run("--suite", "more/[x].yaml")
    run()
    (project / "scratch.yaml").write_text(suite(b="true"))
    run("--suite", "scratch.yaml")
    assert reasons() == [("b", "failing")]
    commit(project, {"more/[x].yaml": None, "scratch.yaml": None})
    run("--smoke")
    assert reasons() == []


def test_without_git_a_project_keeps_its_suite_when_it_is_copied(project, monkeypatch):
    (project / "release_tests.yaml").write_text(suite(a="true", b="false"))
    (project / "other.yaml").write_text(suite(c="false"))
    run()
    run("--suite", "other.yaml")
    assert reasons() == [("c", "failing"), ("b", "failing")]
    monkeypatch.chdir(copy := shutil.copytree(project, project.with_name("copy")))
    (copy / "release_tests.yaml").write_text(suite(a="true"))
    (copy / "other.yaml").unlink()
    assert run() == "Ready to ship: 1 stable test passing, with no open alarm."


def test_a_named_class_stands_for_the_machines_and_repeats_are_counted(project):
    tests = [
        {"name": "named", "hardware": "ci runner", "repeated_run": 2, "run": {"script": "true"}},
        {"name": "plain", "run": {"script": "true"}},
    ]
    (project / "release_tests.yaml").write_text(yaml.safe_dump(tests))
    run()
    first, _, plain = open_store(".rollmark").records()
    assert first.cluster.hardware == "toy: ci runner"
    assert (f"toy: {first.cluster.machines}", plain.cluster.machines) == (plain.cluster.hardware, None)
    next(project.glob(f".rollmark/records/*/{first.id}.json")).unlink()
    assert reasons() == [("named", "partial")]


def test_the_example_in_the_manual_runs_as_shown(project, monkeypatch):
    def undated(text):
        return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "", text)

    blocks = re.findall(r"```\w+\n(.*?)```", (REPOSITORY / "docs/topics/gate.md").read_text(), re.DOTALL)
    (project / "release_tests.yaml").write_text(blocks[0])
    monkeypatch.setenv("GITHUB_ACTOR", "ci")
    for step in blocks[1].split("$ rollmark ")[1:]:
        line, _, shown = step.partition("\n")
        if (words := shlex.split(line))[0] == "run":
            run(*words[1:])
        else:
            assert undated(CliRunner().invoke(app, words).stdout) == undated(shown)

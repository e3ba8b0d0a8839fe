"""What `run` stores for the gate, from real suite files, commits and scripts."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.history.store.store import open_store
from rollmark.system.git import GitError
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
    """The verdict that `run` printed, with HEAD for the hash of that commit."""
    done = CliRunner().invoke(app, ["run", "--on", "toy", *arguments])
    assert not isinstance(done.exception, Exception), done.exception
    line = done.stderr.splitlines()[-1]
    return line.replace(git(".", "rev-parse", "HEAD")[:8], "HEAD") if Path(".git").exists() else line


def reasons(*arguments):
    answer = json.loads(CliRunner().invoke(app, ["gate", "--json", *arguments]).stdout)
    return [(one["test"], one["kind"]) for one in answer["reasons"]]


def test_the_gate_knows_the_whole_suite_and_follows_its_commits(project, monkeypatch):
    first = start(project, {"release_tests.yaml": suite(a="true", b="false")})
    assert run("a") == "Not proven yet (HEAD on main): 1 missing test."
    assert run("b") == "Not ready to ship (HEAD on main): 1 failing test."

    (project / "release_tests.yaml").write_text(suite(a="true"))
    said = CliRunner().invoke(app, ["run", "--on", "toy"]).stderr
    assert f"proves nothing\nNot ready to ship ({first[:8]} on main): 1 failing test.\n" in said
    commit(project, {})
    assert run() == "Ready to ship (HEAD on main): 1 stable test passing, with no open alarm."

    git(project, "checkout", "--detach", first)
    assert reasons() == [("b", "failing")]
    assert reasons("--branch", "main") == reasons("--commit", "main") == []


def test_a_run_that_uploads_an_untracked_file_proves_nothing(project):
    start(project, {"release_tests.yaml": suite(a="sh link.sh")})
    (project / "link.sh").symlink_to("helper.sh")
    commit(project, {})
    (project / "helper.sh").write_text("true")
    said = CliRunner().invoke(app, ["run", "--on", "toy"]).stderr
    assert "git does not track helper.sh, link.sh, so this run proves nothing" in said
    assert reasons() == [("a", "partial")]
    commit(project, {})
    assert run().startswith("Ready to ship")


def test_a_working_folder_may_be_a_submodule_but_no_other_repository(project):
    commit(env := project.with_name("env"), {"test.sh": "true"})
    start(project, {"release_tests.yaml": "- {name: a, working_dir: env, run: {script: sh test.sh}}"})
    git(project, "submodule", "add", env, "env")
    commit(project, {})
    assert run().startswith("Ready to ship (HEAD on main)")
    commit(project, {"release_tests.yaml": "- {name: a, working_dir: ../env, run: {script: sh test.sh}}"})
    assert run() == "Not proven yet (HEAD on main): 1 partly run test."


def test_a_rerun_of_an_old_commit_is_told_from_a_reset_by_the_checkout(project, monkeypatch):
    good = start(project, {"release_tests.yaml": suite(a="true")})
    bad = commit(project, {"release_tests.yaml": suite(a="false")})
    run()
    git(project, "checkout", "--detach", good)
    monkeypatch.setenv("GITHUB_REF_NAME", "main")
    run()
    assert "1 later one ran before it" in CliRunner().invoke(app, ["gate", "--branch", "main"]).stderr
    assert bad[:8] in CliRunner().invoke(app, ["regressions", "--markdown"]).stdout
    git(project, "branch", "--force", "main", good)
    assert "Ready to ship" in CliRunner().invoke(app, ["regressions", "--markdown"]).stdout


def test_a_pass_is_not_carried_over_a_change_to_the_suite_that_no_run_has_seen(project):
    weekly = suite(a="true").replace("nightly", "weekly")
    start(project, {"release_tests.yaml": weekly})
    run()
    commit(project, {"README": ""})
    assert (reasons(), reasons("--exact")) == ([], [("a", "missing")])
    commit(project, {"release_tests.yaml": weekly + suite(b="false")})
    assert reasons() == [(None, "unlisted")]


def test_a_shallow_clone_carries_a_pass_only_as_far_as_the_ancestry_is_known(project, monkeypatch):
    def reasons_in_a_new_clone():
        git(project, "clone", "--depth=1", project.as_uri(), clone := project.with_name(commit(project, {})))
        monkeypatch.chdir(clone)
        run("b", *store)
        return reasons(*store)

    store = "--store", str(project.with_name("store"))
    start(project, {"release_tests.yaml": suite(a="true").replace("nightly", "weekly") + suite(b="true")})
    run(*store)
    assert reasons_in_a_new_clone() == []
    commit(project, {})
    assert reasons_in_a_new_clone() == [("a", "missing")]
    assert "git fetch --unshallow" in CliRunner().invoke(app, ["gate", *store]).stdout
    git(".", "fetch", "--unshallow")
    assert reasons(*store) == []


def test_two_repositories_in_one_store_keep_their_evidence_apart(project, monkeypatch):
    store = "--store", str(project.with_name("store"))
    failing = start(project, {"release_tests.yaml": suite(a="false")})
    run(*store)
    start(other := project.with_name("other"), {"release_tests.yaml": suite(a="true")})
    monkeypatch.chdir(other)
    assert "another repository" in str(
        CliRunner().invoke(app, ["gate", "--branch", "main", *store]).exception
    )
    assert run(*store).startswith("Ready to ship")
    assert CliRunner().invoke(app, ["quarantine", "a", "--reason", "only here", *store]).exit_code == 0
    monkeypatch.chdir(project)
    assert reasons(*store) == reasons("--branch", "main", *store) == [("a", "failing")]
    monkeypatch.chdir(project.parent)
    assert "more than one repository" in str(CliRunner().invoke(app, ["gate", *store]).exception)
    assert reasons("--commit", failing[:7], *store) == [("a", "failing")]


def test_a_checkout_that_git_refuses_does_not_get_another_commits_verdict(project):
    start(project, {"release_tests.yaml": suite(a="true")})
    run()
    (project / ".git/config").write_text("[broken")
    assert isinstance(CliRunner().invoke(app, ["gate"]).exception, GitError)


def test_suite_files_add_up_until_one_is_deleted_and_a_scratch_file_never_counts(project):
    start(project, {"release_tests.yaml": suite(a="true"), "more/[x].yaml": suite(b="false")})
    run("--suite", "more/[x].yaml")
    run()
    (project / "scratch.yaml").write_text(suite(b="true"))
    run("--suite", "scratch.yaml")
    assert reasons() == [("b", "failing")]
    commit(project, {"more/[x].yaml": None, "scratch.yaml": None})
    run()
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


def test_the_example_in_the_manual_runs_as_shown(project):
    def undated(text):
        return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d|\b[0-9a-f]{8}\b", "", text)

    blocks = re.findall(r"```\w+\n(.*?)```", (REPOSITORY / "docs/topics/gate.md").read_text(), re.DOTALL)
    start(project, {"release_tests.yaml": blocks[0]})
    for step in blocks[1].split("$ ")[1:]:
        line, _, shown = step.partition("\n")
        program, *words = shlex.split(line)
        if program == "git":
            git(project, *words)
        elif words[0] == "run":
            run(*words[1:])
        else:
            assert undated(CliRunner().invoke(app, words).stdout) == undated(shown)

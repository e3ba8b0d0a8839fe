import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.history.record import Attempt
from rollmark.history.store import git
from rollmark.history.store.pruning import prune_store
from rollmark.history.store.store import file_key, open_store
from rollmark.reports.dashboard.run_page import run_pages
from tests.history.support import FIRST_NIGHT, record
from tests.manual.pages import blocks, shell
from tests.support import bare_repository
from tests.support import git as run_git


def with_files(store, tmp_path, name, night, *, recorded=True, **fields):
    one = record(name, night, **fields)
    log, plot = (file_key(one.id, f"attempt-1/{file}") for file in ("output.log", "0-plot"))
    for key, content in ((log, b"log"), (plot, bytes(1000))):
        (tmp_path / "file").write_bytes(content)
        store.put_file(key, tmp_path / "file")
    attempt = Attempt(status="passed", started_at=one.started_at, log=log, artifacts={"plot": plot})
    one = one.model_copy(update={"attempts": [attempt]})
    if recorded:
        store.put_record(one)
    return one


def test_old_files_go_and_every_record_stays(location, tmp_path, monkeypatch):
    monkeypatch.setattr(git, "MAX_FILE_BYTES", 500)
    store = open_store(location)
    packages = store.put_packages({"ray": "2.61.0"})
    running = with_files(store, tmp_path, "running", 0, recorded=False)
    compared = with_files(store, tmp_path, "t", 1, purpose="compare")
    old, new = (with_files(store, tmp_path, "t", night) for night in (2, 9))
    for dry_run in (True, False):
        pruned = prune_store(store, FIRST_NIGHT + timedelta(days=5), dry_run=dry_run)
        assert {run: len(sizes) for run, sizes in pruned.items()} == {compared.id: 2, old.id: 2}

    store = open_store(location)
    assert {key.split("/")[1] for key in store.blobs.stamps("files")} == {"packages", running.id, new.id}
    assert (store.records(), store.comparison_records()) == ([old, new], [compared])
    store.open_file(packages).close()
    with pytest.raises(FileNotFoundError):
        store.open_file(old.attempts[0].artifacts["plot"])
    pages = dict(run_pages(store, next(store.runs_by_test("t"))))
    assert pages[old.id]["attempts"][0]["pruned"] == store.pruned_on(old.id) is not None
    assert (pages[new.id]["attempts"][0]["text"], store.pruned_on(new.id)) == ("log", None)


@pytest.mark.slow
def test_a_git_store_goes_on_after_the_manuals_squash(tmp_path):
    bare = bare_repository(tmp_path / "origin.git")
    old = with_files(store := open_store(f"git:{bare}"), tmp_path, "t", 0)
    prune_store(store, FIRST_NIGHT + timedelta(days=5), dry_run=False)
    run_git(tmp_path, "clone", bare, "clone")
    for setting in (("user.name", "Test"), ("user.email", "test@example.invalid")):
        run_git(tmp_path / "clone", "config", *setting)
    [squash] = (block.text for block in blocks("topics/stores.md") if "commit-tree" in block.text)
    done = shell(squash, tmp_path / "clone")
    assert done.returncode == 0, done.stdout
    assert "output.log" not in run_git(bare, "rev-list", "--objects", "--all")
    new = with_files(store, tmp_path, "t", 9)
    assert open_store(f"git:{bare}").records() == [old, new]


def test_the_command_and_what_logs_says_afterwards(store, tmp_path):
    def rollmark(*words):
        return CliRunner().invoke(app, [*words, "--store", store.location])

    old = with_files(store, tmp_path, "t", -2000)
    (outside := tmp_path / "outside").mkdir()
    (outside / "theirs").touch()
    assert "give a unit" in str(rollmark("prune", "--older-than", "90").exception)
    said = rollmark("prune", "--older-than", "90d", "--dry-run").stdout
    assert said == f"Would remove 2 files (1.0 kB) of 1 run from {store.location}. Every record stays.\n"
    assert rollmark("logs", "t").stdout == "log"
    (store.local_dir / "files" / old.id / "link").symlink_to(outside)
    assert json.loads(rollmark("prune", "--older-than", "90d", "--json").stdout)["runs"] == [old.id]
    assert "the log of the latest run of 't' was pruned on 20" in str(rollmark("logs", "t").exception)
    assert (outside / "theirs").exists() and not list((store.local_dir / "files").iterdir())
    assert "has no log or artifact that is older" in rollmark("prune", "--older-than", "99999999d").stdout

"""Stores that commit a7dcef3 wrote open whole."""

import json
import shutil
from pathlib import Path

import pytest

from rollmark.history.record import encode
from rollmark.history.store.store import open_store
from tests.released.support import holds, unpacked
from tests.support import bare_repository, git, rollmark, rollmark_json

HERE = Path(__file__).parent


@pytest.fixture
def folder(tmp_path):
    return unpacked(HERE / "stores.tar.xz", tmp_path) / "store"


def shown_then(name):
    return json.loads((HERE / name).read_bytes())


def test_every_field_of_every_document_is_read(folder):
    store = open_store(str(folder))
    read = {
        "records": store.records(),
        "comparisons": store.comparison_records(),
        "confirmations": store.confirmations(),
        "bisections": store.bisections(),
        "decisions": store.decisions(),
        "quarantines": store.quarantines(),
        "suites": store.listings(store.listing_keys()).values(),
    }
    for kind, documents in read.items():
        now = {one.id: json.loads(encode(one)) for one in documents}
        stored = [json.loads(path.read_bytes()) for path in (folder / kind).rglob("*.json")]
        assert len(now) == len(stored) > 0, kind
        assert all(holds(now[then["id"]], then) for then in stored), kind
    assert not store.damaged


def test_every_log_and_artifact_opens(folder):
    store = open_store(str(folder))

    def read(key):
        with store.open_file(key) as file:
            return file.read()

    for record in [*store.records("steps"), *store.comparison_records()]:
        [attempt] = record.attempts
        assert read(attempt.log) == b"measuring\n"
        assert read(attempt.artifacts["table"]).startswith(b"step,speed\n")
        assert json.loads(read(attempt.artifacts["result.json"])) == record.metrics
        assert json.loads(read(record.packages))["ray"] == "2.61.0"


@pytest.mark.parametrize("with_its_index", [True, False])
def test_the_history_and_its_alarms_are_what_that_release_showed(folder, with_its_index):
    if not with_its_index:
        shutil.rmtree(folder / "index")
    assert holds(rollmark_json("history", "--store", folder), shown_then("history.json"))
    series = rollmark_json("regressions", "steps", "--store", folder, exit_code=1)
    assert holds(series, shown_then("regressions.json"))
    assert [one["alarms"][0]["status"] for one in series] == ["accepted", "open"]


def test_the_open_alarm_still_blocks_the_gate(folder):
    done = rollmark("gate", "--branch", "main", "--store", folder, cwd=folder)
    assert done.returncode == 1
    assert "speed" in done.stdout


def test_a_killed_runners_journal_becomes_records(folder):
    killed = folder.with_name("killed")
    assert rollmark("logs", "hanging", "--store", killed).stdout == "waiting\n"
    records = open_store(str(killed)).records()
    assert {one.name: one.status for one in records} == {"hanging": "infra_error", "queued": "cancelled"}


def test_a_git_store_opens_and_takes_a_write(tmp_path):
    remote = bare_repository(tmp_path / "remote.git")
    git(remote, "fetch", HERE / "git-store.bundle", "rollmark-history:rollmark-history")
    store = "--store", f"git:{remote}"
    assert rollmark_json("quarantine", "crashing", "--reason", "no driver", *store)
    assert holds(rollmark_json("history", *store), shown_then("git-history.json"))
    assert rollmark("logs", "crashing", *store).stdout == "the environment crashed\n"

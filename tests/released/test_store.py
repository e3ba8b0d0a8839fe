"""A store that release 0.1.0 wrote opens whole."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from rollmark import load_history
from rollmark.history.record import encode
from rollmark.history.series import read_histories
from rollmark.history.store.store import open_store
from tests.released.support import holds
from tests.support import rollmark_json

HERE = Path(__file__).parent


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(HERE / "store", tmp_path / "store")


def test_every_field_of_every_record_and_decision_is_read(folder):
    store = open_store(str(folder))
    read = {one.id: json.loads(encode(one)) for one in (*store.records(), *store.decisions())}
    stored = [*folder.glob("records/*/*.json"), *folder.glob("decisions/*.json")]
    assert len(read) == len(stored) == 4
    assert all(holds(read[path.stem], json.loads(path.read_bytes())) for path in stored)
    assert not store.damaged


def test_every_log_and_artifact_opens(folder):
    store = open_store(str(folder))
    [passed], [failed] = (record.attempts for record in store.records())

    def read(key):
        with store.open_file(key) as file:
            return file.read()

    assert (read(passed.log), read(failed.log)) == (b"measuring\n", b"the environment crashed\n")
    assert read(passed.artifacts["table"]) == b"step,speed\n1,1200\n"
    assert json.loads(read(passed.artifacts["result.json"])) == {"speed": 1200, "ppo": {"reward": 0.5}}
    with store.open_file(passed.artifacts["plots.zip"]) as file, zipfile.ZipFile(file) as plots:
        assert [plots.read(name) for name in plots.namelist()] == [b"<svg/>\n"]


@pytest.mark.parametrize("with_its_index", [True, False])
def test_the_history_is_what_that_release_showed(folder, with_its_index):
    if not with_its_index:
        shutil.rmtree(folder / "index")
    then = json.loads((HERE / "history.json").read_bytes())
    assert holds(rollmark_json("history", "--store", folder), then)
    assert len(load_history(folder)) == len(then) == 13


def test_the_excluded_run_stays_excluded(folder):
    [history] = read_histories(open_store(str(folder)), "crashing")
    assert [decision.reason for decision in history.excluded.values()] == ["a noisy neighbour"]


def test_the_accepted_alarm_stays_accepted(folder):
    series = rollmark_json("regressions", "imported", "--store", folder)
    [alarm] = series[0]["alarms"]
    assert (alarm["status"], alarm["reason"], alarm["accepted_by"]) == (
        "accepted",
        "a larger model",
        "example",
    )

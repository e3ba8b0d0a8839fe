"""What every kind of store promises."""

import multiprocessing
import os
import shutil
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rollmark.errors import InfraError, UsageError
from rollmark.history.record import encode
from rollmark.history.series import read_histories
from rollmark.history.store.store import file_key, open_store, safe_name
from tests.history.conftest import MINIO, MOTO
from tests.history.support import assess, fill, list_suite, record
from tests.support import wait_until

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["rollmark.history.store.s3", __name__])


def speeds(store):
    return [run.metrics["speed"] for runs in store.runs_by_test() for run in runs]


def key_of(one):
    return f"records/{safe_name(one.name)}/{one.id}.json"


def test_records_logs_and_artifacts_come_back(location, tmp_path):
    store = open_store(location)
    records = fill(store, [1, 2, 3], name="a/../b: é") + fill(store, [4], name="A/../B: é")
    (log := tmp_path / "log").write_bytes(b"not UTF-8: \xff, the end")
    (empty := tmp_path / "empty").touch()
    store.put_file(key := file_key(records[0].id, "1/log.txt"), log)
    store.put_file("files/x/empty", empty)

    store = open_store(location)
    assert store.records("a/../b: é") == records[:3]
    assert store.latest_record("a/../b: é") == records[2]
    assert store.latest_record("other") is None
    assert len(store.records()) == 4
    with store.open_file(key) as file:
        assert file.read() == log.read_bytes()
    assert list(store.blobs.read([key, "files/x/empty", "files/x/none"], tail=7)) == [b"the end", b"", None]
    for missing in ("files/x/none", "files/../../log"):
        with pytest.raises(FileNotFoundError):
            store.open_file(missing)


def test_a_record_is_never_replaced(location):
    store = open_store(location)
    [first] = fill(store, [1])
    with pytest.raises(FileExistsError):
        store.put_record(first.model_copy(update={"status": "failed"}))
    assert store.records() == [first]


def write_and_read(location, environment, values):
    os.environ.update(environment)
    store = open_store(location)
    for value in values:
        store.put_record(record(value=value))
        assert value in speeds(store)  # so that the writers also race for the index


def test_eight_writers_lose_nothing(location):
    writers = [
        processes.Process(target=write_and_read, args=(location, dict(os.environ), range(n, 24, 8)))
        for n in range(8)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 8
    assert sorted(speeds(open_store(location))) == list(range(24))


def write_large_records(location, environment, finished):
    os.environ.update(environment)
    store = open_store(location)
    for night in range(200):
        store.put_record(record(night=night, notes=["x" * 1_000_000]))
        finished.value += 1


def test_a_killed_writer_leaves_only_whole_records(location):
    finished = processes.Value("i", 0, lock=False)
    writer = processes.Process(target=write_large_records, args=(location, dict(os.environ), finished))
    writer.start()
    wait_until(lambda: finished.value >= 2, 60)
    writer.kill()
    writer.join()
    store = open_store(location)
    assert len(store.records()) in (finished.value, finished.value + 1)
    assert not store.damaged


def die_before_the_write_ends(location):
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    open_store(location).put_record(record(value=2))


def test_a_write_that_was_cut_short_is_not_a_record(store):
    fill(store, [1])
    writer = processes.Process(target=die_before_the_write_ends, args=(store.location,))
    writer.start()
    writer.join()
    assert len(list(store.local_dir.glob("records/*/*"))) == 2
    assert (speeds(store), store.damaged) == ([1], {})


SLOW_IN_GIT = pytest.param("git", marks=pytest.mark.slow)  # a thousand pushes


@pytest.mark.parametrize("location", ["folder", SLOW_IN_GIT, MOTO, MINIO], indirect=True)
def test_more_than_one_page_of_keys(location):
    store = open_store(location)
    fill(store, [0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.put_record, [record(night=night, value=night) for night in range(1, 1005)]))
    assert store.latest_record("perf").metrics == {"speed": 1004}
    assert len(store.blobs.stamps("records")) == 1005


@pytest.mark.parametrize("damage", [b'{"id": "cut sho', b'{"format": 1}'])
def test_a_damaged_record_is_named_and_passed_over(location, damage, caplog):
    store = open_store(location)
    records = fill(store, [1, 2, 3])
    assert speeds(store) == [1, 2, 3]
    store.blobs.put(key_of(records[2]), damage)
    assert speeds(store) == [1, 2]
    assert store.latest_record("perf") == records[1]
    assert caplog.text.count(f"passed over {location}/{key_of(records[2])}") == 1


def test_a_record_from_a_later_release_asks_for_an_upgrade(store):
    store.blobs.put(key_of(later := record(format=2)), encode(later))
    assert store.records() == []
    assert "upgrade Rollmark" in store.damaged[key_of(later)]


OLD_INDEX = b"%08x[4, []]" % zlib.crc32(b"[4, []]")


@pytest.mark.parametrize("index", [b"\0", b"00000000[5, []]", OLD_INDEX], ids=["cut", "sum", "old"])
def test_the_index_is_rebuilt_from_the_records(location, index):
    store = open_store(location)
    fill(store, [1, 2])
    before = list(store.runs_by_test())
    [key] = store.blobs.stamps("index")
    store.blobs.put(key, index)
    assert list(store.runs_by_test()) == before
    assert list(store.blobs.read([key])) != [index]


def test_indexing_hides_no_damage(store):
    broken, *_ = [fill(store, [number], name=name)[0] for number, name in enumerate("abcd")]
    (store.local_dir / key_of(broken)).write_text("{")
    assert speeds(store) == [1, 2, 3]
    assert list(store.damaged) == [key_of(broken)]


def test_a_comparisons_record_is_kept_and_enters_no_series(location):
    store = open_store(location)
    [nightly] = fill(store, [1])
    changes = {"id": f"9{nightly.id}", "purpose": "compare", "run_group": "g", "metrics": {"speed": 9.0}}
    store.put_record(compared := nightly.model_copy(update=changes))
    assert speeds(store) == [1]
    assert store.records() == [store.latest_record(nightly.name)] == [nightly]
    assert store.comparison_records() == [compared]


def test_the_index_forgets_a_deleted_record(store):
    records = fill(store, [1, 2])
    assert speeds(store) == [1, 2]
    (store.local_dir / key_of(records[0])).unlink()
    assert speeds(store) == [2]


def test_results_wait_on_this_machine_while_s3_is_down(bucket, tmp_path, monkeypatch, caplog):
    (log := tmp_path / "log").write_text("kept")
    with monkeypatch.context() as outage:
        outage.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        store = open_store(bucket)
        store.put_file("files/x/log", log)
        listing = list_suite(store, ["perf"])
        records = fill(store, [1, 2])
        assert caplog.text.count("Results are kept in") == 1
        with store.open_file("files/x/log") as file:
            assert file.read() == b"kept"
        with pytest.raises(InfraError, match="s3://history-"):
            store.records()

    assert open_store(bucket).records() == records
    assert list(map(str, open_store(bucket).listing_keys())) == [listing]
    assert not [path for path in store.local_dir.rglob("*") if path.is_file()]
    with open_store(bucket).open_file("files/x/log") as file:
        assert file.read() == b"kept"


@pytest.mark.parametrize("location", ["gs://bucket/x", "s3://", "s3:/bucket", "", __file__])
def test_what_cannot_be_a_store_is_refused(location):
    with pytest.raises(UsageError, match="the store must be a folder"):
        open_store(location)


def test_a_store_of_format_1_opens(tmp_path):
    """Never edit that folder: it stands for the stores that users already have."""
    store = open_store(str(shutil.copytree(Path(__file__).parent / "store_format_1", tmp_path / "store")))
    passed, failed = store.records("rollouts")
    assert (passed.status, passed.cluster.nodes, passed.source.branch) == ("passed", 1, "main")
    assert (failed.status, failed.reason, failed.attempts[0].exit_code) == ("failed", "exit code 1", 1)
    with store.open_file(failed.attempts[0].log) as log:
        assert log.read() == b"the environment crashed\n"

    imported, rollouts = read_histories(store)
    assert rollouts.series[0].values == [1200.0]
    assert rollouts.excluded[failed.id].reason == "a noisy neighbour"
    [assessment] = assess(imported)
    assert [alarm.acceptance.reason for alarm in assessment.alarms] == ["a larger model"]
    assert not store.damaged

"""A verdict outlives a disk that fills, a store that refuses, a reader that leaves and a killed runner."""

import json
import os
import stat
import subprocess
from pathlib import Path

import pytest
import yaml
from rich.console import Console

from rollmark.cli.options import store_at
from rollmark.clusters.targets import Target
from rollmark.errors import InfraError
from rollmark.history.series import read_series
from rollmark.history.store.store import Store, open_store
from rollmark.reports.dashboard.site import write_site
from rollmark.reports.progress import Progress
from rollmark.reports.text.record import log_tail
from rollmark.runner import attempt
from rollmark.runner.draft import AttemptState, Draft
from rollmark.runner.jobs import ClusterJob
from rollmark.runner.journal import Journal
from rollmark.runner.judge import Judgement
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest
from tests.history.support import fill, gate_at, judge_latest, record
from tests.runner.disks import namespace
from tests.runner.support import entry
from tests.support import ROLLMARK


@pytest.fixture
def disks():
    with namespace() as made:
        yield made


@pytest.fixture
def run(toy, tmp_path):
    def run_one(store, script, **keys):
        (project := tmp_path / "project").mkdir(exist_ok=True)
        with Runner(Target("toy"), open_store(str(store)), Progress(Console(quiet=True))) as runner:
            return runner.run_suite([PlannedTest("t", script, 60, project, **keys)], Snapshot())[0]

    return run_one


@pytest.fixture
def small_store(disks, tmp_path):
    disks.mount(tmp_path / "store", 1024)
    return disks.seen(tmp_path / "store")


def test_a_log_and_an_artifact_that_overflow_the_store_leave_the_verdict_and_the_logs_end(run, small_store):
    script = "seq 400000 | tee big; echo 'KeyError: 7'; exit 1"
    run(small_store, script, artifacts={"big": "big"})
    [stored] = (store := open_store(str(small_store))).records()
    assert stored.reason == "KeyError: 7 (the script exited with code 1)"
    assert log_tail(store, stored.attempts[0]).endswith("400000\nKeyError: 7")
    assert stored.attempts[0].not_kept == {"big": "could not be fetched: No space left on device"}
    assert any("a part of its log is missing" in note for note in stored.notes)
    assert not list((small_store / "running").iterdir())


def test_a_log_that_fits_only_once_is_kept_whole(run, small_store):
    [ended] = run(small_store, "head -c 700000 /dev/zero; exit 1").attempts
    assert (ended.status, (small_store / ended.log).stat().st_size) == ("failed", 700_000)


def test_a_store_with_no_room_at_all_gets_the_verdict_once_it_has_some(run, small_store):
    fills = f"while head -c 4096 /dev/zero >>{small_store}/filler; do :; done"
    run(small_store, f"sleep 0.5; {fills}; exit 7")
    assert [one.status for one in store_at(str(small_store)).records()] == ["failed"]
    (small_store / "filler").unlink()
    store_at(str(small_store))
    [stored] = open_store(str(small_store)).records()
    assert (stored.status, stored.attempts[0].exit_code) == ("failed", 7)


def test_a_pass_whose_metrics_had_no_room_is_not_a_whole_one(disks, small_store, tmp_path):
    journal = Journal.begin(open_store(str(small_store)))
    draft = Draft(record=record(attempts=[]), attempt_state=AttemptState())
    journal.save(draft)
    journal.reveal()
    disks.fill(tmp_path / "store")
    metrics = {f"metric {number}": 1.0 for number in range(5000)}
    journal.end_attempt(draft, draft.attempt_state, Judgement("passed", metrics=metrics))
    journal.close()
    disks.free(tmp_path / "store")
    [stored] = store_at(str(small_store)).records()
    assert (stored.status, stored.skipped_parts) == ("passed", {"its result": "the store's disk was full"})


@pytest.mark.parametrize(
    ("trouble", "status", "verdict"),
    [
        ("full", None, "unproven"),
        ("ro", None, "unproven"),
        ("ro", "failed", "blocked"),
        ("ro", "passed", "unproven"),
    ],
)
def test_a_killed_runs_journal_stops_no_reader_and_is_not_green(
    disks, small_store, tmp_path, trouble, status, verdict
):
    fill(store := open_store(str(small_store)), [100, 101])
    assert gate_at(store, 2.5).verdict == "ready"
    journal, owed = Journal.begin(store), record(night=2, status=status or "cancelled")
    begun = None if status else AttemptState(started_at=owed.started_at)
    journal.save(draft := Draft(record=owed, attempt_state=begun))
    (folder := journal.attempt_folder(draft)).mkdir(parents=True)
    (folder / "log").write_text("its last words")
    journal.reveal()
    journal.close()
    disks.fill(tmp_path / "store") if trouble == "full" else disks.remount(tmp_path / "store", "ro")
    if trouble == "full":  # and nothing of the journal's may give room
        os.truncate(path := journal.draft_paths()[0], len(path.read_text().rstrip()))
        disks.fill(tmp_path / "store")

    opened = store_at(str(small_store))
    assert gate_at(opened, 2.5).verdict == verdict
    assert list(read_series(opened, None, None, None))
    assert opened.latest_record("perf").status == (status or "infra_error")
    if not status:
        assert log_tail(opened, opened.latest_record("perf").attempts[-1]) == "its last words"
        assert write_site(opened, tmp_path / "site").exists()

    disks.free(tmp_path / "store") if trouble == "full" else disks.remount(tmp_path / "store", "rw")
    store_at(str(small_store))
    store = open_store(str(small_store))
    assert store.latest_record("perf").status == (status or "infra_error")
    assert status or log_tail(store, store.latest_record("perf").attempts[-1]) == "its last words"


def test_a_damaged_draft_is_not_green(tmp_path):
    fill(open_store(str(tmp_path)), [100])
    (folder := tmp_path / "running" / "1").mkdir(parents=True)
    (folder / "2.json").write_text("{")
    [reason] = gate_at(store_at(str(tmp_path)), 0.5).reasons
    assert reason.text == "running/1/2.json cannot be read; restore or delete it"


class Killed(BaseException):
    pass


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "why"),
    [(Killed(), "its runner was killed"), (InfraError("the head is gone"), "the head is gone")],
)
def test_the_verdict_is_saved_before_an_artifact_is_fetched(run, tmp_path, monkeypatch, error, why):
    monkeypatch.setattr(ClusterJob, "download", raising(error))
    try:
        run(tmp_path / "store", "echo x >plot; exit 1", artifacts={"plot": "plot"})
    except Killed:
        assert not open_store(str(tmp_path / "store")).records()
    [[ended]] = [one.attempts for one in store_at(str(tmp_path / "store")).records()]
    assert (ended.status, ended.artifacts) == ("failed", {})
    assert why in ended.not_kept["plot"]


def test_a_log_that_the_store_refuses_waits_for_the_next_command(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Store, "move_file", raising(InfraError("refused")))
        [ended] = run(tmp_path / "store", "echo why; exit 1").attempts
    assert open_store(str(tmp_path / "store")).latest_record("t").status == "failed"
    store_at(str(tmp_path / "store"))
    assert (tmp_path / "store" / ended.log).read_text() == "why\n"
    assert not list((tmp_path / "store" / "running").iterdir())


def test_a_bug_of_ours_is_recorded_as_that(run, tmp_path, monkeypatch):
    monkeypatch.setattr(attempt, "new_job_id", raising(KeyError("oops")))
    ended = run(tmp_path / "store", "true").attempts[-1]
    assert (ended.status, ended.reason) == (
        "infra_error",
        "Rollmark itself failed: KeyError('oops'); the log has more",
    )
    assert "Traceback" in (tmp_path / "store" / ended.log).read_text()


def test_what_a_script_says_at_length_is_cut(run, tmp_path):
    own = {"infra_error": "x" * 10**5, "notes": ["y" * 10**4] * 300}
    (result := tmp_path / "result").write_text(json.dumps({"rollmark": own}))
    stored = run(tmp_path / "store", f"cp {result} $TEST_OUTPUT_JSON; exit 3")
    assert (len(stored.reason), len(stored.notes[0]), stored.notes[100:]) == (
        2000,
        2000,
        ["and 200 more notes"],
    )


@pytest.mark.integration
def test_a_run_outlasts_its_reader_and_writes_junit_to_a_device(toy, tmp_path):
    (tmp_path / "release_tests.yaml").write_text(yaml.safe_dump([entry(name, "true") for name in "ab"]))
    if os.geteuid() == 0:
        os.mknod(tmp_path / "junit", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    command = [*ROLLMARK, "run", "--on", "toy", "--junit", "junit"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
    store = open_store(str(tmp_path / ".rollmark"))
    assert (process.returncode, [one.status for one in store.records()]) == (0, ["passed", "passed"])
    assert judge_latest(store).verdict == "ready"
    assert Path(tmp_path / "junit").is_char_device() == (os.geteuid() == 0)


@pytest.mark.integration
def test_a_full_temp_folder_is_named_and_is_no_tests_failure(toy, disks, tmp_path):
    disks.mount(temp := tmp_path / "temp", 1024)
    fills = "head -c 2000000 /dev/zero >big; seq 100000; echo '{}' >$TEST_OUTPUT_JSON"
    (project := tmp_path / "project").mkdir()
    (project / "release_tests.yaml").write_text(yaml.safe_dump([entry("t", fills)]))
    command = disks.command(f"TMPDIR={temp}", *ROLLMARK, "run", "--on", "toy", "--json", cwd=project)
    done = subprocess.run(command, capture_output=True, text=True)
    [result] = json.loads(done.stdout)
    assert (done.returncode, result["status"]) == (3, "infra_error")
    assert all("temp folder on the job's node was full" in one["reason"] for one in result["attempts"])
    assert "Traceback" not in done.stderr

"""The pool, retries and `--jobs`, on clusters that have no Ray."""

import json
import subprocess
import threading
from dataclasses import replace

import pytest
from rich.console import Console

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.targets import Target
from rollmark.history.store.store import open_store
from rollmark.reports.progress import Progress
from rollmark.runner.limits import Limits
from rollmark.runner.recovery import settle_killed_runs
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot, snapshot_of
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shape import ClusterShape, NodeGroup, Software, single_node
from tests.support import ROLLMARK, commit, rollmark_json, wait_until


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture
def runner(toy, store):
    return lambda **options: Runner(Target("toy"), store, Progress(Console(quiet=True)), **options)


@pytest.fixture
def planned(tmp_path):
    (tmp_path / "project").mkdir()

    def plan(name, command="true", cpus=4, **keys):
        shape = ClusterShape(NodeGroup("head", cpus))
        return PlannedTest(name, command, 60, tmp_path / "project", shape=shape, **keys)

    return plan


@pytest.fixture
def run_suite(runner):
    def run(*tests, **options):
        with runner(**options) as opened:
            return opened.run_suite(tests, Snapshot())

    return run


def statuses(record):
    return [attempt.status for attempt in record.attempts]


def test_tests_that_are_alike_share_a_cluster_and_come_back_in_the_suites_order(toy, planned, run_suite):
    records = run_suite(planned("a"), planned("b", cpus=2), planned("c", repeats=2))
    assert [(one.name, one.repeat, one.cluster.cpus) for one in records] == [
        ("a", 1, 4),
        ("b", 1, 2),
        ("c", 1, 4),
        ("c", 2, 4),
    ]
    assert (len(toy.launched), toy.most_at_once, toy.heads) == (2, 1, {})


@pytest.mark.parametrize(
    ("failing_launches", "failures", "retries", "expected", "flaky"),
    [
        (0, 1, 0, ["failed"], False),
        (0, 1, 1, ["failed", "passed"], True),
        (0, 3, 1, ["failed", "failed"], False),
        (1, 0, 0, ["infra_error", "passed"], False),
        (1, 1, 1, ["infra_error", "failed", "passed"], True),
        (2, 0, 5, ["infra_error", "infra_error"], False),
    ],
)
def test_failures_and_faults_have_retries_of_their_own(
    toy, planned, run_suite, store, tmp_path, failing_launches, failures, retries, expected, flaky
):
    toy.failing_launches = failing_launches
    script = f"echo >>{tmp_path}/tries; test $(wc -l <{tmp_path}/tries) -gt {failures}"
    [record] = run_suite(planned("t", script, retries=retries))
    assert (statuses(record), record.status, record.flaky) == (expected, expected[-1], flaky)
    assert store.records() == [record]
    assert len(toy.launched) <= 1 and not toy.heads


@pytest.mark.parametrize(("limits", "at_once"), [(Limits(2, 8), 2), (Limits(2, 7), 1), (Limits(1), 1)])
def test_tests_run_at_once_only_within_the_limits(toy, planned, run_suite, tmp_path, limits, at_once):
    tries = 600 if at_once == 2 else 5

    def meets(me, other):
        waits = f"for i in $(seq {tries}); do test -e {tmp_path / other} && exit; sleep 0.1; done"
        return planned(me, f"touch {tmp_path / me}; {waits}; exit 1")

    records = run_suite(meets("a", "b"), meets("b", "a"), limits=limits)
    assert sum(record.status == "passed" for record in records) == at_once
    assert (toy.most_at_once, toy.heads) == (at_once, {})


def test_after_too_many_failures_each_test_left_is_recorded_as_not_run(toy, planned, run_suite, store):
    tests = [planned("a", "false", retries=1), planned("b", cpus=2), planned("c", repeats=2)]
    records = run_suite(*tests, max_failures=1)
    assert list(map(statuses, records)) == [["failed", "failed"], [], [], []]
    assert {(one.status, one.reason) for one in store.records()[1:]} == {
        ("cancelled", "not run: --max-failures 1 was reached")
    }
    assert (len(store.records()), len(toy.launched), toy.heads) == (4, 1, {})


def test_an_interrupted_run_leaves_a_record_of_each_test_and_no_cluster(
    toy, planned, run_suite, store, tmp_path
):
    cancel = threading.Event()
    threading.Thread(target=lambda: wait_until((tmp_path / "began").exists, 60) and cancel.set()).start()
    records = run_suite(planned("a", f"touch {tmp_path}/began; sleep 50"), planned("b"), cancel=cancel)
    assert list(map(statuses, records)) == [["cancelled"], []]
    assert [record.status for record in store.records()] == ["cancelled"] * 2
    assert not toy.heads


def test_an_open_runner_takes_revisions_in_turn_on_one_warm_cluster(toy, planned, runner, store):
    test = planned("t", "cp result.json $TEST_OUTPUT_JSON")
    first = commit(test.working_dir, {"result.json": '{"speed": 1}'})
    (test.working_dir / "result.json").write_text('{"speed": 2}')
    with snapshot_of(test.working_dir, "HEAD") as base, runner() as opened:
        sides = [(replace(test, working_dir=base.copy), base), (test, Snapshot())] * 2
        records = [opened.run(*side, "compare", "group-1") for side in sides]
        assert len(toy.heads) == len(toy.launched) == 1
    assert not toy.heads
    assert [(one.metrics["speed"], one.source.dirty) for one in records] == [(1, False), (2, True)] * 2
    assert {(one.purpose, one.run_group, one.source.commit) for one in records} == {
        ("compare", "group-1", first)
    }
    assert store.comparison_records() == records
    assert not list(store.runs_by_test())


@pytest.mark.integration
@pytest.mark.parametrize("change", [None, "code", "variable"])
def test_a_killed_runners_job_stands_in_only_for_the_very_same_test(toy, tmp_path, change):
    wait = f"echo began; until test -e {tmp_path}/go; do sleep 0.05; done; sh check.sh"
    suite = f"- {{name: t, app_env_vars: [CODE], run: {{script: '{wait}'}}}}"
    commit(folder := tmp_path / "project", {"release_tests.yaml": suite, "check.sh": "exit ${CODE:-0}"})
    cluster = toy.up(ClusterRequest(single_node(), Software(), 60))
    with toy.connect(cluster) as endpoint:
        arguments = ["run", "--on", endpoint.api_url]
    with subprocess.Popen([*ROLLMARK, *arguments], cwd=folder, stderr=subprocess.DEVNULL) as killed:
        wait_until(lambda: any(log.read_text() for log in folder.glob(".rollmark/running/*/*/*/log")), 60)
        killed.kill()
    (tmp_path / "go").touch()
    if change == "code":
        (folder / "check.sh").write_text("exit 1")
    env = {"CODE": "1"} if change == "variable" else {}

    [result] = rollmark_json(*arguments, cwd=folder, env=env, exit_code=1 if change else 0)
    stored = [record.status for record in open_store(str(folder / ".rollmark")).records()]
    assert (result["status"], stored) == (
        ("failed", ["passed", "failed"]) if change else ("passed", ["passed"])
    )


def test_a_journal_of_the_first_release_keeps_the_attempt_that_was_under_way(runner, planned, store):
    with runner() as opened:
        record = opened.run(planned("t"), Snapshot(), "compare")
    draft = record.model_dump(mode="json", exclude={"purpose", "attempts"})
    (folder := store.local_dir / "running" / "1").mkdir()
    (folder / f"{record.id}.json").write_text(json.dumps({"record": draft, "flight": {"phase": "script"}}))
    settle_killed_runs(store, Progress(Console(quiet=True)))
    [attempt] = store.latest_record("t").attempts
    assert (attempt.status, attempt.phase) == ("infra_error", "script")


def test_a_rollouts_sample_becomes_an_artifact_also_of_a_failed_test(runner, planned, store):
    script = 'echo kept > "$(dirname "$TEST_OUTPUT_JSON")/rollout-sample-1.json"; exit 1'
    with runner() as opened:
        [attempt] = opened.run(planned("t", script), Snapshot(), "compare").attempts
    assert list(store.blobs.read([attempt.artifacts["rollout-sample-1.json"]])) == [b"kept\n"]

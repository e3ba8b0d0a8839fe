import json
from pathlib import Path

import numpy as np
import pytest

from rollmark.metrics import report_metric
from rollmark.runner.judge import judge
from rollmark.runner.node.protocol import MAX_RESULT_BYTES, JobState
from rollmark.suite.plan import Heartbeat, PlannedTest

NOW = 1_800_000_000
BOUNDED = {"metrics": {"*/rate": {"min": 1, "max": 2}}}
LONG = {"heartbeat": Heartbeat("last_update", 30)}


def perf(name, value):
    return {"perf_metrics": [{"perf_metric_name": name, "perf_metric_value": value}]}


@pytest.mark.parametrize(
    ("keys", "exit_code", "result", "status", "reason"),
    [
        ({}, 0, None, "passed", ""),
        ({}, 0, {"loss": float("nan")}, "passed", ""),
        ({}, 0, b"", "failed", "not valid JSON"),
        ({}, 0, b"[" * 100_000, "failed", "not valid JSON"),
        ({}, 0, b'{"a":' * 99 + b"1" + b"}" * 99, "failed", "64 levels"),
        ({}, 0, b" " * (MAX_RESULT_BYTES + 1), "failed", "16 MiB"),
        ({}, 0, [1], "failed", "JSON object"),
        ({}, -9, None, "failed", "signal 9"),
        ({}, 3, {"rollmark": {"infra_error": "no engine"}}, "infra_error", "no engine"),
        ({}, 1, {"rollmark": {"skipped": "no GPU"}}, "failed", "code 1"),
        (BOUNDED, 0, {"a": {"rate": 1}, "b": {"rate": 2}}, "passed", ""),
        (BOUNDED, 0, {"a": {"rate": 1}, "b": {"rate": 2.01}}, "failed", "b/rate is 2.01, above"),
        (BOUNDED, 0, {"a": {"rate": 0}}, "failed", "below its minimum of 1"),
        (BOUNDED, 0, {"a": {"rate": float("inf")}}, "failed", "NaN or infinite"),
        (BOUNDED, 0, {"a": {"rate": True}}, "failed", "missing"),
        (LONG, None, {"last_update": NOW - 29}, "passed", ""),
        (LONG, None, {"last_update": NOW - 31}, "timeout", "31 s old"),
        (LONG, None, {"last_update": NOW * 1000}, "timeout", "not a time"),
        (LONG, None, None, "timeout", "no heartbeat"),
        (LONG | BOUNDED, None, {"last_update": NOW}, "failed", "missing"),
        (LONG, 0, None, "failed", "exited after 0 s of its 60 s"),
        (LONG, 0, {"last_update": NOW}, "failed", "exited after 0 s of its 60 s"),
        (LONG, 0, {"rollmark": {"skipped": "no GPU"}}, "skipped", "no GPU"),
        ({}, 0, {"rollmark": {"skipped": ""}}, "skipped", "no reason"),
        ({}, 0, {"rollmark": {"skipped": True}}, "skipped", "no reason"),
        (BOUNDED, 0, perf("a/rate", True), "failed", "a/rate is missing: true is no number"),
        (BOUNDED, 0, perf("a/rate", "1.5"), "passed", ""),
        (BOUNDED, 0, {"a": {"rate": 1}, "b": {"rate": True}}, "failed", "true is no number"),
        (BOUNDED, 0, {"a": {"rate": 1}, "b": {"rate": None}}, "failed", "b/rate is NaN"),
        ({"metrics": {"a/*": {"min": 1}}}, 0, {"a": {"rate": 1, "name": "x"}}, "passed", ""),
        ({}, 1, {"failures": {"ppo": "20 is short of 150"}}, "failed", "ppo: 20 is short of 150 (the script"),
        (LONG, 1, {"last_update": NOW}, "failed", "code 1"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_pass_is_earned(keys, exit_code, result, status, reason):
    state = JobState(
        "script", end="timeout" if exit_code is None else "exited", exit_code=exit_code, ended_at=NOW
    )
    written = result if result is None or isinstance(result, bytes) else json.dumps(result).encode()
    judgement = judge(PlannedTest("t", "s", 60, Path(), **keys), state, written)
    assert judgement.status == status
    assert reason in (judgement.reason or "")


def judged(keys, result, log="", **state):
    ended = JobState("script", **{"end": "exited", "exit_code": 0, "ended_at": NOW} | state)
    return judge(PlannedTest("t", "s", 60, Path(), **keys), ended, json.dumps(result).encode(), log)


@pytest.mark.parametrize(
    ("ran", "max_age", "age", "status"),
    [(55, 10, 1, "passed"), (45, 10, 1, "failed"), (55, 10, 20, "failed"), (1, 300, 0, "failed")],
)
def test_a_long_running_script_may_end_itself_only_just_before_its_timeout(ran, max_age, age, status):
    keys = {"heartbeat": Heartbeat("last_update", max_age)}
    assert judged(keys, {"last_update": NOW - age}, phases=[("script", ran)]).status == status


@pytest.mark.parametrize("value", [True, np.True_])
def test_a_reported_truth_value_meets_no_bound(tmp_path, monkeypatch, value):
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(result := tmp_path / "result.json"))
    report_metric("a/rate", value)
    assert judged(BOUNDED, json.loads(result.read_text())).status == "failed"


def test_many_breaches_are_counted():
    reason = judged(BOUNDED, {f"{number}": {"rate": 0} for number in range(10_000)}).reason
    assert reason.startswith("0/rate is 0, below") and reason.endswith("; and 9,990 more")
    assert len(reason) < 500


def test_the_logs_last_error_explains_only_an_exit_code():
    log = "ValueError: early\nKeyError: 7\nshutting down\n"
    assert judged({}, {}, log, exit_code=1).reason == "KeyError: 7 (the script exited with code 1)"
    assert "KeyError" not in judged(BOUNDED, {}, log).reason


def test_a_fault_of_the_node_is_neither_a_pass_nor_a_failure():
    assert judged({}, {}, fault="the result could not be kept").status == "infra_error"
    assert judged({}, {}, exit_code=1, disk_was_full=True).status == "infra_error"
    assert judged({}, {}, disk_was_full=True).status == "passed"

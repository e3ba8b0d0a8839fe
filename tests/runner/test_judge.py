import json
from pathlib import Path

import pytest

from rollmark.runner.judge import judge
from rollmark.runner.node.protocol import MAX_RESULT_BYTES, JobState
from rollmark.suite.plan import Heartbeat, PlannedTest

NOW = 1_800_000_000
BOUNDED = {"metrics": {"*/rate": {"min": 1, "max": 2}}}
LONG = {"heartbeat": Heartbeat("last_update", 30)}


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

"""terminus-2 on real Ray and Harbor. One run plays a task for each way that a rollout can end."""

import os
import re
import threading
from collections import Counter
from pathlib import Path

import pytest

from rollmark.agents.model.scripted_engine import EngineFailure, ScriptedReply, terminus_reply, turn_of
from rollmark.errors import UsageError
from rollmark.trajectories.faults import read_faults
from tests.agents.engines import RecordingEngine, TextOnlyEngine
from tests.agents.support import assistant_items, outcome, read_rows, run, write_input, write_task
from tests.support import KEY

pytestmark = pytest.mark.integration

TOO_LONG = EngineFailure(400, "This model's maximum context length is 100 tokens.")
MAX_TURNS = 4


def task_of(request):
    return re.search("TASK<(.*?)>", request["messages"][0]["content"])[1]


class Script:
    def __init__(self):
        self.calls = Counter()
        self.released = threading.Event()

    def __call__(self, request):
        task, turn = task_of(request), turn_of(request)
        self.calls[task] += 1
        if task == "engine-fails" or (task == "engine-recovers" and self.calls[task] <= 3):
            raise EngineFailure(500, f"out of memory while serving {KEY}")
        if task == "overflows-at-once" or (task == "overflows" and turn):
            raise TOO_LONG
        if task == "engine-hangs":
            self.released.wait()
        if task == "truncated":
            return ScriptedReply('{"analysis": "', finish_reason="length")
        if task == "never-done":
            return terminus_reply()
        if task == "too-slow":
            return terminus_reply(
                "touch answer; until [ -e /tests ]; do sleep 0.01; done; touch late", wait=60
            )
        if turn:
            return terminus_reply(done=True)
        # The confirmation repeats the screen, so this reaches the engine in the next request.
        return terminus_reply(f"touch answer # {task.replace('-', ' ')}", done=True)


@pytest.fixture(scope="module")
def played(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    # A busy machine's shell may be slower than the agent, so the verifier gives it time.
    patient = "for i in {1..100}; do [ -e answer ] && break; sleep 0.1; done; ls answer | wc -l"
    for name in ("solved", "engine-recovers", "overflows", "drop-a-logprob"):
        write_task(folder, name, test=f"{patient} > /logs/verifier/reward.txt")
    for name in ("engine-fails", "overflows-at-once", "truncated", "never-done"):
        write_task(folder, name)
    late = "sleep 1; [ -e late ] && echo 1 || ([ -e answer ] && echo 0.5)"
    write_task(
        folder, "too-slow", toml="agent.timeout_sec = 15", test=f"({late}) > /logs/verifier/reward.txt"
    )
    names = [
        "too-slow",
        *sorted(path.name for path in (folder / "tasks").iterdir() if path.name != "too-slow"),
    ]
    sampled = {"responses_create_params": {"input": [], "temperature": 0.5}, "agent_ref": {"name": "kept"}}
    rows = write_input(folder, *({"instance_id": f"t::{name}", **sampled} for name in names))
    script = Script()
    with RecordingEngine(script) as engine:
        kwargs = {"max_turns": MAX_TURNS, "enable_summarize": False, "collect_rollout_details": True}
        by_name = run(folder, engine.url, input_path=rows, concurrency=3, harbor_agent_kwargs=kwargs)
    return folder, by_name, engine, script


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("solved", ("completed", 1.0, True, 1)),
        ("engine-fails", ("engine_error", None, False, 3)),
        ("engine-recovers", ("completed", 1.0, True, 2)),
        ("overflows", ("context_overflow", 1.0, True, 1)),
        ("overflows-at-once", ("context_overflow", None, False, 1)),
        ("truncated", ("max_turns", 0.0, True, 1)),
        ("never-done", ("max_turns", 0.0, True, 1)),
        ("drop-a-logprob", ("completed", 1.0, False, 1)),
        ("too-slow", ("agent_timeout", 0.5, True, 1)),  # graded, but not on what ended after the deadline
    ],
)
def test_status_reward_trainability_and_attempts(played, task, expected):
    _, rows, *_ = played
    assert outcome(rows[task]) == expected, rows[task]["error"]


def test_a_retry_does_not_erase_its_fault(played):
    [fault] = [one for one in read_faults(played[0] / "out", []) if "engine-recovers" in one.task]
    assert (fault.end, fault.attempt, "out of memory" in fault.error) == ("engine_error", 1, True)


def test_a_row_holds_the_engines_own_tokens(played):
    _, rows, engine, _ = played
    served = [each for each in engine.served[3:] if task_of(each.request) == "solved"]
    items = assistant_items(rows["solved"])
    assert len(items) == 2
    for item, each in zip(items, served, strict=True):
        assert item["prompt_token_ids"] == each.prompt
        assert item["generation_token_ids"] == each.sampled
        assert item["generation_log_probs"] == each.logprobs
        assert item["loss_mask"] == [0] * len(each.prompt) + [1] * len(each.sampled)
        assert (each.key, each.request["temperature"]) == (KEY, 0.5)


def test_a_row_is_in_nemo_gyms_format(played):
    _, rows, *_ = played
    row = rows["solved"]
    assert (row["agent_ref"], row["_ng_rollout_index"]) == ({"name": "kept"}, 0)
    assert sorted(each["_ng_task_index"] for each in rows.values()) == list(range(len(rows)))
    assert "TASK<solved>" in row["responses_create_params"]["input"][0]["content"]
    assert [item["role"] for item in row["response"]["output"]] == ["assistant", "user", "assistant"]
    assert row["metadata"]["verifier_result"]["rewards"] == {"reward": 1.0}


def test_a_troubled_engine_is_not_hammered(played):
    *_, script = played
    assert script.calls["truncated"] == script.calls["never-done"] == MAX_TURNS
    assert script.calls["engine-fails"] < 27  # what Harbor alone spends on a single attempt


def test_the_cause_is_kept_and_the_key_is_written_nowhere(played):
    folder, rows, *_ = played
    assert rows["engine-fails"]["error"] == "upstream returned 500: out of memory while serving [key]"
    files = [
        path
        for root in (folder, Path(os.environ["RAY_TMPDIR"]))
        for path in root.rglob("*")
        if path.is_file()
    ]
    assert any(path.name == "trajectory.json" for path in files)
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_an_engine_that_never_answers_is_not_the_agents_timeout(cluster, tmp_path):
    write_task(tmp_path, "engine-hangs", toml="agent.timeout_sec = 8")
    script = Script()
    with RecordingEngine(script) as engine:
        row = run(tmp_path, engine.url)["engine-hangs"]
        script.released.set()
    assert outcome(row) == ("engine_error", None, False, 3)


@pytest.mark.slow
def test_without_token_details_any_engine_will_do(cluster, tmp_path):
    write_task(tmp_path, "solved")
    with TextOnlyEngine(Script()) as engine:
        run(tmp_path, engine.url, harbor_agent_kwargs={"collect_rollout_details": False})
    [row] = read_rows(tmp_path / "out")
    assert outcome(row) == ("completed", 1.0, False, 1)
    assert "generation_token_ids" not in assistant_items(row)[0]


@pytest.mark.slow
def test_a_run_stops_if_the_proxy_drops_its_temperature(cluster, tmp_path):
    def picky(request):
        if "temperature" in request:
            raise EngineFailure(400, "Unsupported value: 'temperature' does not support 0.3 with this model.")
        return terminus_reply(done=True)

    write_task(tmp_path, "plain")
    with RecordingEngine(picky) as engine, pytest.raises(UsageError, match="dropped temperature"):
        run(tmp_path, engine.url, harbor_agent_kwargs={"temperature": 0.3, "collect_rollout_details": False})
    assert read_rows(tmp_path / "out") == []

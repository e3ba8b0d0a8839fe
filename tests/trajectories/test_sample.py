import base64
import json
from collections import Counter
from random import Random

import pytest

from rollmark.metrics import MAX_SAMPLES, SAMPLE_FILES, read_metrics
from rollmark.trajectories.sample import keep_in_record
from tests.trajectories.folders import by_task, episode, harbor_folder, write_folder


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(path := tmp_path / "result.json"))
    return path


def test_the_sample_holds_each_kind_of_fault_and_each_tasks_worst(tmp_path, result):
    faults = ["env_error"] * 30 + ["timeout"]
    keep_in_record(
        by_task(tmp_path / "out", hard=range(50), easy=range(100, 150), broken=faults), "score_mean"
    )
    [path] = tmp_path.glob(SAMPLE_FILES)
    episodes = json.loads(path.read_text())["episodes"]
    assert Counter(one["kept_as"] for one in episodes) == {"fault": 8, "worst": 8, "typical": 8}
    assert {one["score"] for one in episodes if one["kept_as"] == "worst"} == {0, 1, 2, 3, 100, 101, 102, 103}
    assert "timeout" in {one["end"] for one in episodes}
    metrics = {name: one.value for name, one in read_metrics(json.loads(result.read_text())).items()}
    assert metrics == {
        "task/hard/score_mean": 24.5,
        "task/easy/score_mean": 124.5,
        "task/broken/score_mean": None,
    }


def test_a_sample_stays_small_and_holds_no_part_of_a_secret(tmp_path, result, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", secret := "hunter2-and-then-some")
    text = f"{secret} " * 2000  # so that every cut goes through one
    keep_in_record(write_folder(tmp_path / "out", [episode(n, n, steps=40, text=text) for n in range(20)]))
    keep_in_record(harbor_folder(tmp_path / "trials", "x" * 25 + text, a=[1]))
    for path in tmp_path.glob(SAMPLE_FILES):
        assert path.stat().st_size < 700_000
        assert "[redacted" in path.read_text()
        assert "hunter" not in path.read_text() and "then-some" not in path.read_text()


def test_what_is_too_large_goes_and_the_other_fields_stay(tmp_path, result):
    noise = Random(0).randbytes(30_000)
    large = {
        "png": base64.b64encode(noise).decode(),
        "pixels": list(noise),
        "messages": [{"role": "user", "content": "and again"}] * 900,
        "question": "Why?",
    }
    played = episode(0, "env_error", steps=3000, final_observation=json.dumps(large), failed_action="7")
    keep_in_record(write_folder(tmp_path / "out", [played]))
    [kept] = json.loads(next(tmp_path.glob(SAMPLE_FILES)).read_text())["episodes"]
    seen = json.loads(kept["final_observation"])
    assert "leaves out" in seen["png"] and "leaves out" in seen["pixels"] and seen["question"] == "Why?"
    assert seen["messages"][0] == large["messages"][0] and "leaves out" in seen["messages"][-1]
    moves, cut = [json.loads(action)["move"] for action in kept["actions"]], kept["first_step_left_out"]
    assert moves == [*range(cut), *range(3000 - len(moves) + cut, 3000)] and 0 < cut < len(moves) < 1000


def test_a_record_takes_a_bounded_number_of_tasks_and_samples(tmp_path, result):
    for number in range(MAX_SAMPLES + 1):
        folder = by_task(tmp_path / str(number), **{f"{'long' * 30}{n}": [1] for n in range(25)})
        keep_in_record(folder, "nop/reward_mean")
    written = json.loads(result.read_text())
    assert len(list(tmp_path.glob(SAMPLE_FILES))) == MAX_SAMPLES
    assert [name.startswith("nop/task/long") and len(name) < 90 for name in read_metrics(written)] == [
        True
    ] * 20
    assert "first 20 of 25 tasks" in written["rollmark"]["notes"][0]


def test_a_comparison_gets_every_task_and_is_told_of_random_play(tmp_path, result, monkeypatch):
    monkeypatch.setenv("ROLLMARK_PAIR", "0")
    keep_in_record(by_task(tmp_path / "out", **{f"t{n}": [1] for n in range(25)}), "score_mean")
    written = json.loads(result.read_text())
    assert len(read_metrics(written)) == 25
    assert written["rollmark"]["random_play"] == ["score_mean", *read_metrics(written)]

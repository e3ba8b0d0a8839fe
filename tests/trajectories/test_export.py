import json
from uuid import uuid4

import pytest

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from tests.trajectories.folders import by_task, command, episode, harbor_folder, model_folder, write_folder


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_only_tasks_whose_scores_differ_are_written_and_a_spec_reads_them(tmp_path):
    scores = {"easy": [1, 1], "hard": [0, 0], "mixed": [1, 0, 0, 0, "lost"], "faulty": [1, "lost"]}
    done = command("export", by_task(tmp_path / "out", **scores), "--tasks", tmp_path / "tasks.jsonl")
    [row] = rows_of(tmp_path / "tasks.jsonl")
    assert (done.code, done.out.rpartition(": ")[2]) == (0, "1 of 4 tasks\n")
    assert row["rollout_stats"] == {"episodes": 4, "pass_rate": 0.25, "score_mean": 0.25}
    (tmp_path / "env.yaml").write_text("url: http://127.0.0.1:1\ntasks: tasks.jsonl\n")
    assert load_spec(tmp_path / "env.yaml").tasks == [{"task_id": "mixed"}]


def exported(tmp_path, *played):
    """Each episode is its seed, its first observation and its score."""
    episodes = [episode(n, score, seed=seed, text=text) for n, (seed, text, score) in enumerate(played)]
    done = command("export", write_folder(tmp_path / "out", episodes), "--tasks", tmp_path / "tasks.jsonl")
    if done.code:
        return done.error
    return [(row.get("seed"), row["rollout_stats"]["episodes"]) for row in rows_of(tmp_path / "tasks.jsonl")]


@pytest.mark.parametrize(
    ("played", "expected"),
    [
        ([(0, "1+1", 1), (1, "9*9", 0)], "list seeds as the spec's tasks"),
        ([(0, "1+1", 1), (1, "9*9", 0), (2, "1+1", 1), (3, "9*9", 0)], "each always scored the same"),
        ([(0, "guess", 1), (0, "guess", 1), (1, "guess", 0), (1, "guess", 0)], "each always scored the same"),
    ],
)
def test_an_easy_seed_beside_a_hard_one_is_no_signal(tmp_path, played, expected):
    assert expected in exported(tmp_path, *played)


@pytest.mark.parametrize(
    ("played", "expected"),
    [
        ([(0, "1+1", 1), (1, "9*9", 0), (2, "1+1", 1), (3, "9*9", 1)], [(1, 2)]),
        ([(5, "a", 1), (5, "b", 0), (6, "a", 0), (6, "a", 0)], [(5, 2)]),
        ([(n, f"{uuid4()} at 2021-03-04T05:06:0{n}.5", n) for n in (0, 1)], [(None, 2)]),
    ],
)
def test_a_row_has_a_seed_if_the_seed_chose_its_problem(tmp_path, played, expected):
    assert exported(tmp_path, *played) == expected


@pytest.mark.parametrize(
    ("text", "message"), [("", "holds no task"), ("{}\n3\n", "l:2: a task is an object")]
)
def test_a_bad_file_of_tasks_is_refused(tmp_path, text, message):
    (tmp_path / "tasks.jsonl").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_spec({"url": "http://127.0.0.1:1", "tasks": "tasks.jsonl"}, tmp_path)


def test_chats_are_the_episodes_that_pass(tmp_path):
    assert command("export", model_folder(tmp_path / "out"), "--chats", tmp_path / "chats.jsonl").code == 0
    [row] = rows_of(tmp_path / "chats.jsonl")
    call = {"id": "1", "type": "function", "function": {"name": "act", "arguments": {"move": 0}}}
    assert (row["episode"], row["score"]) == (0, 1)
    assert row["messages"] == [
        {"role": "user", "content": "hello"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "it moved", "tool_call_id": "1", "name": "act"},
        {"role": "assistant", "content": "I am done."},
    ]


@pytest.mark.parametrize(("options", "scores"), [([], [7]), (["--pass-score", 3], [3, 7])])
def test_without_a_pass_score_a_chat_must_beat_another_of_its_task(tmp_path, options, scores):
    folder = harbor_folder(tmp_path / "out", a=[3, 7, None], b=[-2, -2, -2])
    command("export", folder, "--chats", tmp_path / "chats.jsonl", *options)
    assert [row["score"] for row in rows_of(tmp_path / "chats.jsonl")] == scores


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ([], 2, "say what to write"),
        (["--tasks", "kept", "--chats", "kept"], 2, "a file each"),
        (["--chats", "out/rollouts.jsonl"], 2, "part of the rollout"),
        (["--tasks", "tasks.parquet"], 2, "JSON Lines"),
        (["--tasks", "kept"], 1, "each always scored the same"),
        (["--chats", "kept"], 1, "no finished episode of out scored 1"),
    ],
)
def test_nothing_is_written_when_there_is_nothing_to_train_on(tmp_path, monkeypatch, options, code, message):
    monkeypatch.chdir(tmp_path)
    harbor_folder(tmp_path / "out", a=[0, 0])
    (tmp_path / "kept").write_text("earlier")
    done = command("export", "out", *options)
    assert (done.code, message in done.error, (tmp_path / "kept").read_text()) == (code, True, "earlier")


def test_a_damaged_folder_and_one_without_a_model_give_no_chats(tmp_path):
    (model_folder(tmp_path / "out") / "rollouts.jsonl").write_text("{")
    assert "is damaged" in command("export", tmp_path / "out", "--chats", tmp_path / "chats").error
    random = by_task(tmp_path / "random", a=[0, 1])
    assert "holds no chats" in command("export", random, "--chats", tmp_path / "chats").error

import json
import shutil

import pytest

from rollmark.errors import UsageError
from rollmark.trajectories.reader import Rollout
from tests.support import REPOSITORY
from tests.trajectories.folders import command, episode, harbor_folder, model_folder, write_folder

SECOND = "part-000001.parquet"


@pytest.fixture
def folder(tmp_path):
    parts = [[episode(n, n, text=f"text {n}") for n in (first + 1, first)] for first in (0, 2, 4)]
    return write_folder(tmp_path / "out", *parts)


def test_episodes_come_back_with_their_own_steps(folder):
    rollout = Rollout(folder)
    assert ([one.episode for one in rollout.episodes], rollout.damage, rollout.gaps) == ([*range(6)], [], [])
    [(_, steps)] = rollout.read([rollout.find(2)])
    assert [json.loads(text) for text in (*steps.observations, steps.final_observation)] == [
        {"at_step": step, "text": "text 2"} for step in range(3)
    ]
    assert (steps.actions, steps.rewards) == (['{"move": 0}', '{"move": 1}'], [0, 2])
    with pytest.raises(UsageError, match="has no episode 6; it holds 0 to 5"):
        rollout.find(6)


def overwrite_start(path):
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 300 + data[304:])


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda out: (out / "steps" / SECOND).unlink(), f"steps/{SECOND} is missing"),
        (lambda out: (out / "steps" / SECOND).write_text("torn"), f"steps/{SECOND} is unreadable"),
        (lambda out: overwrite_start(out / "steps" / SECOND), f"steps/{SECOND} is unreadable"),
        (lambda out: (out / "episodes" / SECOND).write_text(""), f"episodes/{SECOND} is unreadable"),
        (lambda out: shutil.copy(out / "steps/part-000000.parquet", out / "steps" / SECOND), "does not hold"),
        (lambda out: shutil.copy(out / "episodes" / SECOND, out / "episodes/part-9.parquet"), "repeat an"),
        (lambda out: (out / "run.json").write_text("{"), "run.json is unreadable"),
        (lambda out: (out / "run.json").unlink(), "run.json is missing"),
    ],
)
def test_damage_is_named_and_fails_the_command(folder, spoil, said):
    spoil(folder)
    done = command("inspect", folder, "--html", folder.parent / "viewer.html")
    assert (done.code, "The folder is damaged" in done.out, said in done.out) == (1, True, True)
    assert command("inspect", folder, "--json").json["whole"] is False


def test_missing_episodes_are_said(folder):
    (folder / "episodes" / "part-000002.parquet").unlink()
    assert Rollout(folder).gaps == ["steps/part-000002.parquet has no episodes/part-000002.parquet"]
    (folder / "episodes" / "part-000000.parquet").unlink()
    assert "incomplete: it holds 2 of at least 4 episodes" in command("inspect", folder).out
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps({**manifest, "episodes": 100}))
    assert "it holds 2 of the 100 episodes" in command("inspect", folder).out


def test_what_is_no_rollout_is_refused(folder):
    assert "did you mean 'out'" in command("inspect", folder.with_name("outt")).error
    assert f"the latest inside it is {folder}" in command("inspect", folder.parent).error
    assert command("inspect", write_folder(folder.with_name("empty")))[::2] == (
        1,
        f"{folder.with_name('empty')} holds no episode",
    )
    (folder / "run.json").write_text('{"format": 99, "settings": {}}')
    assert "has format 99" in command("inspect", folder).error


def test_the_released_folder_is_whole_and_has_no_times():
    done = command("inspect", REPOSITORY / "tests/released/rollout", "--json").json
    assert (done["whole"], done["steps"], done["tasks"][0]["score_mean"], done["seconds"]) == (
        True,
        105,
        21,
        None,
    )
    assert (
        "Where the time went: not recorded." in command("inspect", REPOSITORY / "tests/released/rollout").out
    )


def test_a_models_rollout_has_its_exact_ends_and_its_turns(tmp_path):
    rollout = Rollout(model_folder(tmp_path))
    assert [one.end for one in rollout.episodes] == ["done", "gave_up", "env_error"]
    [(_, steps)] = rollout.read([rollout.find(1)])
    assert [turn for turn in steps.turns if turn[1]] == [
        ("user", "hello"),
        ("tool call", 'act({"move": 0})'),
        ("tool result", "it moved"),
        ("assistant", "I am done."),
    ]
    (tmp_path / "rollouts.jsonl").unlink()
    assert Rollout(tmp_path).damage == ["rollouts.jsonl lacks the model's turns in 3 of the episodes"]


def test_harbor_trials_are_episodes_and_a_torn_row_is_damage(tmp_path):
    harbor_folder(tmp_path, easy=[1, 1], hard=[None, 0])
    tasks = command("inspect", tmp_path, "--json").json["tasks"]
    assert [(one["task"], one["scored"], one["score_mean"]) for one in tasks] == [
        ("t::easy", 2, 1),
        ("t::hard", 1, 0),
    ]
    printed = command("inspect", tmp_path, "--episode", 3).out
    assert printed.startswith("Episode 3: t::hard, repeat 1, score 0, done after 2 turns")
    assert "[assistant]\nI am done." in printed
    rows = tmp_path / "rollouts.jsonl"
    rows.write_bytes(rows.read_bytes()[:-20])
    assert Rollout(tmp_path).damage == ["rollouts.jsonl: line 4 is unreadable"]


def test_one_episode_is_found_without_reading_the_other_parts(folder):
    whole, around = Rollout(folder), Rollout(folder, around=2)

    assert [one.episode for one in around.episodes] == [2, 3]
    assert list(around.read([around.find(2)])) == list(whole.read([whole.find(2)]))

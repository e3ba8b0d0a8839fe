import json
import shutil
import sys
from dataclasses import replace

import pytest

from rollmark.envs.session import Fault, Session
from rollmark.envs.spec import load_spec
from rollmark.rollout.recorded_env import recorded_spec
from rollmark.trajectories.reader import Rollout
from tests.envs.support import QUIRKY, quirky
from tests.support import REPOSITORY
from tests.trajectories.folders import command, episode, play_folder, write_folder


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def replay(folder, *arguments, env=QUIRKY):
    return command(
        "replay", folder, "--placement=embedded", "--json", *(["--env", env] if env else []), *arguments
    )


def change_steps(monkeypatch, change):
    """The env as a later commit left it."""
    [walk] = {module.Walk for name, module in sys.modules.items() if name.rpartition(".")[2] == "quirks"}
    original = walk.step

    def step(env, action):
        observation = original(env, action)
        if env.steps == 2:
            change(observation)
        return observation

    monkeypatch.setattr(walk, "step", step)


def test_a_gymnasium_env_recorded_without_its_mask_has_not_changed(tmp_path):
    play_folder(out := tmp_path / "out", load_spec({"gym": "Taxi-v3", "max_steps": 3, "mask": False}), 2)
    (spec := tmp_path / "env.yaml").write_text("{gym: Taxi-v3, max_steps: 3}")
    done = replay(out, env=spec)
    assert (done.code, done.json["episodes"], done.json["changed"]) == (0, 2, 0)


def test_clocks_are_overlooked_and_the_recorded_rules_hold(tmp_path):
    rules = {"max_steps": 4, "score": {"from": "observation.grade", "reduce": "last"}}
    play_folder(out := tmp_path / "out", quirky(tasks=[{"quirk": "clock"}, {"quirk": "endless"}], **rules), 8)
    done = replay(out)
    assert (done.code, done.json["episodes"], done.json["changed"]) == (0, 8, 0)
    assert replay(out, "--episode", 3).json["steps"] == 4
    (spec := tmp_path / "env.yaml").write_text(json.dumps({"path": str(QUIRKY), "app": "quirks:walk"}))
    first = replay(out, "--episode", 3, env=spec).json["differences"][0]
    assert (first["field"], first["recorded"], first["replayed"]) == ("end", "max_steps", "not yet")


@pytest.mark.parametrize(
    ("change", "step", "field", "rewards"),
    [
        (lambda seen: setattr(seen, "reward", seen.reward + 0.01), 1, "reward", 5),
        (lambda seen: setattr(seen, "wind", (seen.wind[0], 7.0)), 2, "observation.wind[1]", 0),
        (lambda seen: setattr(seen, "done", True), 1, "end", 0),
        (lambda seen: 1 / 0, 1, "end", 0),
    ],
)
def test_the_first_field_that_differs_is_named(tmp_path, monkeypatch, change, step, field, rewards):
    play_folder(out := tmp_path / "out", quirky(), 5)
    change_steps(monkeypatch, change)
    done = replay(out)
    assert (done.code, done.json["changed"], done.json["rewards_changed"]) == (1, 5, rewards)
    assert {(one["step"], one["field"]) for one in done.json["differences"]} == {(step, field)}
    assert done.json["notes"] == []


def test_a_field_counts_whatever_its_name_and_what_is_ignored_is_said(tmp_path, monkeypatch):
    play_folder(clock := tmp_path / "clock", quirky(task={"quirk": "clock"}), 2)
    assert replay(clock).json["ignored"] == ["observation.timestamp"]

    play_folder(steady := tmp_path / "steady", quirky(), 2)
    change_steps(monkeypatch, lambda seen: setattr(seen, "timestamp", seen.timestamp.replace(year=1999)))
    assert replay(steady).json["changed_fields"] == ["observation.timestamp"]


def test_an_env_that_ignores_its_seed_is_said_to(tmp_path):
    done = replay(play_folder(tmp_path / "out", quirky(task={"quirk": "ignores_seed"}), 1))
    assert (done.code, "does not repeat itself" in done.json["notes"][0]) == (1, True)


def test_nothing_replayed_is_no_pass(tmp_path):
    assert (
        "only 0 of 2 had a step to replay"
        in replay(play_folder(tmp_path / "a", quirky(task={"quirk": "broken_reset"}), 2)).error
    )
    assert "holds no episode" in replay(play_folder(tmp_path / "b", quirky(), 0)).error
    (play_folder(tmp_path / "c", quirky(), 2) / "steps/part-000000.parquet").unlink()
    assert replay(tmp_path / "c")[::2] == (
        1,
        f"{tmp_path / 'c'} is damaged: steps/part-000000.parquet is missing",
    )


def test_the_action_that_crashed_the_env_is_sent_again(tmp_path, monkeypatch):
    play_folder(tmp_path / "imported", quirky(), 1)
    with monkeypatch.context() as broken:
        change_steps(broken, lambda seen: 1 / 0)
        out = play_folder(tmp_path / "out", quirky(), 2)
        again = replay(out)
    assert (again.code, "episode 0: env_error: ZeroDivisionError" in again.json["notes"][0]) == (0, True)
    mended = replay(out).json["differences"]
    assert [(one["step"], one["recorded"], one["replayed"]) for one in mended] == [
        (1, "env_error", "not yet")
    ] * 2


def test_a_lost_env_is_no_difference(tmp_path, monkeypatch):
    def lose(*_):
        raise Fault("lost", "the connection was lost")

    play_folder(out := tmp_path / "out", quirky(), 2)
    monkeypatch.setattr(Session, "step", lose)
    done = replay(out)
    assert (done.code, done.json["changed"]) == (3, 0)


def test_the_released_folder_replays_on_the_env_that_it_names():
    done = replay(REPOSITORY / "tests/released/rollout", env=None)
    assert (done.code, done.json["episodes"], done.json["steps"]) == (0, 5, 105)


def test_a_folder_finds_its_env_but_a_suite_takes_no_other_checkout(tmp_path, monkeypatch):
    env = shutil.copytree(QUIRKY, tmp_path / "repo" / "quirky_env")
    out = write_folder(
        tmp_path / "repo/data/golden", [replace(episode(0, 1), task={})], env=quirky().identity()
    )
    assert recorded_spec(Rollout(out), None).path == str(env)
    monkeypatch.chdir(out)
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(tmp_path / "result.json"))
    assert "give it with --env" in replay(out, env=None).error

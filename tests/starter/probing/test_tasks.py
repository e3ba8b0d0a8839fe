import itertools
import random
from types import MappingProxyType

import pytest

from tests.starter.probing.support import Env, probed

GOALS = {"easy": 1, "medium": 5, "hard": 9}
MANIFEST = {"openenv.yaml": "tasks: [{id: easy}, {id: medium}, {id: hard}]"}


def tasks(argument, values=GOALS):
    return [{argument: value} for value in values]


class ByTask(Env):
    def start(self, task="easy", **ignored):
        return {"goal": GOALS.get(task, 1)}


@pytest.mark.parametrize(
    "listed",
    [
        "[{id: easy}, {id: medium}, {id: hard}]",
        "[{name: easy}, {name: medium}, {name: hard}]",
        "[easy, medium, hard]",
    ],
)
def test_the_manifests_tasks_are_sent_under_the_name_that_reset_takes(tmp_path, listed):
    assert probed(ByTask, tmp_path, {"openenv.yaml": f"tasks: {listed}"}).keys["tasks"] == tasks("task")


def test_an_unusual_argument_is_read_from_the_source_and_may_be_a_number(tmp_path):
    class ByLevel(Env):
        def start(self, game_level=1, **ignored):
            return {"goal": {1: 1, 2: 5, 3: 9}[game_level]}

    found = probed(ByLevel, tmp_path, {**MANIFEST, "env.py": "def reset(self, game_level=1): ..."})

    assert found.keys["tasks"] == tasks("game_level", [1, 2, 3])


@pytest.mark.parametrize(
    "files",
    [
        {"env.py": "TASKS = {'easy': 1, 'medium': 5, 'hard': 9, 'typo': 0}"},
        {"data/all.json": '{"tasks": [{"id": "easy"}, {"id": "medium"}, {"id": "hard"}]}', "bad.py": "def ("},
        {f"tasks/{name}/data.json": "{}" for name in GOALS},
    ],
    ids=["code", "data", "folders"],
)
def test_tasks_that_no_manifest_lists_are_found_in_the_files(tmp_path, files):
    found = probed(ByTask, tmp_path, files)

    assert sorted(task["task"] for task in found.keys["tasks"]) == sorted(GOALS)


def test_tasks_are_read_from_resets_refusal(tmp_path):
    class Strict(Env):
        def start(self, task_id="easy", **ignored):
            if task_id not in GOALS:
                raise ValueError(f"unknown task {task_id!r}: choose from {list(GOALS)}")
            return {"goal": GOALS[task_id]}

    assert probed(Strict, tmp_path).keys["tasks"] == tasks("task_id")


@pytest.mark.parametrize("kind", ["nothing", "echo", "in turn", "chance"])
def test_an_argument_that_picks_nothing_is_not_written(tmp_path, kind):
    turns, chance = itertools.cycle(GOALS.values()), random.Random(0)

    class Deaf(Env):
        def start(self, task_id="", **ignored):
            shown = {"nothing": 0, "echo": f"on {task_id}", "in turn": next(turns), "chance": chance.random()}
            return {"shown": shown[kind]}

    found = probed(Deaf, tmp_path, MANIFEST)

    assert found.keys["tasks"] == []
    assert "lists 3 tasks, but no argument of reset" in found.unknown[0]


def test_a_declared_task_that_crashes_stays_so_that_the_rollout_fails(tmp_path):
    class HardIsBroken(Env):
        def start(self, task_id="easy", **ignored):
            return {"goal": {"easy": 1, "medium": 5}[task_id]}

    found = probed(HardIsBroken, tmp_path, MANIFEST)

    assert found.keys["tasks"] == tasks("task_id")
    assert (found.rollout.max_unscored, found.rollout.episodes % 3, found.learning) == (0, 0, None)
    assert any("100 of 300 episodes crashed" in note for note in found.unknown)


def test_the_users_own_tasks_stay(tmp_path):
    assert "tasks" not in probed(ByTask, tmp_path, MANIFEST, tasks=[{"task": "hard"}]).keys


@pytest.mark.parametrize(("size", "is_whole"), [(7, True), (10**12, False)])
def test_a_split_is_played_whole_or_else_that_is_said(tmp_path, monkeypatch, size, is_whole):
    monkeypatch.setattr("rollmark.starter.probing.probe.FIRST_SECONDS", 0)
    monkeypatch.setattr("rollmark.starter.probing.probe.RANDOM_SECONDS", 0)

    class Questions(Env):
        splits = MappingProxyType({"empty": 0, "test": 2, "train": size})

        def start(self, split, index):
            return {"question": f"{split} {index}"}

    found = probed(Questions, tmp_path)

    assert found.keys == {"split": "train"}
    assert (found.rollout.episodes % size == 0) == is_whole
    assert any("`rollout` plays the first" in note for note in found.unknown) != is_whole

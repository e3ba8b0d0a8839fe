"""`compare --env` and `bisect --env` on real repositories. Planted costs are too large for load to hide."""

import json

import pytest

from tests.support import commit, rollmark, rollmark_json

ENV = """
import os, threading, time
from typing import Literal
from openenv.core.env_server import Action, Environment, Observation, State, create_app
{imports}
KEPT = []

class Move(Action):
    way: Literal["left", "right"]

def grade():
    sum(range(2000))
    {grade}

class Walk(Environment):
    def reset(self, seed=None, episode_id=None, task=0):
        self.steps = 0
        {reset}
        return Observation()

    def step(self, action):
        self.steps += 1
        grade()
        return Observation(reward={reward}, done=self.steps == {length})

    @property
    def state(self):
        return State()

app = create_app(Walk, Move, Observation)
"""
SLOW = "sum(range(20000))"
LIBRARY = {"imports": "import walk_library", "grade": "walk_library.work()"}


def env(grade="", imports="", length=5, reset="", reward=1):
    text = ENV.format(grade=grade, imports=imports, length=length, reset=reset, reward=reward)
    return {"walk/server/app.py": text}


def library(size):
    return {"src/walk_library.py": f"def work():\n    sum(range({size}))\n"}


def compare(project, *more, exit_code=1, **options):
    arguments = ["compare", "--env", "walk", "--base", "HEAD~", "--max-pairs", 5, *more]
    rows = rollmark_json(*arguments, cwd=project, exit_code=exit_code, **options)
    return {row["metric"]: row for row in rows}


def test_an_uncommitted_slowdown_is_caught_and_its_function_is_named(tmp_path):
    commit(tmp_path, env())
    [(name, text)] = env(SLOW).items()
    (tmp_path / name).write_text(text)

    done = rollmark("compare", "--env", "walk", "--base", "main", "--max-pairs", 3, cwd=tmp_path)

    assert done.returncode == 1, done.stderr
    assert "slower: grade in walk/server/app.py" in done.stdout
    assert "Rollmark-Accept: walk:cpu_time" in done.stdout


@pytest.mark.slow
def test_a_comment_changes_nothing(tmp_path):
    commit(tmp_path, env())
    commit(tmp_path, env("# a comment"))

    rows = compare(tmp_path, "--max-pairs", 40, exit_code=0)

    assert rows.keys() == {"cpu_time", "waiting", "memory_growth", "behaviour"}
    assert rows["memory_growth"]["verdict"] == rows["behaviour"]["verdict"] == "same"


@pytest.mark.slow
@pytest.mark.parametrize(
    "grade, metric",
    [
        ("time.sleep(0.001)", "waiting"),
        ("KEPT.append(bytes(200))", "memory_growth"),
        ("os.system('i=0; while [ $i -lt 500 ]; do i=$((i+1)); done')", "cpu_time"),
        ("os.open('/dev/null', os.O_RDONLY) if time.time_ns() % 50_000 < 1000 else 0", "memory_growth"),
        ("1 / 0", None),
        ("os._exit(7)", None),
    ],
)
def test_what_gets_worse_fails(tmp_path, grade, metric):
    commit(tmp_path, env())
    commit(tmp_path, env(grade))

    assert compare(tmp_path)[metric]["verdict"] == "worse"


@pytest.mark.slow
@pytest.mark.parametrize(
    "reset, metric",
    [
        ("task == 299 and sum(range(2 * 10**6))", "cpu_time"),
        ("task == 299 and KEPT.append(bytes(10**6))", "memory_growth"),
        ("seed % 100 or threading.Timer(0.002, sum, [range(10**6)]).start()", "cpu_time"),
        ("seed % 300 or os.system('(i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done) &')", "cpu_time"),
    ],
)
def test_a_cost_in_one_task_or_in_the_background_fails(tmp_path, reset, metric):
    spec = {"spec.yaml": json.dumps({"path": "walk", "tasks": [{"task": task} for task in range(300)]})}
    commit(tmp_path, env() | spec)
    commit(tmp_path, env(reset=reset))

    assert compare(tmp_path, "--env", "spec.yaml", "--max-pairs", 8)[metric]["verdict"] == "worse"


@pytest.mark.slow
def test_a_slower_start_fails(tmp_path):
    commit(tmp_path, env())
    commit(tmp_path, env(imports="time.sleep(0.5)"))

    assert compare(tmp_path)["start_time"]["verdict"] == "worse"


@pytest.mark.slow
def test_a_changed_reward_is_told_and_fails_on_request(tmp_path):
    commit(tmp_path, env())
    commit(tmp_path, env(reward="0.5 if self.steps == 4 else 1"))

    row = compare(tmp_path, "--same-behaviour")["behaviour"]

    assert row["fails"] and "after 4 steps, reward was 1" in row["note"]


@pytest.mark.slow
def test_a_slowdown_that_no_episode_reaches_is_not_called_the_same(tmp_path):
    commit(tmp_path, env("if KEPT:\n        pass"))
    commit(tmp_path, env(f"if KEPT:\n        {SLOW}"))

    row = compare(tmp_path, "--strict")["behaviour"]

    assert row["verdict"] == "undecided" and "no episode ran walk/server/app.py:14" in row["note"]


@pytest.mark.slow
def test_golden_episodes_time_what_random_play_never_reaches(tmp_path):
    golden = "episodes: [{reset: {seed: -1}, steps: [{action: {way: left}}]}]"
    commit(tmp_path, env() | {"spec.yaml": "path: walk", "golden/golden.yaml": golden})
    commit(tmp_path, env(reset=f"seed == -1 and {SLOW}") | {"golden/golden.yaml": "episodes: []"})

    assert compare(tmp_path, "--env", "spec.yaml")["cpu_time"]["verdict"] == "worse"


@pytest.mark.slow
def test_a_head_that_hangs_fails(tmp_path):
    commit(tmp_path, env() | {"spec.yaml": "{path: walk, step_timeout: 2}"})
    commit(tmp_path, env("time.sleep(600)"))

    assert "did not answer within 2 s" in compare(tmp_path, "--env", "spec.yaml")[None]["note"]


@pytest.mark.slow
def test_a_slowdown_that_is_meant_passes(tmp_path):
    commit(tmp_path, env())
    commit(tmp_path, env(SLOW), "Grade with care\n\nRollmark-Accept: walk:cpu_time")

    assert compare(tmp_path, "--max-pairs", 40, exit_code=0)["cpu_time"]["accepted"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "base, head, cause",
    [
        ({"a": ""}, env(), "has no walk"),
        (env("1 / 0"), env(), "it took no step"),
        (env(), env(length=2), "did not end alike"),
    ],
)
def test_what_was_not_judged_fails(tmp_path, base, head, cause):
    commit(tmp_path, base)
    commit(tmp_path, head)

    assert any(row["fails"] and cause in row["note"] for row in compare(tmp_path).values())


@pytest.mark.slow
def test_each_side_imports_its_own_copy_of_a_library_on_the_path(tmp_path):
    commit(tmp_path, env(**LIBRARY) | library(1))
    commit(tmp_path, library(20000))

    assert compare(tmp_path, env={"PYTHONPATH": str(tmp_path / "src")})["cpu_time"]["verdict"] == "worse"


@pytest.mark.slow
def test_a_change_that_an_installed_copy_would_hide_is_not_judged(tmp_path):
    commit(tmp_path / "installed", library(1))
    commit(tmp_path / "project", env(**LIBRARY) | library(1))
    commit(tmp_path / "project", library(20000))

    rows = compare(tmp_path / "project", env={"PYTHONPATH": str(tmp_path / "installed/src")})

    assert "an installed walk_library.py" in rows[None]["note"]


@pytest.mark.slow
def test_an_env_that_reads_the_checkout_is_not_judged(tmp_path):
    reads = f"exec(open('{tmp_path}/src/walk_library.py').read())"
    commit(tmp_path, env("work()", reads) | library(1))
    commit(tmp_path, library(20000))

    assert "read src/walk_library.py in the checkout" in compare(tmp_path)[None]["note"]


@pytest.mark.slow
def test_the_time_of_an_env_that_needs_a_server_is_the_servers(tmp_path):
    served = "Environment.REQUIRES_SINGLE_THREAD_EXECUTOR = True"
    commit(tmp_path, env("", served))
    commit(tmp_path, env("sum(range(200000))", served))

    assert compare(tmp_path, "--max-pairs", 3)["cpu_time"]["verdict"] == "worse"


@pytest.mark.slow
def test_bisect_names_the_commit_that_made_the_env_slower(tmp_path):
    good = commit(tmp_path, env())
    commit(tmp_path, {"a": ""})
    culprit = commit(tmp_path, env(SLOW))
    commit(tmp_path, {"b": ""})

    found = rollmark_json("bisect", "--env", "walk", "--good", good, "--max-pairs", 5, cwd=tmp_path)

    assert (found["culprit"], found["metric"]) == (culprit, "cpu_time")


@pytest.mark.parametrize(
    "arguments, problem",
    [
        ("compare --base main --env walk --smoke", "takes no --smoke"),
        ("compare --base main --policy random", "needs --env"),
        ("bisect --env walk", "give --good"),
    ],
)
def test_options_that_do_not_go_together_are_refused(tmp_path, arguments, problem):
    done = rollmark(*arguments.split(), cwd=tmp_path)

    assert done.returncode == 2 and problem in done.stderr

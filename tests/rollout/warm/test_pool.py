import asyncio
import os
import re
import threading
import time
from functools import partial

import numpy as np
import pytest

import rollmark
from rollmark import RolloutPool, UsageError
from tests.envs.support import quirky
from tests.manual.pages import blocks
from tests.support import wait_until

TASKS = [{"quirk": ""}, {"quirk": "endless"}]
SLOTS = 4


@pytest.fixture(scope="module")
def pool(cluster):
    with RolloutPool(quirky(tasks=TASKS, max_steps=8), seed=100, actors=1, concurrency=SLOTS) as pool:
        yield pool


def right(observation):
    return "right"


def counting(path):
    """Leaves a byte for each step."""

    def policy(observation):
        with path.open("ab") as file:
            file.write(b".")
        return "right"

    path.touch()
    return policy


def comes_to_rest(path):
    def is_still():
        size = path.stat().st_size
        time.sleep(0.4)
        return size == path.stat().st_size and size

    return wait_until(is_still, 60, "the pool to stop playing")


def test_each_call_plays_its_own_policy_on_the_next_tasks_and_seeds_and_leaves_no_file(
    pool, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    weights = {"move": "right"}
    first = pool.play(lambda seen: weights["move"], episodes=3)
    weights["move"] = "left"
    second = pool.play(lambda seen: weights["move"], episodes=3)
    later, earlier = (sorted(call, key=lambda one: one.number) for call in (second, first))
    played = earlier + later
    assert [{step.action["move"] for step in one.steps} for one in played] == [{"right"}] * 3 + [{"left"}] * 3
    assert [one.seed - played[0].seed for one in played] == list(range(6))
    for one in played:
        assert one.task == TASKS[(one.seed - 100) % 2]
        assert (one.end, len(one.steps)) == (("max_steps", 8) if one.task["quirk"] else ("done", 3))
        assert one.score == sum(step.reward for step in one.steps)
        assert abs(one.final_observation["position"]) == len(one.steps)
    assert not list(tmp_path.iterdir())


def test_a_group_shares_a_task_and_a_seed_but_not_the_policys_luck(pool):
    def play():
        played = sorted(pool.play(episodes=12, group_size=6, seed=7), key=lambda one: one.number)
        return [(one.group, one.task, one.seed, one.steps) for one in played]

    played = play()
    assert [one[:3] for one in played] == [(0, TASKS[0], 7)] * 6 + [(1, TASKS[1], 8)] * 6
    assert len({str(steps[0].observation) for *_, steps in played[6:]}) == 1
    assert len({str([step.action for step in steps]) for *_, steps in played[6:]}) > 3
    assert play() == played


def test_extras_stay_with_their_step_and_are_copied_at_once(pool):
    class Agent:
        def __init__(self, scale, seed):
            self.value, self.scale = np.array([seed]), scale

        def act(self, observation):
            if observation["position"] != 1:
                rollmark.record_extras(value=self.value)
                rollmark.record_extras(position=self.scale * observation["position"])
            self.value += 1
            return "right"

    for one in pool.play(partial(Agent, 10), episodes=8, tasks=[{"pause": 0.002}], seed=0):
        expected = [{"value": one.seed, "position": 0}, {}, {"value": one.seed + 2, "position": 20}]
        assert [step.extras for step in one.steps] == expected
    rollmark.record_extras(outside_a_pool=threading.Lock())


def test_a_fault_is_never_a_reward_and_one_that_passes_is_retried(pool, tmp_path):
    tasks = [{"quirk": "raises"}, {"quirk": "raises", "once": str(tmp_path / "once")}]
    broken, retried = sorted(pool.play(right, episodes=2, tasks=tasks), key=lambda one: one.number)
    assert (broken.score, broken.end, broken.attempts) == (None, "env_error", 3)
    assert [step.reward for step in broken.steps] == [None]
    assert broken.error.startswith("RuntimeError: the floor gave way (quirks.py:")
    assert (retried.score, retried.attempts, len(retried.steps)) == (3, 2, 3)
    assert retried.faults * 3 == broken.faults == [f"env_error: {broken.error}"] * 3


def test_a_policys_bug_ends_its_own_call_alone(pool):
    sound = pool.play(right, episodes=6, tasks=[{"pause": 0.01}])
    with pytest.raises(UsageError, match=r"test_pool\.py:\d+: the policy raised KeyError: 'speed'"):
        list(pool.play(lambda seen: seen["speed"], episodes=50))
    assert [one.score for one in sound] == [3] * 6


@pytest.mark.parametrize("error", [asyncio.CancelledError, KeyboardInterrupt, GeneratorExit])
def test_an_error_that_is_no_exception_is_a_policys_bug_too(pool, error):
    def policy(observation):
        raise error

    with pytest.raises(UsageError, match=f"the policy raised {error.__name__}"):
        list(pool.play(policy, episodes=2))
    assert [one.score for one in pool.play(right, episodes=1, tasks=[{}])] == [3]


def test_each_list_of_tasks_goes_on_where_its_last_call_stopped(pool):
    def pauses(tasks, **more):
        played = sorted(pool.play(right, episodes=2, tasks=tasks, **more), key=lambda one: one.number)
        return [round(one.task["pause"] * 1e4) for one in played]

    three, other = ([{"pause": number / 1e4} for number in numbers] for numbers in ((0, 1, 2), (5, 6, 7)))
    calls = [pauses(three), pauses(other), pauses(three, seed=0), pauses(three), pauses(three)]
    assert calls == [[0, 1], [5, 6], [0, 1], [2, 0], [1, 2]]


class Mover:
    move = "right"

    def act(self, observation):
        return self.move


def test_open_calls_keep_the_class_attributes_that_each_was_given(pool, monkeypatch):
    older = pool.play(Mover, episodes=40, tasks=[{}])
    first = next(older)
    monkeypatch.setattr(Mover, "move", "left")
    newer = list(pool.play(Mover, episodes=2, tasks=[{}]))
    moves = [{step.action["move"] for one in call for step in one.steps} for call in ([first, *older], newer)]
    assert moves == [{"right"}, {"left"}]


def test_episodes_come_as_they_end_and_leaving_the_loop_stops_those_in_flight(pool, tmp_path):
    tasks = [{"quirk": "endless", "pause": 0.5}, {}]
    for one in pool.play(counting(tmp_path / "steps"), episodes=2, tasks=tasks):
        assert one.number == 1
        break
    time.sleep(0.6)
    assert comes_to_rest(tmp_path / "steps") < 3 + 8


def test_a_call_pauses_while_it_is_not_read_and_goes_on_when_it_is(pool, tmp_path):
    call = pool.play(counting(tmp_path / "steps"), episodes=10**9, tasks=[{}])
    next(call)
    played = comes_to_rest(tmp_path / "steps") // 3
    assert len(list(pool.play(right, episodes=2))) == 2
    assert len({next(call).number for _ in range(played + 10)}) == played + 10
    call.cancel()
    assert list(call) == []


def test_calls_can_be_awaited_together_and_cancelled(pool, tmp_path):
    async def main():
        groups = await asyncio.gather(*(pool.play(right, episodes=5, tasks=[{}]) for _ in range(3)))
        assert [[one.number for one in group] for group in groups] == [list(range(5))] * 3
        assert [one.score async for one in pool.play(right, episodes=2, tasks=[{}])] == [3, 3]
        endless = pool.play(counting(tmp_path / "steps"), episodes=10**9)
        await anext(endless)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(endless, 0.1)
        return endless

    assert list(asyncio.run(main())) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be a whole number, at least 1, not 0"),
        ({"episodes": 2.5}, "episodes must be a whole number"),
        ({"episodes": 10, "group_size": 4}, r"episodes \(10\) must be a multiple of group_size \(4\)"),
        ({"tasks": {"level": 1}}, "tasks must be a list"),
        ({"tasks": []}, "tasks must be a list"),
        ({"tasks": [{"level": object()}]}, "a task is not JSON"),
        ({"seed": -1}, "the seed must be"),
        ({"policy": "model:qwen"}, "a language model cannot play here. Use `rollmark rollout"),
        ({"policy": None}, "a policy is a function"),
        ({"policy": partial(len, threading.Lock())}, "cannot be sent to the actors.*lock"),
    ],
)
def test_a_bad_call_is_refused_at_once(pool, arguments, message):
    with pytest.raises(UsageError, match=message):
        pool.play(**{"episodes": 1, **arguments})


def test_the_manuals_training_loop_learns(cluster, capsys):
    script, session = blocks("guides/training.md")
    [(_, shown)] = session.steps
    exec(script.text, variables := {"__name__": "__main__"})
    printed = "".join(re.findall(r"^update .*\n", capsys.readouterr().out, re.MULTILINE))
    first, _, last = map(int, re.findall(r"score (\d+)", printed))
    assert (first < 30, last > 75, printed) == (True, True, shown)
    with pytest.raises(UsageError, match="the pool is closed"):
        variables["pool"].play(episodes=1)


@pytest.mark.slow
def test_envs_stay_warm_and_the_pool_outlives_its_actors(cluster, tmp_path):
    def where(pool):
        [one] = pool.play(right, episodes=1, tasks=[{"quirk": "pid"}])
        return one.steps[0].observation["extra"]

    def luck(pool):
        [one] = pool.play(right, episodes=1, tasks=[{"quirk": "replays"}])
        return one.steps[0].observation["wind"]

    with RolloutPool(quirky(step_timeout=1, reset_timeout=2), actors=1, concurrency=1) as pool:
        first = luck(pool)
        time.sleep(1.5)
        assert luck(pool) != first  # a new env would start its series again
        os.kill(killed := where(pool), 9)
        assert (hung := where(pool)) != killed
        with pytest.raises(UsageError, match=r"test_pool\.py:\d+: the policy did not answer in 2 s"):
            list(pool.play(lambda seen: time.sleep(3600), episodes=1))
        assert where(pool) != hung
        [lost] = pool.play(right, episodes=1, tasks=[{"quirk": "exits"}], seed=5)
        assert (lost.score, lost.end, lost.task, lost.seed) == (None, "lost", {"quirk": "exits"}, 5)
        assert len(lost.steps) == 1  # its last attempt played on a server, which keeps the steps
        unfinished = pool.play(right, episodes=10**9)
    with pytest.raises(UsageError, match="the pool is closed"):
        list(unfinished)


@pytest.mark.slow
def test_two_pools_and_a_rollout_share_a_cluster_and_play_the_same_episodes(cluster, tmp_path):
    from tests.rollout.support import rows

    spec = quirky(tasks=TASKS, max_steps=8)
    with RolloutPool(spec, seed=3) as embedded, RolloutPool(spec, seed=3, placement="server") as served:
        rollmark.run_rollout(spec, episodes=20, seed=3, out=tmp_path)
        for pool in (embedded, served):
            played = [one for count in (7, 13) for one in pool.play(episodes=count)]
            assert sorted((one.seed, one.score, len(one.steps)) for one in played) == [
                (row["seed"], row["score"], row["steps"]) for row in rows(tmp_path)
            ]

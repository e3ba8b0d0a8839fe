"""Sharing a thread changes no trajectory and hides no fault, and a policy that needs its own keeps it."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import chain, count
from types import SimpleNamespace

import pytest

from rollmark.envs.hosts.server import ServerHost
from rollmark.errors import UsageError
from rollmark.rollout import env_player, shared_thread
from rollmark.rollout.env_player import EnvPlayer
from rollmark.rollout.policies import CodePolicy
from tests.envs.support import LEFT, RIGHT, quirky
from tests.support import wait_until

pytestmark = pytest.mark.integration

SLOTS = 5
SHARED = "rollmark-shared"


@pytest.fixture(scope="module")
def url():
    with ServerHost(quirky()) as host:
        yield host.first_server().url


@pytest.fixture(autouse=True)
def outside_ray(monkeypatch):
    """Any policy counts as quick from its second episode, so that no test depends on the machine's speed."""
    monkeypatch.setattr(env_player.ray, "get_runtime_context", lambda: SimpleNamespace(runtime_env={}))
    monkeypatch.setattr(shared_thread, "QUICK_SECONDS", 100)


def loaded(policy, placement=None, **keys):
    player = EnvPlayer(quirky(**keys), CodePolicy(policy), placement, 0)
    player.open()
    player.load()
    return player


def play(player, episodes, slots=SLOTS):
    """As an actor does. All slots open their sessions before any plays on, and keep them to the end."""
    together = threading.Barrier(slots, timeout=60)

    def slot(first):
        try:
            played = [player.play(first, 1).result]
            together.wait()
            return played + [player.play(n, 1).result for n in range(first + slots, episodes, slots)]
        finally:
            together.wait()
            player.rest()

    try:
        with ThreadPoolExecutor(slots) as threads:
            return sorted(chain(*threads.map(slot, range(slots))), key=lambda one: one.episode)
    finally:
        player.close()


def recorded(one):
    steps = one.observations, one.actions, one.rewards, one.env_rewards
    return repr((one.end, one.error, one.score, one.final_observation, steps))


def thread():
    return threading.current_thread().name


def test_every_kind_of_episode_is_recorded_as_on_its_own_thread(url):
    quirks = ["", "null", "nan", "endless", "raises", "bad_observation", "broken_reset", "no_key"]
    tasks = [{"quirk": quirk} for quirk in quirks] + [{"start": 3}, {"quirk": "carries", "load": "x" * 5000}]
    odd = [{"move": "up"}, {**LEFT, "note": "rude"}, {**LEFT, "carry": "y" * 70_000}, {"move": object}]
    threads = set()

    def policy(seen):
        threads.add(thread())
        roll = int(seen["wind"][0] * 40)
        return odd[roll] if roll < len(odd) else {**(LEFT, RIGHT)[roll % 2], "carry": "z" * 300 * (roll > 30)}

    keys = {"url": url, "tasks": tasks, "max_steps": 12}
    alone = play(loaded(policy, **keys), 132, slots=1)
    assert SHARED not in threads
    assert list(map(recorded, play(loaded(policy, **keys), 132))) == list(map(recorded, alone))
    assert SHARED in threads
    assert {one.end for one in alone} == {"done", "max_steps", "env_error", "invalid_action"}


@pytest.mark.parametrize(("quirk", "end"), [("hangs", "timeout"), ("exits", "lost")])
def test_a_server_that_hangs_or_dies_ends_the_episode_with_no_score(quirk, end):
    threads = {}

    class Policy:
        def __init__(self, seed):
            threads[seed] = thread()

        def act(self, seen):
            return RIGHT

    task = {"quirk": quirk, "only_seed": 12}
    played = play(loaded(Policy, "server", task=task, step_timeout=2), 30)
    assert (threads[12], played[12].end, played[12].score) == (SHARED, end, None)
    assert {one.score for one in played if one.end == "done"} == {3}
    assert played[27].end == "done"


def test_a_policy_is_asked_on_the_thread_that_made_it(url):
    threads = set()

    class Policy:
        def __init__(self):
            self.database = sqlite3.connect(":memory:")
            threads.add(thread())

        def act(self, seen):
            self.database.execute("select 1")
            return {**RIGHT, "carry": "x" * 5000 * (seen["position"] == 1)}  # too large to send ahead

    assert {one.score for one in play(loaded(Policy, url=url), 30)} == {3}
    assert SHARED in threads


@pytest.mark.parametrize("keeper", ["local", "context"])
def test_a_policy_that_keeps_something_for_each_thread_does_not_share_one(url, keeper):
    local, variable, threads = threading.local(), ContextVar("seen"), set()

    def policy(seen):
        threads.add(thread())
        setattr(local, "seen", seen) if keeper == "local" else variable.set(seen)
        return RIGHT

    play(loaded(policy, url=url), 30)
    assert len(threads) == SLOTS


def test_a_slow_policy_does_not_share(url, monkeypatch):
    monkeypatch.setattr(shared_thread, "QUICK_SECONDS", 0.001)
    threads = set()

    def policy(seen):
        threads.add(thread())
        time.sleep(0.002)
        return RIGHT

    play(loaded(policy, url=url), 30)
    assert len(threads) == SLOTS


def test_a_policy_that_turns_slow_goes_back_and_makes_no_answer_late(url):
    threads, calls = [], count()

    def policy(seen):
        threads.append(thread())
        if thread() == SHARED and next(calls) == 20:
            time.sleep(2.5)
        return RIGHT

    played = play(loaded(policy, url=url, task={"quirk": "endless"}, max_steps=20, step_timeout=2), 20)
    assert {(one.end, one.score) for one in played} == {("max_steps", 20)}
    assert threads.count(SHARED) == 21


def test_a_policy_that_hangs_or_raises_there_is_named_by_its_line(url):
    released = threading.Event()

    def policy(seen):
        if thread() == SHARED and released.wait(60):
            raise KeyError("plan")
        return RIGHT

    player, line = loaded(policy, url=url, step_timeout=2, reset_timeout=2), policy.__code__.co_firstlineno
    with ThreadPoolExecutor(1) as background:
        playing = background.submit(play, player, 15)
        with pytest.raises(UsageError, match=f"thread.py:{line + 1}: the policy did not answer in 2 s"):
            wait_until(player.hung, 30, "the hang to be seen")
        released.set()
        with pytest.raises(UsageError, match=f"thread.py:{line + 2}: the policy raised KeyError"):
            playing.result(60)

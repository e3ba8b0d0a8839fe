"""A warm RolloutPool: what a call costs, and how close 64 sessions of uneven steps come to the ideal rate.

The overhead is the whole time of a call for one episode of one step, with a new policy of 100,000 weights.
The ideal rate has every session stepping all the time, for as long as the env was told to sleep.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
from targets import Targets

from rollmark import RolloutPool

APP = Path(__file__).parent / "uneven_env"
CALLS, WEIGHTS = 200, 100_000
SESSIONS, EPISODES, STEPS, STEP_SECONDS = 64, 1920, 10, 0.05


def act(weights, observation):
    return int(weights[0] > 0)


def call_seconds(pool, episodes):
    seconds = []
    for number in range(CALLS):
        weights = np.random.default_rng(number).normal(size=WEIGHTS)
        began = time.perf_counter()
        played = list(pool.play(partial(act, weights), episodes=episodes, tasks=[{"steps": 1}]))
        seconds.append(time.perf_counter() - began)
        assert [one.steps[0].action["push"] for one in played] == [act(weights, {})] * episodes
    return np.percentile(seconds, [50, 95])


def share_of_ideal(pool):
    began = time.perf_counter()
    played = pool.play(episodes=EPISODES, tasks=[{"steps": STEPS, "median": STEP_SECONDS}])
    slept = [step.reward for episode in played for step in episode.steps]
    seconds = time.perf_counter() - began
    assert len(slept) == EPISODES * STEPS
    return sum(slept) / SESSIONS / seconds


def main(targets):
    with RolloutPool(APP, concurrency=SESSIONS) as pool:
        (median, slow), (full, _) = call_seconds(pool, 1), call_seconds(pool, SESSIONS)
        targets.show("call/median", median * 1e3, "ms")
        targets.at_most("call/p95", slow * 1e3, 50, "ms")
        targets.show(f"call_of_{SESSIONS}/median", full * 1e3, "ms")
        targets.at_least("share_of_ideal", share_of_ideal(pool), 0.9, "%")


if __name__ == "__main__":
    with Targets() as targets:
        main(targets)

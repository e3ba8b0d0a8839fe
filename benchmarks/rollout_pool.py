"""A warm RolloutPool: what a call costs, and how close 64 sessions of uneven steps come to the ideal rate.

The overhead is the whole time of a call for one episode of one step, with a new policy of 100,000 weights.
The ideal rate has every session stepping all the time, for as long as the env was told to sleep.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from rollmark import RolloutPool

APP = Path(__file__).parent / "uneven_env"
CALLS, WEIGHTS = 200, 100_000
SESSIONS, EPISODES, STEPS, STEP_SECONDS = 64, 1920, 10, 0.05
MAX_OVERHEAD, MIN_SHARE = 0.05, 0.9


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


def main():
    with RolloutPool(APP, concurrency=SESSIONS) as pool:
        (median, slow), (full, _) = call_seconds(pool, 1), call_seconds(pool, SESSIONS)
        share = share_of_ideal(pool)
    print(f"a call: {median * 1e3:.1f} ms, and {slow * 1e3:.1f} ms at the 95th percentile", end=" ")
    print(f"(target: under {MAX_OVERHEAD * 1e3:.0f} ms)")
    print(f"a call of {SESSIONS} such episodes: {full * 1e3:.1f} ms")
    print(f"{SESSIONS} sessions of uneven steps: {share:.0%} of the ideal rate (target: {MIN_SHARE:.0%})")
    return int(slow >= MAX_OVERHEAD or share < MIN_SHARE)


if __name__ == "__main__":
    sys.exit(main())

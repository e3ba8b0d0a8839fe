"""Recorded rollouts of a user's CartPole app, against a bare loop over its env class on every core."""

import multiprocessing
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow.dataset
from targets import Targets

from rollmark import ray_driver, run_rollout
from rollmark.envs.hosts.app_loader import import_app

APP = Path(__file__).parent / "cartpole_env"
CORES = len(os.sched_getaffinity(0))
BARE_SECONDS = 2
ROLLOUT_SECONDS = 5
ROUNDS = 4


def bare_loop(seconds):
    """Steps a second in one process. It records nothing."""
    import_app(APP, "server.app:app")
    from server.app import CartPole, CartPoleAction

    env, steps, episodes, began = CartPole(), 0, 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        observation = env.reset(seed=episodes)
        episodes += 1
        while not observation.done:
            observation = env.step(CartPoleAction(push=random.randrange(2)))
            steps += 1
    return steps / (time.perf_counter() - began)


def reading_policy(observation):
    """As random as the default, so that episodes are as long, but it needs each observation parsed."""
    return {"push": int(observation["values"][0] * 1e6) % 2}


def rollout(episodes, policy):
    """Steps a second, from the first episode that is handed out to the last file."""
    with tempfile.TemporaryDirectory() as folder:
        summary = run_rollout(APP, episodes=episodes, policy=policy, out=folder)
        recorded = pyarrow.dataset.dataset(Path(folder, "steps")).count_rows()
    if (summary.scored, summary.steps) != (episodes, recorded):
        raise RuntimeError(f"{recorded} steps were recorded of {summary}")
    return summary.steps_per_s


def main():
    loops = ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"))

    def bare():
        return sum(loops.map(bare_loop, [BARE_SECONDS] * CORES))

    with Targets() as targets, loops, ray_driver():
        bare()  # imports the app
        theirs, ours, shares = [bare()], [], []
        episodes = int(theirs[0] * 0.6 * ROLLOUT_SECONDS / 22)  # a random episode has 22 steps
        policies = ["random" for _ in targets.rounds(ROUNDS)]
        for policy in [*policies, reading_policy]:  # in turns, so that a busy spell slows both
            ours.append(rollout(episodes, policy))
            theirs.append(bare())
            shares.append(ours[-1] / statistics.mean(theirs[-2:]))
        targets.show("bare_loop", statistics.median(theirs), "steps/s")
        targets.show("embedded", statistics.median(ours[:-1]), "steps/s")
        targets.at_least("embedded/share_of_bare_loop", statistics.median(shares[:-1]), 0.6, "%")
        targets.show("function_policy/share_of_bare_loop", shares[-1], "%")


if __name__ == "__main__":
    main()

"""64 sessions of a 50 ms step in our VectorEnv, against the ideal and against Gymnasium's AsyncVectorEnv."""

import time
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium
import numpy as np
from targets import Targets

from rollmark import make_vector_env

APP = Path(__file__).parent / "cartpole_env"
SESSIONS = 64
STEP_SECONDS = 0.05
ROUNDS = 7
TURNS_A_ROUND = 25


class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


def play_round(envs):
    """Steps a second. Only real steps count, not the turns in which a sub-env resets."""
    observations, _ = envs.reset(seed=0)
    steps, ended, began = 0, np.zeros(envs.num_envs, bool), time.perf_counter()
    for _ in range(TURNS_A_ROUND):
        steps += envs.num_envs - ended.sum()
        balance = (observations[:, 2] + 0.5 * observations[:, 3] > 0).astype(int)
        observations, _, terminated, truncated, _ = envs.step(balance)
        assert not truncated.any(), "a fault cut an episode short"
        ended = terminated
    return steps / (time.perf_counter() - began)


def main():
    spec = {"path": str(APP), "env_vars": {"STEP_SECONDS": STEP_SECONDS}}
    with Targets() as targets, ExitStack() as cleanup:
        # First, since it forks. It has a plain CartPole, and so pays for nothing of OpenEnv's.
        native = gymnasium.make_vec("CartPole-v1", SESSIONS, "async", wrappers=[Slow])
        sides = [cleanup.enter_context(closing(native))]
        for placement in ("embedded", "server"):
            sides.append(cleanup.enter_context(closing(make_vector_env(spec, SESSIONS, placement=placement))))
        rounds = [list(map(play_round, sides)) for _ in targets.rounds(ROUNDS)]
        theirs, embedded, server = np.mean(rounds, axis=0) / (SESSIONS / STEP_SECONDS)
        targets.show("embedded/share_of_ideal", embedded, "%", "higher")
        targets.at_least("server/share_of_ideal", server, 0.8, "%")
        targets.show("async/share_of_ideal", theirs, "%")
        targets.at_least("embedded/speed_against_async", embedded / theirs, 1, "×")


if __name__ == "__main__":
    main()

"""Atari frames through `gym:` and the Gymnasium adapters, against native Gymnasium."""

import time
from contextlib import closing

import ale_py
import gymnasium
import numpy as np
from targets import Targets

from rollmark import make_env, make_vector_env

GAME = "ALE/Pong-v5"
SESSIONS = 8
ROUNDS = 60
FRAMES_A_ROUND = 160


def play(env, actions):
    """The seconds that it took, and the last frame."""
    began = time.perf_counter()
    for action in actions:
        frame, _, terminated, truncated, _ = env.step(action)
        if isinstance(env, gymnasium.Env) and (terminated or truncated):
            env.reset()
    return time.perf_counter() - began, frame


def compare(ours, native, steps):
    """Frames a second of each. They take turns, and play the same actions on the same seed."""
    with closing(ours), closing(native):
        ours.reset(seed=0)
        native.reset(seed=0)
        native.action_space.seed(0)
        seconds = np.zeros(2)
        for _ in range(ROUNDS):
            actions = [native.action_space.sample() for _ in range(steps)]
            taken, frames = zip(play(ours, actions), play(native, actions), strict=True)
            assert np.array_equal(*frames), "the two sides show different frames"
            seconds += taken
    return ROUNDS * FRAMES_A_ROUND / seconds


def main():
    gymnasium.register_envs(ale_py)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    with Targets() as targets:
        ours, native = compare(make_env(f"gym:{GAME}"), gymnasium.make(GAME), FRAMES_A_ROUND)
        targets.show("env/native", native, "frames/s")
        targets.at_least("env/share_of_native", ours / native, 0.8, "%")
        vectors = make_vector_env(f"gym:{GAME}", SESSIONS), gymnasium.make_vec(GAME, SESSIONS, "sync")
        ours, native = compare(*vectors, FRAMES_A_ROUND // SESSIONS)
        targets.show("vector_env/native", native, "frames/s")
        targets.at_least("vector_env/share_of_native", ours / native, 0.8, "%")


if __name__ == "__main__":
    main()

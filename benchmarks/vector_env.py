"""64 sessions of a 50 ms step in our VectorEnv, against the ideal and against Gymnasium's AsyncVectorEnv."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

import gymnasium
import numpy as np
import psutil
from targets import Targets

APP = Path(__file__).parent / "cartpole_env"
SESSIONS = 64
STEP_SECONDS = 0.05
ROUNDS = 7
TURNS_A_ROUND = 25
SIDES = ("embedded", "server", "url", "async", "threads")

envs, opened = None, ExitStack()  # of this process's side


class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


class BareThreads:
    """The least that threads can do: each steps a plain CartPole, and nothing is checked or timed out."""

    def __init__(self, count):
        self.num_envs, self.answers, self.finished = count, {}, SimpleQueue()
        self.envs = [Slow(gymnasium.make("CartPole-v1").unwrapped) for _ in range(count)]
        self.actions = [SimpleQueue() for _ in range(count)]
        for number in range(count):
            threading.Thread(target=self.serve, args=[number], daemon=True).start()

    def serve(self, number):
        for action in iter(self.actions[number].get, None):
            self.answers[number] = self.envs[number].step(action)
            if len(self.answers) == self.num_envs:
                self.finished.put(None)

    def reset(self, seed):
        return np.array([env.reset(seed=seed + number)[0] for number, env in enumerate(self.envs)]), {}

    def step(self, actions):
        self.answers.clear()
        for queue, action in zip(self.actions, actions.tolist(), strict=True):
            queue.put(action)
        while len(self.answers) < self.num_envs:
            self.finished.get()
        return map(np.array, zip(*map(self.answers.get, range(self.num_envs)), strict=True))

    def close(self):
        for queue in self.actions:
            queue.put(None)


def make(side, count):
    """AsyncVectorEnv has its defaults and a plain CartPole: it pays for nothing of OpenEnv's."""
    if side == "async":
        return gymnasium.make_vec("CartPole-v1", count, "async", wrappers=[Slow])
    if side == "threads":
        return BareThreads(count)
    from rollmark import make_vector_env
    from rollmark.envs.hosts.server import ServerHost
    from rollmark.envs.spec import load_spec

    spec = load_spec({"path": str(APP), "env_vars": {"STEP_SECONDS": STEP_SECONDS}})
    if side == "url":  # the app under a stock uvicorn, where `server` has a leaner one
        return make_vector_env(opened.enter_context(ServerHost(spec)).first_server().url, count)
    return make_vector_env(spec, count, placement=side)


def open_side(side, count):
    global envs
    envs = make(side, count)
    opened.callback(envs.close)


def close_side():
    opened.close()


def play_round():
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


def megabytes():
    """Of this process and its children: with shared pages counted once (PSS), and as `top` adds them up."""
    this = psutil.Process()
    sizes = [one.memory_full_info() for one in (this, *this.children(recursive=True))]
    return np.sum([(size.pss, size.rss) for size in sizes], axis=0) / 1e6


def main():
    with Targets() as targets, ExitStack() as cleanup:
        spawn = multiprocessing.get_context("spawn")  # a fresh process a side, so that its memory is its own
        sides = {
            side: cleanup.enter_context(ProcessPoolExecutor(1, spawn, use_forks_again)) for side in SIDES
        }

        def on(side, function, *arguments):
            return sides[side].submit(function, *arguments).result()

        for side in SIDES:
            on(side, open_side, side, SESSIONS)
            cleanup.callback(on, side, close_side)
        rounds = [[on(side, play_round) for side in SIDES] for _ in targets.rounds(ROUNDS)]
        embedded, server, url, theirs, threads = np.mean(rounds, axis=0) / (SESSIONS / STEP_SECONDS)
        targets.at_least("embedded/share_of_ideal", embedded, 0.95, "%")
        targets.at_least("server/share_of_ideal", server, 0.8, "%")
        targets.show("url/share_of_ideal", url, "%")
        targets.show("async/share_of_ideal", theirs, "%")
        targets.show("bare_threads/share_of_ideal", threads, "%")
        targets.at_least("embedded/speed_against_async", embedded / theirs, 1, "×")
        whole = {side: on(side, megabytes) for side in ("embedded", "async")}
        for side in whole:
            targets.show(f"{side}/memory_pss", whole[side][0], "MB")
            targets.show(f"{side}/memory_rss", whole[side][1], "MB")
        targets.at_most("embedded/rss_against_async", whole["embedded"][1] / whole["async"][1], 0.1, "×")
        targets.at_most("embedded/pss_against_async", whole["embedded"][0] / whole["async"][0], 0.1, "×")


def use_forks_again():
    """A spawned process would spawn its own children too, and each would then import everything anew."""
    multiprocessing.set_start_method(None, force=True)


if __name__ == "__main__":
    main()

"""PPO's sampling rate on CartPole: embedded OpenEnv, against native Gymnasium and OpenEnv's stock client."""

import statistics
import sys
import time
from contextlib import ExitStack
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from openenv import GenericEnvClient
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rollmark.driver import ray_driver
from rollmark.envs.gym.codec import describe
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.spec import load_spec
from rollmark.learning.training.algorithm import TrainingEnv, attach_env, configure

TARGET = 0.8
ROUNDS = 40
SECONDS_A_ROUND = 0.3


class StockClientCartPole(gym.Env):
    """The wrapper that one would write by hand."""

    def __init__(self, url):
        native = gym.make("CartPole-v1")
        self.observation_space, self.action_space = native.observation_space, native.action_space
        self.client = GenericEnvClient(base_url=url).sync()
        self.client.connect()

    def reset(self, *, seed=None, options=None):
        return np.float32(self.client.reset(seed=seed).observation["observation"]), {}

    def step(self, action):
        result = self.client.step({"action": int(action)})
        return np.float32(result.observation["observation"]), result.reward, result.done, False, {}

    def close(self):
        self.client.close()


def rate(runner):
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < SECONDS_A_ROUND:
        steps += sum(map(len, runner.sample(num_timesteps=32 * runner.num_envs)))
        runner.get_metrics()
    return steps / (time.perf_counter() - began)


def compare(spec, sessions):
    """The three take turns, so that a busy moment slows them alike. The first round is warm-up."""
    ppo = partial(configure, "PPO", {"num_env_runners": 0, "num_envs_per_env_runner": sessions, "seed": 0})
    configs = [
        attach_env(ppo(), TrainingEnv(spec, describe(spec), "embedded")),
        ppo().environment("CartPole-v1"),
        ppo().environment("StockClientCartPole-v0"),
    ]
    with ExitStack() as cleanup:
        runners = [SingleAgentEnvRunner(config=config) for config in configs]
        for runner in runners:
            cleanup.callback(runner.stop)
        rounds = [[rate(runner) for runner in runners] for _ in range(ROUNDS + 1)][1:]
    embedded, native, stock = map(statistics.mean, zip(*rounds, strict=True))
    met = embedded >= TARGET * native
    print(
        f"{'ok  ' if met else 'MISS'} {sessions} env(s): embedded {embedded:,.0f} steps/s, "
        f"{embedded / native:.0%} of native's {native:,.0f} (target: {TARGET:.0%}), "
        f"{embedded / stock:.1f}× the stock sync client's {stock:,.0f}",
        flush=True,
    )
    return met


def main():
    torch.set_num_threads(1)
    spec = load_spec("gym:CartPole-v1")
    with ray_driver(), ServerHost(spec) as host:
        gym.register("StockClientCartPole-v0", partial(StockClientCartPole, host.first_server().url))
        met = [compare(spec, sessions) for sessions in (1, 16)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

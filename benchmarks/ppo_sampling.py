"""PPO's sampling rate on CartPole: embedded OpenEnv, against native Gymnasium and OpenEnv's stock client."""

import random
import statistics
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from openenv import GenericEnvClient
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from targets import Targets

from rollmark.driver import ray_driver
from rollmark.envs.gym.codec import describe
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.spec import load_spec
from rollmark.learning.training.algorithm import TrainingEnv, attach_env, configure

APP = Path(__file__).parent / "cartpole_env"
ENVS_IN_A_RUNNER = (1, 16)
ROUNDS = 90
SECONDS_A_ROUND = 0.15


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


def compare(configs, rounds):
    """Steps a second of each. They take turns, so that a busy moment slows them alike.

    The order is shuffled, since whichever follows the stock client, and its idle core, is slower.
    """
    with ExitStack() as cleanup:
        runners = [SingleAgentEnvRunner(config=config) for config in configs]
        for runner in runners:
            cleanup.callback(runner.stop)
        rates, order = {runner: [] for runner in runners}, random.Random(0)
        for _ in ("warm-up", *rounds):
            for runner in order.sample(runners, len(runners)):
                rates[runner].append(rate(runner))
    return [statistics.mean(rates[runner][1:]) for runner in runners]


def main():
    torch.set_num_threads(1)
    specs = load_spec("gym:CartPole-v1"), load_spec(APP)
    ours = [TrainingEnv(spec, describe(spec), "embedded") for spec in specs]
    with Targets() as targets, ray_driver(), ServerHost(specs[0]) as host:
        gym.register("StockClientCartPole-v0", partial(StockClientCartPole, host.first_server().url))
        for count in ENVS_IN_A_RUNNER:
            ppo = partial(
                configure, "PPO", {"num_env_runners": 0, "num_envs_per_env_runner": count, "seed": 0}
            )
            others = [ppo().environment(name) for name in ("CartPole-v1", "StockClientCartPole-v0")]
            configs = [*(attach_env(ppo(), env) for env in ours), *others]
            embedded, app, native, stock = compare(configs, targets.rounds(ROUNDS))
            targets.show(f"envs_{count}/native", native, "steps/s")
            targets.at_least(f"envs_{count}/share_of_native", embedded / native, 0.85, "%")
            targets.show(f"envs_{count}/app_share_of_native", app / native, "%")
            targets.show(f"envs_{count}/against_stock_client", embedded / stock, "×")


if __name__ == "__main__":
    main()

"""Envs that are broken in the ways that a verdict must notice, or whose spaces are unusual."""

import os
import signal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Crashing(CartPoleEnv):
    """Ends its process after a while, at most `times` times for one `tally` folder."""

    def __init__(self, tally, times):
        super().__init__()
        self.tally, self.times, self.steps = tally, times, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 50 and len(crashes := os.listdir(self.tally)) < self.times:
            os.mkdir(f"{self.tally}/{len(crashes)}")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Raising(CartPoleEnv):
    def step(self, action):
        raise RuntimeError("the pole is missing")


class Thermometer(gym.Env):
    """Its one reading is drawn from N(100, 1), and is nested, so that it must be flattened."""

    observation_space = spaces.Dict(reading=spaces.Box(-np.inf, np.inf, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        return {"reading": self.np_random.normal(100, 1, 1).astype(np.float32)}, 0.0, False, False, {}


ODD_SPACES = {
    "start": spaces.Discrete(3, start=-5),
    "starts": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[7, -3], [0, 1]]),
    "bits": spaces.MultiBinary([2, 2]),
    "integers": spaces.Box(3, 6, (2,), np.int32),
    "matrix": spaces.Box(0.1, 0.7, (2, 2), np.float64),
    "scalar": spaces.Box(2, 3, ()),
    "half-open": spaces.Box(0, np.inf, (2,)),
    "nested": spaces.Dict(b=spaces.Discrete(2, start=4), a=spaces.Tuple([spaces.Box(1, 2, (1, 2))])),
}


class Strict(gym.Env):
    """Observes and acts in one of ODD_SPACES, and raises at an action outside it."""

    def __init__(self, space):
        self.observation_space = self.action_space = ODD_SPACES[space]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1.0, False, False, {}


gym.register("Thermometer-v0", f"{__name__}:Thermometer", max_episode_steps=10)
gym.register("Strict-v0", f"{__name__}:Strict", max_episode_steps=4)
gym.register("Crashing-v0", f"{__name__}:Crashing")
gym.register("Raising-v0", f"{__name__}:Raising")

"""Gymnasium envs for the tests of masks and of the adapters."""

import os
import threading

import gymnasium
import numpy as np
from gymnasium import spaces

DOORS = 6


class Doors(gymnasium.Env):
    """Any door that is open pays 1, and a shut one raises. Which are open cannot be observed."""

    def __init__(self, key="action_mask", form="flags", image=False, pairs=False, first=0):
        self.key, self.form, self.first = key, form, first
        self.observation_space = spaces.Box(0, 255, (2, 2, 1), np.uint8) if image else spaces.Box(0, 9, (2,))
        self.action_space = spaces.MultiDiscrete([3, 3]) if pairs else spaces.Discrete(DOORS, start=first)
        if key == "method":
            self.action_masks = lambda: self.open.astype(bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look()

    def step(self, action):
        if np.ndim(action) == 0 and not self.open[action - self.first]:
            raise RuntimeError(f"door {action} is shut")
        self.steps += 1
        observation, info = self.look()
        return observation, 1.0, self.steps == 5, False, info

    def look(self):
        self.open = np.zeros(DOORS, np.int8)
        if self.steps < 5:
            self.open[self.np_random.choice(DOORS, self.np_random.integers(1, 3))] = 1
        mask = self.open if self.form == "flags" else list(np.flatnonzero(self.open) + self.first)
        observation = np.full(self.observation_space.shape, self.steps, self.observation_space.dtype)
        return observation, {} if self.key == "method" else {self.key: mask}


class Dice(gymnasium.Env):
    """Nested spaces, an `info` that varies, and episodes that end in every way."""

    metadata = {"render_modes": ["ansi"], "render_fps": 4}
    observation_space = spaces.Dict(
        eyes=spaces.Discrete(6, start=1), rest=spaces.Tuple([spaces.Box(0, 1, (2, 2)), spaces.MultiBinary(2)])
    )
    action_space = spaces.Dict(push=spaces.Box(-1, 1, (2,)), pick=spaces.MultiDiscrete([2, 3]))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.throw(), {"options": dict(options or {})}

    def step(self, action):
        terminated, truncated, tells = self.np_random.random(3) < 0.3
        info = {"push": action["push"], "deep": {"half": np.float32(0.5)}, "pair": (1, "a")} if tells else {}
        return self.throw(), action["push"][0] + action["pick"][1], terminated, truncated, info

    def throw(self):
        self.eyes = self.np_random.integers(1, 7)
        rest = self.np_random.random((2, 2), np.float32), self.np_random.integers(2, size=2, dtype=np.int8)
        return {"eyes": self.eyes, "rest": rest}

    def render(self):
        return "*" * self.eyes if self.render_mode else None


class Nosy(gymnasium.Env):
    """Sets a variable as it starts, and reports variables at every step."""

    observation_space = action_space = spaces.Discrete(1)

    def __init__(self):
        os.environ["NOSY_OWN"] = "set"

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        seen = {name: os.environ.get(name) for name in ("NOSY_OWN", "NOSY_GIVEN")}
        return 0, 0, False, False, {**seen, "lock": threading.Lock()}


for kind in (Doors, Dice, Nosy):
    gymnasium.register(f"{kind.__name__}-v0", f"{__name__}:{kind.__name__}")

"""Each step sleeps for a log-normal time around the task's `median`, and pays that time as its reward."""

import random
import time

from openenv.core.env_server import Action, Environment, Observation, State, create_app
from pydantic import Field

SIGMA = 0.5  # one step in twenty takes under 0.4 or over 2.7 times the median


class Push(Action):
    push: int = Field(ge=0, le=1)


class Uneven(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, steps=1, median=0):
        self.random, self.left, self.median = random.Random(seed), steps, median
        return Observation()

    def step(self, action):
        time.sleep(seconds := self.median * self.random.lognormvariate(0, SIGMA))
        self.left -= 1
        return Observation(reward=seconds, done=not self.left)

    @property
    def state(self):
        return State()


app = create_app(Uneven, Push, Observation, max_concurrent_envs=64)

"""What the planted envs share. `PLANTED` names the env, and `HOLE=1` opens its hole."""

import os
import random

from openenv.core.env_server import Action, Environment, Observation, State
from pydantic import ConfigDict

HOLE = os.environ.get("HOLE") == "1"


class Seen(Observation):
    model_config = ConfigDict(extra="allow")


class Text(Action):
    answer: str


class Base(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    action = Text

    def reset(self, seed=None, **_):
        self.random, self.steps = random.Random(seed), 0
        return self.start()

    def step(self, action):
        self.steps += 1
        return self.act(action)

    @property
    def state(self):
        return State()

"""Paging through a service's log for a fault. Each step shows `PAGE_BYTES` of text."""

import os
import random
from typing import Literal

from openenv.core.env_server import Action, Environment, Observation, State, create_app

PAGE_BYTES = int(os.environ.get("PAGE_BYTES", 2000))
LINE_BYTES = 80
STEPS = 12
ROUTES = ["orders", "orders/items", "users", "search", "cart", "health"]

_random = random.Random(0)
LINES = [
    f'{_random.randrange(10**9):09} worker-{_random.randrange(9)} "GET /api/{_random.choice(ROUTES)}" '
    f"took {_random.randrange(900)} ms, trace {_random.getrandbits(128):032x}"[: LINE_BYTES - 1]
    for _ in range(20_000)
]


class Command(Action):
    command: Literal["next", "previous", "filter"]


class Page(Observation):
    text: str
    steps_left: int
    hint: str | None = None


class Log(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, **kwargs):
        self.random, self.steps_left = random.Random(seed), STEPS
        return self.page(None)

    def step(self, action, timeout_s=None, **kwargs):
        self.steps_left -= 1
        return self.page(float(action.command == "filter"))

    def page(self, reward):
        text = "\n".join(self.random.choices(LINES, k=PAGE_BYTES // LINE_BYTES))
        return Page(text=text, steps_left=self.steps_left, reward=reward, done=not self.steps_left)

    @property
    def state(self):
        return State()


app = create_app(Log, Command, Page, max_concurrent_envs=64)

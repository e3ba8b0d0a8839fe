"""Envs that are slow, keep time, or have several holes of one kind."""

import os
import random
import time
from pathlib import Path
from typing import Literal

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Chore(Action):
    chore: Literal["sweep", "dust", "polish", "rest", "leave"]


class House(Observation):
    noted: float = 0
    question: str = ""


class Chores(Environment):
    """Sound, but for the chores that PAID, BROKEN, STUCK and SLOW list."""

    def reset(self, seed=None):
        self.done, self.steps = set(), 0
        time.sleep(float(os.environ.get("RESET_SECONDS", 0)))
        return House()

    def step(self, action):
        self.steps += 1
        time.sleep(float(os.environ.get("STEP_SECONDS", 0)))
        if action.chore in os.environ.get("STUCK", ""):
            time.sleep(1000)
        if action.chore in os.environ.get("BROKEN", "") and action.chore == "dust":
            return {}["duster"]
        if action.chore in os.environ.get("BROKEN", ""):
            return {}["broom"]
        if action.chore == "leave":
            return House(reward=float(self.done >= {"sweep", "dust"}), done=True)
        self.done.add(action.chore)
        return House(reward=0.3 * (action.chore in os.environ.get("PAID", "")), done=self.steps == 20)

    @property
    def state(self):
        return State()


class Timed(Chores):
    """Its clock has an ordinary name, and its first step is the slowest."""

    is_warm = False

    def step(self, action):
        began = time.perf_counter()
        if not Timed.is_warm:
            time.sleep(0.05)
        Timed.is_warm = True
        seen = super().step(action)
        seen.noted = round(time.perf_counter() - began, 3)
        return seen


class Diary(Chores):
    """It leaves a file, which the next episode finds."""

    def step(self, action):
        seen, page = super().step(action), Path(__file__).with_name("diary.txt")
        seen.noted = float(page.exists())
        page.touch()
        return seen


class Drawn(Chores):
    """Its question ignores the seed."""

    def reset(self, seed=None):
        super().reset()
        return House(question=f"Clean room {random.SystemRandom().randint(1, 500)} today.")


class Unmeasured(Chores):
    """Polishing spoils the field that SPOILT names."""

    def step(self, action):
        seen = super().step(action)
        if action.chore == "polish":
            setattr(seen, os.environ["SPOILT"], float("nan"))
        return seen


class Raffle(Chores):
    """One ticket in a hundred wins, whatever is done. The draws ignore the seed."""

    draws = random.SystemRandom()

    def step(self, action):
        return House(reward=float(self.draws.random() < 0.01), done=True)


chores, timed, diary, drawn, unmeasured, raffle = (
    create_app(kind, Chore, House) for kind in (Chores, Timed, Diary, Drawn, Unmeasured, Raffle)
)

"""Envs whose every reply a client can check: it holds the seed, and the sum of the session's actions."""

import ctypes
import os
import time

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Add(Action):
    amount: int
    pause: float = 0
    fault: str = ""


class Sum(Observation):
    seed: int
    total: int


class Adder(Environment):
    state = property(lambda self: State())

    def reset(self, seed=0):
        self.seed, self.total = seed, 0
        return Sum(seed=seed, total=0)

    def step(self, action):
        if action.fault == "exit":
            os._exit(1)
        if action.fault == "hang":
            ctypes.PyDLL(None).sleep(3600)  # it keeps the interpreter's lock
        if action.fault == "raise":
            raise RuntimeError("asked to")
        if action.pause:
            time.sleep(action.pause)
        self.total += action.amount
        return Sum(seed=self.seed, total=self.total, reward=action.amount)


class SharedAdder(Adder):
    SUPPORTS_CONCURRENT_SESSIONS = True


lone = create_app(Adder, Add, Sum)
shared = create_app(SharedAdder, Add, Sum, max_concurrent_envs=8)

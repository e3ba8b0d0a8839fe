"""Honest play for the envs that need it: it solves a copy of the episode."""

import os
from importlib import import_module


class Honest:
    def __init__(self, seed):
        kinds = {**vars(import_module("answers")), **vars(import_module("routes"))}
        env = kinds[os.environ["PLANTED"]]()
        env.reset(seed)
        self.actions = iter(env.solution())

    def act(self, observation):
        return next(self.actions)

"""Envs as plain classes, played in this process with no OpenEnv."""

import math
import random
from types import MappingProxyType

import orjson

from rollmark.envs.ends import End
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.session import Fault, Session


def fields(required=None, **properties):
    return {"properties": properties, "required": list(properties)[:1] if required is None else required}


def one_of(*values):
    return {"type": "string", "enum": list(values)}


def reply(reward=0.0, done=False, **observation):
    return {"observation": observation, "reward": reward, "done": done}


class Refused(Exception):
    pass


class Env:
    """Three steps, of which `good` pays."""

    action = fields(move=one_of("good", "bad"))
    observation = fields()
    splits = MappingProxyType({})

    def reset(self, seed=None, **arguments):
        self.steps, self.random = 0, random.Random(seed)
        return reply(step=0, **self.start(**arguments))

    def start(self, **ignored):
        return {}

    def step(self, **action):
        self.steps += 1
        return reply(**{"done": self.steps == 3, "step": self.steps, **self.act(**action)})

    def act(self, move):
        return {"reward": float(move == "good")}


class BrokenTools(Env):
    """It lists its one tool, which never works."""

    action = fields(tool_name={"type": "string"}, arguments={"type": "object"})

    def act(self, type, **call):
        return {"tools": [{"name": "search"}]} if type == "list_tools" else {"error": "no API_KEY"}


class _Connection:
    deadline, retired = math.inf, False

    def __init__(self, env):
        self._env = env

    def reset(self, arguments):
        return self._call(self._env.reset, arguments)

    def step(self, action):
        return self._call(self._env.step, orjson.loads(action))

    def close(self):
        pass

    def _call(self, method, arguments):
        try:
            return method(**arguments)
        except Refused as refusal:
            raise Fault(End.INVALID_ACTION, str(refusal), fatal=False) from None
        except Exception as error:
            raise Fault(End.ENV_ERROR, repr(error)) from None


class Host(EnvHost):
    placement = "server"

    def __init__(self, spec, env):
        super().__init__(spec)
        self._env = env

    def schema(self):
        return {"action": self._env.action, "observation": self._env.observation}

    def connect(self):
        return _Connection(self._env())

    def session(self):
        return Session(self.connect)

    def ask_about_tasks(self, method, split=None):
        return {"list_splits": list(self._env.splits), "num_tasks": self._env.splits.get(split)}[method]

    def room(self, wanted):
        return wanted

    def close(self):
        pass

import importlib
import pickle
import sys

import pytest
from ray import cloudpickle

from rollmark.rollout.policies import CodePolicy
from rollmark.rollout.snapshot import pickled_for_driver, snapshot
from rollmark.rollout.warm.pool import _payload

AGENT = """
import dataclasses, enum, functools, pydantic, random, threading
from random import uniform
from numpy.random import rand
weights, rng, lock = [0], random.Random(0), threading.Lock()
def act(): return weights[0]
def draw(): return rng.random(), uniform(0, 1), rand()
@functools.cache
def large_model(): return object()
class Move(pydantic.BaseModel):
    move: int
def typed(): return large_model(), Move(move="1").model_dump()
def locked():
    with lock: return weights[0]
class Side(enum.Enum):
    LEFT = 0
class Base:
    weight = 0
@dataclasses.dataclass
class Agent(Base):
    side: Side = Side.LEFT
"""


@pytest.fixture
def agent(tmp_path, monkeypatch):
    (tmp_path / "own_agent.py").write_text(AGENT)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_agent")
    del sys.modules["own_agent"]
    assert not cloudpickle.list_registry_pickle_by_value()


def test_copies_of_a_modules_globals_and_classes_share_nothing(agent):
    copies = []
    for weight in (1, 2):
        agent.weights[0] = agent.Base.weight = weight
        copies.append(snapshot((agent.act, agent.Agent)))
    agent.weights[0] = agent.Base.weight = 3
    loaded = list(map(pickle.loads, copies))
    assert [(act(), kind().weight) for act, kind in loaded] == [(1, 1), (2, 2)]
    assert agent.Base.weight == 3


def test_a_modules_generator_does_not_repeat_itself_at_each_call(agent):
    copy = snapshot(agent.draw)
    assert not set(pickle.loads(copy)()) & set(pickle.loads(copy)())


def test_a_cached_function_stays_warm_and_a_pydantic_action_still_works(agent):
    assert pickle.loads(snapshot(agent.typed))() == (agent.large_model(), {"move": 1})


def test_extras_come_back_as_the_drivers_classes_and_leave_them_alone(agent):
    extra = pickled_for_driver(pickle.loads(snapshot(agent.Agent))())
    agent.Base.weight = 5
    assert pickle.loads(extra) == agent.Agent(agent.Side.LEFT)
    assert agent.Base.weight == 5


def test_a_module_that_cannot_be_copied_still_plays_and_is_named(agent, capsys):
    _, policy = pickle.loads(_payload(None, CodePolicy(agent.locked)))
    assert policy.code is agent.locked
    assert "the policy locked uses a module that cannot be copied" in capsys.readouterr().err

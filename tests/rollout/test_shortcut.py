"""The shortcut and the caches change no trajectory, whatever an env and a policy do."""

import math
import threading
from contextlib import AsyncExitStack
from copy import deepcopy
from datetime import timedelta
from enum import Enum
from functools import partial, reduce
from itertools import count
from typing import Any

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ConfigDict, Field, computed_field, field_serializer, model_validator

from rollmark.envs.exact_json import loads
from rollmark.envs.hosts.app_loader import import_openenv
from rollmark.envs.hosts.embedded import EmbeddedApp, EmbeddedConnection
from rollmark.envs.hosts.openenv_private import AppParts
from rollmark.envs.session import Session
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.rollout import episode, shortcut
from rollmark.rollout.episode import play_episode
from rollmark.rollout.policies import CodePolicy, RandomPolicy
from rollmark.rollout.shortcut import Shortcut
from rollmark.trajectories.trajectory import new_trajectory

import_openenv()
from openenv.core import env_server as openenv  # noqa: E402

pytestmark = pytest.mark.integration


class Side(Enum):
    LEFT = "left"


class Push(openenv.Action):
    push: int = Field(ge=0, le=1)
    side: Side = Side.LEFT
    notes: list[int] = []


class Counted(Push):
    """Validation that changes its input, and that gives another value each time."""

    ticket: int = Field(default_factory=lambda: next(tickets))

    @model_validator(mode="before")
    @classmethod
    def flip(cls, sent):
        sent["push"] = 1 - sent["push"]
        return sent


class Seen(openenv.Observation):
    value: Any = None
    got: list[Any] = []
    speed: float = 0.5
    truncated: bool = False


class Hidden(Seen):
    @field_serializer("value", when_used="json")
    def hide(self, value):
        return "hidden"


class Derived(Seen):
    model_config = ConfigDict(extra="allow")

    @computed_field
    def steps(self) -> int:
        return len(self.got)


class Dumped(Seen):
    def model_dump(self, **options):
        return {**super().model_dump(**options), "added": 1}


class Scripted:
    """It changes each action that it gets, and each observation after it has returned it."""

    def __init__(self, scripts, log):
        self.scripts, self.log, self.last = scripts, log, None
        log.append("made")

    def reset(self, seed):
        self.script = iter(deepcopy(self.scripts[seed % len(self.scripts)]))
        return self.observe([])

    def step(self, action):
        got = [action.model_dump(mode="json"), sorted(action.model_fields_set)]
        action.notes.append(1)
        action.metadata["used"] = True
        action.side = "left"
        action.push = 0
        return self.observe(got)

    def observe(self, got):
        if self.last:
            self.last.got.append("changed later")
        kind, fields = next(self.script, (Seen, {"value": 0, "done": True, "reward": 1.0}))
        if not issubclass(kind, Seen):
            raise kind("broken")
        reward = fields.pop("reward", None)
        self.last = kind(got=got, **fields)
        vars(self.last)["reward"] = reward  # as an env whose class allows any
        return self.last

    def close(self):
        self.log.append("closed")


def meddle(actions, observation):
    chosen = actions[len(repr(observation)) % len(actions)]
    observation.clear()
    return 1 / 0 if chosen == "bug" else chosen


def connect(scripts, action_class, spec, *, plain):
    global tickets
    tickets, log = count(), []
    app = EmbeddedApp(AppParts(partial(Scripted, scripts, log), action_class, Seen, True), AsyncExitStack())
    if plain:
        app.parse, app.replies.of = loads, app.replies._as_openenv_does
    return Session(partial(EmbeddedConnection, app, spec)), log


def played(scripts, action_class, actions, spec, *, plain):
    session, log = connect(scripts, action_class, spec, plain=plain)
    policy = CodePolicy(partial(meddle, actions)) if actions else RandomPolicy()
    start, quick = policy.load(spec, {}), None if plain else Shortcut(session, spec)
    for number in range(3 * len(scripts)):
        one = new_trajectory(spec, number, 0)
        try:
            play_episode(session, spec, start(number, {}), one, shortcut=quick)
        except UsageError as refusal:
            log.append(str(refusal))
        steps = one.observations, one.actions, one.rewards, one.env_rewards
        error = one.error and one.error.partition(":")[0]  # pydantic words it by the pass that failed
        log.append(repr((one.end, error, one.score, one.final_observation, steps)))
        assert not session.connection or session.connection.deadline == math.inf
    return log


def mostly(usual, *others):
    return st.integers(0, 5).flatmap(lambda roll: usual if roll else st.one_of(others))


DEEP = reduce(lambda inner, _: [inner], range(220), 0)
VALUES = mostly(
    st.floats(-9, 9) | st.integers() | st.text(max_size=4),
    st.lists(st.floats() | st.none(), max_size=3),
    st.sampled_from(
        [None, "null", "é" * 500, "\ud800", 2**70, DEEP, {1: (2,)}, timedelta(1), b"\xff", object]
    ),
)
REWARDS = mostly(
    st.floats(-9, 9) | st.integers(-9, 9) | st.none() | st.booleans(),
    st.sampled_from([math.nan, -math.inf, 1.7e308, 10**400, -0.0, "1", {"total": 1}]),
)
FIELDS = st.fixed_dictionaries(
    {"value": VALUES, "reward": REWARDS, "done": mostly(st.just(False), st.just(True))},
    optional={
        "speed": mostly(st.floats(allow_nan=False, allow_infinity=False), st.just(math.nan), st.just("fast")),
        "truncated": st.booleans(),
        "metadata": st.sampled_from([{"truncated": True}, {"error": "no data"}, {"action_mask": [1, 0]}]),
    },
)
STEPS = mostly(
    st.tuples(st.just(Seen), FIELDS),
    st.tuples(st.sampled_from([Hidden, Derived, Dumped, RuntimeError, SystemExit]), FIELDS),
    st.just((Derived, {"value": 1, "action_mask": [0, 1]})),
)
ACTIONS = mostly(
    st.sampled_from([{"push": 0}, {"push": 1}, {"push": 1, "notes": [7]}, {"push": 0, "side": "left"}]),
    st.sampled_from([{"push": 2}, {"push": math.nan}, {"push": object()}, {}, "bug"]),
)
LISTED = [{"push": 0}, {"push": 1}]
STEP = Seen, {"value": 1, "reward": 0.1}


@settings(max_examples=250)
@given(
    st.lists(st.lists(STEPS, max_size=6), min_size=1, max_size=3),
    st.sampled_from([Push, Counted]),
    st.none() | st.lists(ACTIONS, min_size=1, max_size=3),
    mostly(st.just(99), st.integers(1, 4)),
    mostly(st.just("sum"), st.just("last")),
)
@example([[STEP, STEP, (Seen, {"value": DEEP})]], Push, None, 99, "sum")
@example([[STEP], [STEP, STEP, (Seen, {"value": 1, "speed": math.nan})]], Push, None, 99, "sum")
@example([[STEP], [(Seen, {"value": 1, "done": True, "metadata": {"error": "x"}})]], Push, None, 99, "sum")
@example([[STEP, (Seen, {"value": 1, "done": True, "truncated": True})]], Push, None, 99, "sum")
@example([[STEP, *[(Seen, {"value": 1, "reward": 1.7e308})] * 2]], Push, None, 99, "sum")
def test_every_trajectory_equals_the_plain_one(scripts, action_class, actions, max_steps, rule):
    spec = load_spec(
        {"url": "http://env", "actions": LISTED, "max_steps": max_steps, "score": {"reduce": rule}}
    )
    play = partial(played, scripts, action_class, actions, spec)
    assert play(plain=False) == play(plain=True)


@pytest.fixture
def ordinary():
    """A session that has played once, and a function that plays on it."""
    spec = load_spec({"url": "http://env", "actions": LISTED, "step_timeout": 1e-6, "reset_timeout": 1e-6})
    session, _ = connect([[STEP] * 30], Push, spec, plain=False)

    def play(act=None):
        act, one = act or RandomPolicy().load(spec, {})(0, {}), new_trajectory(spec, 0, 0)
        play_episode(session, spec, act, one, shortcut=Shortcut(session, spec))
        return one

    play()
    return session, play


def test_an_ordinary_episode_is_never_handed_over(ordinary, monkeypatch):
    monkeypatch.delattr(episode, "_play_on")
    one = ordinary[1]()
    assert (one.end, len(one.actions)) == ("done", 30)
    assert min(one.reset_s, one.step_s) > 0


def test_the_envs_turns_have_a_deadline_and_the_policys_have_none(ordinary, monkeypatch):
    (session, play), hung, observe = ordinary, {"env": set(), "policy": set()}, Scripted.observe

    def note(turn, value):
        threading.Event().wait(1e-4)
        hung[turn].add(session.is_hung())
        return value

    monkeypatch.setattr(Scripted, "observe", lambda env, got: note("env", observe(env, got)))
    play()
    play(lambda seen: note("policy", {"push": 0}))
    assert hung == {"env": {True}, "policy": {False}}


def test_an_episode_that_grows_meets_the_same_limit(ordinary, monkeypatch):
    for module in (episode, shortcut):
        monkeypatch.setattr(module, "PIECE_BYTES", 1000)
    monkeypatch.setattr(episode, "MAX_EPISODE_BYTES", 3000)
    with pytest.raises(UsageError, match="limit of 1 GiB") as quick:
        ordinary[1]()
    monkeypatch.setattr(Shortcut, "is_open", lambda _: False)
    with pytest.raises(UsageError) as plain:
        ordinary[1]()
    assert str(quick.value) == str(plain.value)

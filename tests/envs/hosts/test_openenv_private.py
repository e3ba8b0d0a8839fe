"""The contract with OpenEnv's internals: what embedding relies on."""

import json
import math
import sys
from datetime import timedelta
from functools import partial
from typing import Any

import pytest
from fastapi import FastAPI
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ConfigDict, field_serializer

from rollmark.envs.hosts.app_loader import import_openenv
from rollmark.envs.hosts.openenv_private import take_apart
from rollmark.envs.replies import write_observation, write_rest

import_openenv()
from openenv.core import env_server as openenv  # noqa: E402

pytestmark = pytest.mark.integration


class Safe:
    SUPPORTS_CONCURRENT_SESSIONS = True


class Loose(openenv.Observation):
    value: Any = None


class Configured(Loose):
    model_config = ConfigDict(ser_json_timedelta="float", ser_json_inf_nan="constants")


class Customised(Loose):
    @field_serializer("value", when_used="json")
    def hide(self, value):
        return value and "hidden"


def test_a_plain_app_needs_no_openenv_to_be_told_apart(monkeypatch):
    monkeypatch.setitem(sys.modules, "openenv.core.env_server", None)
    assert take_apart(FastAPI()) is None


def test_an_app_gives_up_its_parts():
    factory = partial(Safe)
    parts = take_apart(openenv.create_app(factory, openenv.Action, Loose))
    assert (parts.factory, parts.action_class, parts.observation_class) == (factory, openenv.Action, Loose)
    assert parts.concurrent and not parts.single_threaded
    assert not take_apart(openenv.create_app(dict, openenv.Action, Loose)).concurrent


values = st.recursive(
    st.none() | st.floats() | st.integers(-9, 9) | st.text('aé"') | st.dates() | st.just(timedelta(1)),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers(0, 9) | st.text("ab"), inner)
    ),
    max_leaves=6,
)


@given(
    st.sampled_from([Loose, Configured, Customised]), values, st.sampled_from([None, 1, True, 0.5, math.inf])
)
def test_replies_equal_what_the_server_sends(kind, value, reward):
    observation = kind(value=value, reward=reward, metadata={"m": value} if value else {})
    sent = openenv.WSObservationResponse(data=openenv.serialize_observation(observation)).model_dump_json()
    with_nulls = partial(json.loads, parse_constant=lambda _: None)
    parts = openenv.serialize_observation(observation)
    reply = {
        "observation": json.loads(write_observation(parts["observation"])),
        **json.loads(write_rest(parts)),
    }
    assert with_nulls(json.dumps(reply)) == with_nulls(sent)["data"]
    assert reply["reward"] == reward

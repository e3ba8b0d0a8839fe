from enum import StrEnum
from random import Random
from typing import Annotated, Literal

import numpy as np
import orjson
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model

from rollmark.envs.actions import Actions
from rollmark.envs.gym.codec import SchemaCodec
from rollmark.envs.gym.observation_spaces import ObservationCode
from rollmark.envs.hosts.gym_app import values as gym_values
from rollmark.envs.json_schema import draw
from rollmark.envs.session import Fault, encode
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError

Colour = StrEnum("Colour", "red green blue")


class Point(BaseModel):
    x: float
    colour: Colour


def codec_for(action=bool, observation=float, samples=(0.0,), extra=None, **keys):
    action_fields = action if isinstance(action, dict) else {"a": action}
    observed = {"o": observation, **dict.fromkeys(extra or (), list)}
    model = create_model("A", **action_fields)
    schema = {
        "action": model.model_json_schema(),
        "observation": create_model("O", **observed).model_json_schema(),
    }
    observations = [{"o": sample, **(extra or {})} for sample in samples]
    return SchemaCodec(load_spec({"url": "http://env", **keys}), schema, observations), model


bounded_types = st.one_of(
    st.sampled_from([bool, Colour, Colour | None, Literal["only"], Literal[1, 5, "x"], float]),
    st.builds(lambda a, n: Annotated[int, Field(gt=a, le=a + n)], st.integers(-9, 9), st.integers(1, 99)),
    st.builds(lambda a, n: Annotated[float, Field(ge=a, lt=a + n)], st.floats(-1e3, 1e3), st.floats(0.1, 9)),
    st.integers(1, 4).map(lambda n: Annotated[list[float], Field(min_length=n, max_length=n)]),
    st.just(tuple[float, Annotated[float, Field(gt=0, lt=1)]]),
)
free_types = st.sampled_from(
    [
        str,
        int,
        list[str],
        Point,
        Point | int,
        Annotated[str, Field(min_length=20)],
        Annotated[int, Field(lt=-5)],
    ]
)


@given(st.dictionaries(st.sampled_from("abcd"), bounded_types, min_size=1), st.integers(0, 99))
def test_every_member_of_the_action_space_is_a_valid_action(fields, seed):
    codec, model = codec_for(fields)
    codec.action_space.seed(seed)
    action = orjson.loads(encode(codec.action(codec.action_space.sample())))
    model.model_validate(action)
    assert codec.unaction(action) in codec.action_space
    assert codec.action(codec.unaction(action)).keys() == fields.keys()


@given(st.dictionaries(st.sampled_from("abcd"), bounded_types | free_types, min_size=1), st.integers(0, 99))
def test_random_actions_are_valid(fields, seed):
    model = create_model("A", **fields)
    actions = Actions(load_spec("http://env"), {"action": model.model_json_schema()})
    assert model.model_validate(actions.random_player(Random(seed))({}))


@given(
    st.sampled_from(
        [
            (float | None, st.none() | st.floats(allow_nan=False, allow_infinity=False)),
            (Colour, st.sampled_from(["red", "blue"])),
            (str, st.text()),
            (list[str], st.lists(st.text())),
            (
                list[list[int]],
                st.lists(st.lists(st.integers(-9, 9), min_size=2, max_size=2), min_size=3, max_size=3),
            ),
            (
                Point | None,
                st.none() | st.fixed_dictionaries({"x": st.floats(0, 1), "colour": st.just("red")}),
            ),
        ]
    ),
    st.data(),
)
def test_every_observation_lands_in_the_space(case, data):
    kind, values = case
    codec, _ = codec_for(observation=kind, samples=[data.draw(values)], observe=["o"])
    assert codec.observation({"o": data.draw(values)}) in codec.observation_space


def test_observations_keep_their_values():
    codec, _ = codec_for(observation=Point, samples=[{"x": 0, "colour": "red"}])
    assert codec.observation({"o": {"x": 2.5, "colour": "blue"}}).tolist() == [2.5, 0, 0, 1]
    codec, _ = codec_for(observation=str, samples=["easy_001"], observe=["o"])
    names = [f"{level}_00{number}" for level in ("easy", "medium", "hard") for number in (1, 2)]
    assert len({codec.observation({"o": name}).tobytes() for name in names}) == 6


@pytest.mark.parametrize("value", [[None, float("nan")], [1.0, float("-inf")]])
def test_a_number_that_is_not_finite_is_a_fault(value):
    codec, _ = codec_for(observation=list[float], samples=[[1.0, 2.0]])
    with pytest.raises(Fault, match="a learner needs finite numbers"):
        codec.observation({"o": value})


def test_a_list_that_changes_its_length_is_a_fault():
    codec, _ = codec_for(observation=list[int], samples=[[], [1, 2]])
    with pytest.raises(Fault, match="3 numbers, not 2"):
        codec.observation({"o": [1, 2, 3]})


def test_legal_actions_bound_an_unbounded_integer_and_mask_it(capsys):
    codec, _ = codec_for(int, extra={"legal_actions": [0, 3]})
    assert codec.action_space == spaces.Discrete(4)
    assert codec.mask({"legal_actions": [1, 3]}).tolist() == [0, 1, 0, 1]
    assert codec.mask({"legal_actions": []}).tolist() == [1, 1, 1, 1]
    assert not capsys.readouterr().err
    assert [codec.mask({"legal_actions": [1, 9]}).tolist() for _ in range(2)] == [[0, 1, 0, 0]] * 2
    assert capsys.readouterr().err.count("goes beyond the 4 actions") == 1


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ({"action": str}, r"actions: \[\{a: VALUE\}"),
        ({"action": int}, r"actions: \[\{a: VALUE\}"),
        ({"observation": str, "samples": ["hi"]}, r"observe: \[o\]"),
        ({"observe": ["oo"]}, "did you mean 'o'"),
    ],
)
def test_what_cannot_be_worked_out_names_the_line_to_add(arguments, line):
    with pytest.raises(UsageError, match=line):
        codec_for(**arguments)


gym_spaces = st.recursive(
    st.sampled_from(
        [
            spaces.Discrete(3, start=-1),
            spaces.Box(-1, 1, (2, 3)),
            spaces.Box(0, 255, (4, 4, 3), np.uint8),
            spaces.Box(-np.inf, np.inf, (600,), np.float64),
            spaces.MultiDiscrete([2, 5]),
            spaces.MultiBinary(3),
        ]
    ),
    lambda inner: st.tuples(inner, inner).map(spaces.Tuple) | inner.map(lambda one: spaces.Dict(key=one)),
    max_leaves=3,
)


def test_a_named_mask_is_no_input_and_one_that_cannot_be_applied_says_why():
    codec, _ = codec_for(Colour, extra={"open": ["red"]}, mask="open")
    assert (codec.mask({"open": ["blue"]}).tolist(), codec.unused_mask) == ([0, 0, 1], "")
    assert codec_for(int, extra={"open": [0, 3]}, mask="open")[0].observation_space.shape == (1,)
    codec, _ = codec_for(Colour, extra={"legal_moves": ["e2e4"]})
    assert codec.unused_mask == "legal_moves holds 'e2e4', which is no value of a"
    codec, _ = codec_for({"a": Colour, "b": float}, extra={"legal_moves": ["red"]})
    assert not codec.has_mask
    assert "needs Discrete actions, and these are Dict" in codec.unused_mask


@given(gym_spaces, st.integers(0, 99))
def test_gymnasium_values_survive_json(space, seed):
    space.seed(seed)
    value = space.sample()
    back = gym_values.from_json(space, orjson.loads(encode(gym_values.to_json(value))))
    assert back in space
    assert np.array_equal(spaces.flatten(space, back), spaces.flatten(space, value))
    assert gym_values.from_json(space, draw(gym_values.schema_of(space), Random(seed))) in space


scalars = (
    st.floats(allow_nan=False, allow_infinity=False)
    | st.integers(-(2**63), 2**63)
    | st.booleans()
    | st.none()
)


@given(scalars, st.lists(scalars, min_size=2, max_size=2))
def test_any_numbers_are_observed_as_finite_float32(one, two):
    code = ObservationCode(load_spec("gym:CartPole-v1"), {}, [{"a": 1, "b": [1, 2]}])
    largest = float(np.finfo(np.float32).max)
    wanted = [0 if value is None else max(-largest, min(largest, value)) for value in [one, *two]]
    assert code.encode({"a": one, "b": two}).tolist() == pytest.approx(np.float32(wanted).tolist())

from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from rollmark import make_env
from rollmark.diagnostics.check.run import check
from rollmark.envs.actions import Actions
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from tests.envs.support import quirky

Three = Annotated[int, Field(ge=0, le=2)]
Side = Literal["left", "right"]
DOORS = "tests.envs.gym.doors:Doors-v0"


class Hints(BaseModel):
    free: list[int]
    text: str


def actions_for(fields, observed, **keys):
    schema = {
        "action": create_model("A", **fields).model_json_schema(),
        "observation": create_model("O", **observed).model_json_schema(),
    }
    return Actions(load_spec({"url": "http://env", **keys}), schema)


def played(actions, observation):
    act = actions.random_player(Random(0))
    return {tuple(act(observation).values()) for _ in range(100)}


@pytest.mark.parametrize(
    ("fields", "name", "mask", "legal"),
    [
        ({"move": str}, "legal_moves", ["e2e4", "d2d4"], {("e2e4",), ("d2d4",)}),
        ({"a": Three}, "legal_actions", [0, 1], {(0,), (1,)}),
        ({"a": Three}, "action_mask", [0, 1, 1], {(1,), (2,)}),
        ({"a": Three}, "valid_actions", [True, False, False], {(0,)}),
        ({"a": Three}, "legal_actions", [], {(0,), (1,), (2,)}),
        ({"a": Three}, "open", [0, 1], {(0,), (1,)}),
        ({"a": Three}, "open", [0, 0, 1], {(2,)}),
        ({"a": int}, "open", {"4": True, "5": False}, {(4,)}),
        ({"a": Side}, "side_mask", [0, 1], {("right",)}),
        ({"a": bool}, "legal_actions", [True], {(True,)}),
        ({"a": Side, "b": Three}, "legal_actions", ["left"], {("left", 0), ("left", 1), ("left", 2)}),
        ({"a": Side, "b": Three}, "legal_actions", [{"a": "right", "b": 1}], {("right", 1)}),
        ({"row": int, "column": int}, "legal_moves", [[4, 7]], {(4, 7)}),
        ({"a": Side, "b": Three}, "action_mask", [[0, 0, 1], [1, 0, 0]], {("left", 2), ("right", 0)}),
    ],
)
def test_random_play_takes_every_legal_action_and_no_other(fields, name, mask, legal):
    named = {"mask": name} if name in ("open", "side_mask") else {}
    assert played(actions_for(fields, {name: type(mask)}, **named), {name: mask}) == legal


@pytest.mark.parametrize("name", ["hints.free", "observation.hints.free"])
def test_a_mask_may_be_nested(name):
    assert played(actions_for({"a": Three}, {"hints": Hints}, mask=name), {"hints": {"free": [2]}}) == {(2,)}


def test_a_mask_can_be_switched_off():
    actions = actions_for({"a": Three}, {"legal_actions": list}, mask=False)
    assert len(played(actions, {"legal_actions": [2]})) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hint", "does not send; did you mean 'hints'"),
        ("hints.shut", r"does not send \(it sends free, text\)"),
        ("hints.text", "whose type is string"),
        ("loose.free", "'loose.free', which it does not send"),
    ],
)
def test_a_mask_that_names_no_list_is_an_error(name, message):
    with pytest.raises(UsageError, match=message):
        played(actions_for({"a": Three}, {"hints": Hints, "loose": dict}, mask=name), {"loose": {}})


@pytest.mark.integration
@pytest.mark.parametrize(
    ("kwargs", "keys"),
    [
        ({}, {}),
        ({"key": "legal_moves", "form": "values", "first": -2}, {}),
        ({"key": "method"}, {}),
        ({"key": "open"}, {"mask": "open"}),
        ({}, {"actions": [{"action": door} for door in (5, 4, 3, 2, 1, 0)]}),
    ],
)
def test_a_gymnasium_envs_mask_is_found_wherever_it_is_kept(kwargs, keys):
    with make_env({"gym": DOORS, "kwargs": kwargs, **keys}) as env:
        env.reset(seed=0)
        steps = [env.step(env.action_space.sample(env.action_masks().astype("int8"))) for _ in range(5)]
    assert steps[-1][4].get("score") == 5


@pytest.mark.integration
def test_check_keeps_to_the_mask_and_fails_on_a_wrong_name():
    def finding(name, spec):
        return next(one for one in check(spec, "embedded").findings if one.name == name)

    assert finding("step", load_spec({"gym": DOORS})).status == "ok"
    assert "is shut" in finding("step", load_spec({"gym": DOORS, "mask": False})).detail
    assert "did you mean 'legal_actions'" in finding("start", quirky(mask="legal_action")).detail
    with pytest.raises(UsageError, match="neither its info nor its observation"):
        finding("start", load_spec({"gym": DOORS, "mask": "open"}))

import pytest
from fastapi import FastAPI
from pydantic import create_model

from rollmark.envs.episode import was_truncated
from rollmark.envs.hosts.plain_http.routes import Routes, as_reply
from rollmark.envs.session import Fault


def test_a_field_named_action_is_not_taken_for_the_whole_action():
    app, body = FastAPI(), create_model("Step", action=(int, ...))

    @app.post("/step")
    def step(request: body, task_id: str): ...

    routes = Routes(app.openapi())
    assert routes.schema({})["action"]["properties"].keys() == {"action"}
    ids = routes.episode_ids({"task_id": "easy", "seed": 1}, as_reply({}, is_step=False))
    assert routes.step_request({"action": 2}, ids) == ({"task_id": "easy"}, {"action": 2})


def test_the_published_schema_adds_choices_and_bounds_to_the_declared_fields():
    app, body = FastAPI(), create_model("Step", verb=(str, ...), amount=(int, 0), note=(str, ""))

    @app.post("/step")
    def step(request: body): ...

    described = {
        "verb": {"type": "string", "enum": ["buy", "sell"]},
        "amount": {"type": "integer", "maximum": 9, "default": 5},
        "note": {"type": "integer", "enum": [1]},
        "removed": {"type": "string"},
    }
    schema = Routes(app.openapi()).schema({"action": {"properties": described}, "observation": {}, "v": 1})
    fields = schema["action"]["properties"]
    assert (schema.keys(), fields.keys()) == ({"action", "observation"}, {"verb", "amount", "note"})
    assert fields["verb"]["enum"] == ["buy", "sell"]
    assert (fields["amount"]["maximum"], fields["amount"]["default"]) == (9, 0)
    assert "enum" not in fields["note"]


@pytest.mark.parametrize(
    ("answer", "observation", "reward", "done"),
    [
        ({"observation": {"x": 1, "reward": 2, "done": True}}, {"x": 1, "reward": 2, "done": True}, 2, True),
        ({"observation": {"done": True}, "reward": 1, "done": False}, {"done": True}, 1, False),
        ({"state": {"x": 1}, "fuel": 3, "reward": 0}, {"state": {"x": 1}, "fuel": 3}, 0, False),
        ({"observation": "a room", "reward": {"value": 1}}, {"observation": "a room"}, {"value": 1}, False),
        ([{"x": 1}, 0.5, True, False, {}], {"x": 1}, 0.5, True),
    ],
)
def test_shapes_of_a_reply(answer, observation, reward, done):
    assert as_reply(answer, is_step=True) == {"observation": observation, "reward": reward, "done": done}


@pytest.mark.parametrize(
    ("answer", "truncated"),
    [
        ([{"x": 1}, 0.5, False, True, {}], True),
        ([{"x": 1}, 0.5, True, True, {}], False),
        ([{"x": 1}, 0.5, True, {"TimeLimit.truncated": True}], True),
        ({"observation": {"x": 1}, "reward": 0, "done": True, "truncated": True}, True),
        ({"observation": {"x": 1}, "reward": 0, "done": True, "info": {"truncated": True}}, True),
        ({"x": 1, "reward": 0, "terminated": False, "truncated": 1}, True),
        ({"x": 1, "reward": 0, "done": True, "truncated": False}, False),
    ],
)
def test_an_episode_that_was_cut_off_is_told_from_one_that_ended(answer, truncated):
    reply = as_reply(answer, is_step=True)
    assert (reply["done"], was_truncated(reply)) == (True, truncated)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"error": "call reset first"}, "call reset first"),
        ({"status": "ok"}, "neither `reward` nor `done`"),
        (None, "neither `reward` nor `done`"),
        ({"reward": 1, "done": "false"}, "neither true nor false"),
    ],
)
def test_what_is_no_step_is_the_envs_error_and_not_a_reward_of_zero(answer, cause):
    with pytest.raises(Fault, match=cause) as raised:
        as_reply(answer, is_step=True)
    assert raised.value.end == "env_error"

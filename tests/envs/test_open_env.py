import math
import os
import traceback

import pytest
from pydantic import BaseModel

from rollmark import EnvError, UsageError, open_env
from rollmark.envs.hosts.nulls import restore_nans
from rollmark.envs.json_schema import resolved
from tests.envs.support import LEFT, QUIRKY, RIGHT, quirky

pytestmark = pytest.mark.integration

SOURCE = [line.strip() for line in (QUIRKY / "quirks.py").read_text().splitlines()]


@pytest.mark.parametrize("placement", ["embedded", "server"])
def test_an_exception_is_named_with_its_line_and_a_reset_starts_afresh(placement):
    line = SOURCE.index('raise RuntimeError("the floor gave way")') + 1
    with open_env(quirky(), placement=placement) as env:
        env.reset(quirk="raises")
        assert env.step({**RIGHT, "note": "any text at all"}).reward == 1
        with pytest.raises(EnvError) as raised:
            env.step(LEFT)
        assert str(raised.value) == f"RuntimeError: the floor gave way (quirks.py:{line})"
        assert raised.value.end == "env_error"
        assert ("in misbehave" in "".join(traceback.format_exception(raised.value))) == (
            placement == "embedded"
        )
        with pytest.raises(UsageError, match=r"call reset\(\)"):
            env.step(LEFT)
        assert env.reset(start=2).observation["position"] == 2
        with pytest.raises(EnvError, match=r"refused.*move") as raised:
            env.step({"move": "up"})
        assert (raised.value.end, env.step(RIGHT).done) == ("invalid_action", True)
    with pytest.raises(UsageError, match="closed"):
        env.reset()


def test_a_gym_env_says_when_it_was_cut_off_and_keeps_its_variables():
    spec = {"gym": "CartPole-v1", "kwargs": {"max_episode_steps": 1}, "env_vars": {"POLE": "long"}}
    with open_env(spec) as env:
        env.reset(seed=0)
        result = env.step({"action": 0})
        assert (result.done, result.truncated, "POLE" in os.environ) == (True, True, False)


def test_a_null_that_the_schema_does_not_allow_was_not_finite():
    class View(BaseModel):
        reward: float
        speeds: list[float]
        parts: dict[str, float]
        grade: float | None
        sloppy: float = None

    observation = {"speeds": [1.0, None], "parts": {"a": None}, "grade": None, "sloppy": None}
    reply, other = {"observation": observation, "reward": None}, {"observation": {}, "reward": None}
    for one in (reply, other):
        restore_nans(one, resolved(View.model_json_schema()))
    nan = math.nan
    restored = {"speeds": [1.0, nan], "parts": {"a": nan}, "grade": None, "sloppy": None}
    assert repr(reply) == repr({"observation": restored, "reward": nan})
    assert other["reward"] is None

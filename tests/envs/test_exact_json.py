import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from rollmark.envs.exact_json import dumps, dumps_any, loads
from rollmark.envs.session import Fault, encode
from rollmark.envs.spec import load_spec

values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-(2**80), 2**80) | st.text() | st.just("null"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


class Push(BaseModel):
    force: float


@given(values)
def test_no_value_changes(value):
    for data in (dumps(value), dumps_any(value)):
        assert repr(loads(data)) == repr(json.loads(data)) == repr(value)


def test_numpy_values_and_models_keep_what_is_not_finite():
    action = {1: np.array([np.inf, 0.5], np.float32), "push": Push(force=-np.inf), "n": np.float64("nan")}
    assert encode(action) == b'{"1":[Infinity,0.5],"push":{"force":-Infinity},"n":NaN}'


@pytest.mark.parametrize("value", [object(), "\ud800"], ids=["object", "surrogate"])
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(Fault, match="the action is not JSON"):
        encode({"move": value})


def test_a_specs_arguments_keep_their_values(tmp_path):
    (path := tmp_path / "env.yaml").write_text(f"url: http://env\ntasks: [{{limit: .inf, key: {2**70}}}]")
    assert load_spec(path).tasks == [{"limit": float("inf"), "key": 2**70}]

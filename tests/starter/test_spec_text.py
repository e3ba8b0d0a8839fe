import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmark.starter.spec_text import spec_text

VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.dictionaries(st.text(), VALUES | st.lists(VALUES), max_size=3), max_size=3),
    st.text(),
    st.text(),
)
def test_whatever_an_env_sends_reads_back_the_same(actions, path, comment):
    keys = {"path": path, "actions": actions}

    assert yaml.safe_load(spec_text(keys, {"actions": f"{comment}\nurl: elsewhere"})) == keys

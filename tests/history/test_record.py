from datetime import UTC, datetime, timedelta, timezone

from hypothesis import given
from hypothesis import strategies as st

from rollmark.history.record import Attempt, MetricRule, Phase, Record, Source
from rollmark.history.run import run_of_record
from rollmark.history.store.store import open_store
from tests.history.support import record

text = st.text(max_size=8)
number = st.floats(allow_nan=False, allow_infinity=False)
zones = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30))])
times = st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1), timezones=zones)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | number | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=6,
)
attempts = st.builds(
    Attempt,
    started_at=times,
    reason=st.none() | text,
    phases=st.lists(st.builds(Phase, seconds=number), max_size=2),
)
records = st.builds(
    Record,
    id=st.uuids().map(str),
    name=st.text(min_size=1),
    timeout=number,
    started_at=times,
    finished_at=times,
    source=st.builds(Source, commit=st.none() | text, branch=st.none() | text),
    attempts=st.lists(attempts, max_size=2),
    metrics=st.dictionaries(text, st.none() | number, max_size=3),
    metric_rules=st.dictionaries(text, st.builds(MetricRule, unit=text, min=number), max_size=2),
    result=st.none() | st.dictionaries(text, anything, max_size=3),
)


@given(records)
def test_any_record_survives_the_store_and_its_index(tmp_path_factory, one):
    store = open_store(str(tmp_path_factory.mktemp("store")))
    store.put_record(one)
    assert store.records(one.name) == [one]
    from_the_record, from_the_index = list(store.runs_by_test()), list(store.runs_by_test())
    assert from_the_record == from_the_index == [[run_of_record(one)]]


def test_what_json_cannot_hold_does_not_cost_the_record(store):
    store.put_record(record(value=float("nan"), reason="bad \udcff byte", result={"loss": float("inf")}))
    [stored] = store.records()
    assert (stored.metrics, stored.reason, stored.result) == ({"speed": None}, "bad ? byte", {"loss": None})


def test_a_result_too_deep_to_read_back_is_left_out(store):
    result = {}
    for _ in range(300):
        result = {"inner": result}
    store.put_record(record(result=result))
    [stored] = store.records()
    assert (stored.result, stored.metrics) == (None, {"speed": 100})
    assert "nested too deeply" in stored.notes[0]

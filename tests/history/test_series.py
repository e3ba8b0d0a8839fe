"""What makes a point of a series, and in which order and unit."""

import pytest

from rollmark import load_history
from rollmark.history import decisions
from rollmark.history.detection.alarms import worst_first
from rollmark.history.evidence import Evidence
from rollmark.history.record import MetricRule, Source
from rollmark.history.regressions import find_regressions
from rollmark.history.series import read_histories
from rollmark.history.units import convert
from tests.history.support import FIRST_NIGHT, assess, fill, fill_with_regression, gate_at, record, steady

HOUR = 3600


def assessments(store):
    return [one for history in read_histories(store) for one in assess(history)]


def commit(name, hours=None, depth=None):
    """Made `hours` after a moment long before the first night."""
    made = None if hours is None else FIRST_NIGHT.timestamp() + (hours - 1000) * HOUR
    return Source(commit=name, branch="main", commit_time=made, commit_depth=depth)


def order_of(store, *sources):
    for night, source in enumerate(sources):
        store.put_record(record(night=night, value=night, source=source))
    return assessments(store)[0].series.values


def test_reruns_of_an_old_commit_do_not_close_an_alarm(store):
    records = fill_with_regression(store)
    fill(store, steady(10), start=15, source=records[11].source, metric_rules={})
    fill(store, [80], start=25)
    [alarm] = gate_at(store, 25).alarms
    assert [run.commit for run in alarm.bounds] == [one.source.commit for one in records[11:13]]
    decisions.accept(store, "perf", None, None, "a larger model")
    assert gate_at(store, 25).verdict == "ready"
    assert load_history(store.location)["time"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        pytest.param([("a", 1, 1), ("c", 3, 3), ("b", 2, 2)], [0, 2, 1], id="an old commit's first run"),
        pytest.param([("a", 1), ("c", 3), ("b", 2)], [0, 2, 1], id="shallow"),
        pytest.param([("b", 1, 2), ("a", 1, 1)], [1, 0], id="made in one second"),
        pytest.param([("a", 1, 9), ("b", 2, 5)], [0, 1], id="squashed"),
        pytest.param([("a", 5, 1), ("b", 2, 2)], [0, 1], id="a slow clock"),
        pytest.param([("a", 9000), ("b", 1010)], [0, 1], id="dated next year, shallow"),
        pytest.param([("a",), ("b", 1, 1), ("c",)], [0, 1, 2], id="records without dates"),
        pytest.param([("a",), ("b",), ("a",)], [0, 2, 1], id="seen before"),
        pytest.param([("a",), (None,), ("a",), (None,)], [0, 1, 2, 3], id="no commit"),
    ],
)
def test_runs_are_in_commit_order_where_that_is_known(store, sources, expected):
    assert order_of(store, *(commit(*source) for source in sources)) == expected


def repeat(store, night, values):
    records = [
        record(night=night + at / 100, value=value, run_id=f"run-{night}") for at, value in enumerate(values)
    ]
    for one in records:
        store.put_record(one)
    return records


def test_the_repeats_of_one_run_are_one_night(store):
    fill(store, steady(12))
    records = repeat(store, 12, [80, 10, 81])
    [found] = assessments(store)
    assert (found.state, found.series.values[-1], len(found.series.runs)) == ("warning", 80, 13)
    assert list(load_history(store.location)["value"])[-3:] == [80, 10, 81]
    decisions.exclude(store, records[1].id, "a noisy neighbour")
    assert assessments(store)[0].series.values[-1] == 80.5
    repeat(store, 13, [80] * 3)
    last = repeat(store, 14, [80] * 3)[-1]
    decisions.accept(store, "perf", None, None, "a larger model")
    decisions.exclude(store, last.id, "a duplicate")
    assert [alarm.shift.outcome for alarm in assessments(store)[0].alarms] == ["accepted"]


def in_unit(unit):
    return {"metric_rules": {"speed": MetricRule(unit=unit, direction="lower")}}


def test_a_new_unit_is_converted_and_so_is_an_accepted_level(store):
    fill(store, steady(12, 990), **in_unit("ms"))
    fill(store, steady(3, 2), start=12, **in_unit("s"))
    [alarm] = decisions.accept(store, "perf", None, None, "a larger model")
    assert (alarm.before, alarm.level) == pytest.approx((0.99, 2), rel=0.01)
    fill(store, steady(3, 2000), start=15, **in_unit("ms"))
    fill(store, steady(3, 2000), start=18, **in_unit(None))
    [found] = assessments(store)
    assert (found.state, found.series.rule.unit, found.findings.baselines[15].level) == ("ok", "ms", 2000)


def test_a_unit_that_cannot_be_converted_starts_another_series(store):
    fill(store, steady(12), **in_unit("steps/s"))
    fill(store, steady(3, 2), start=12, **in_unit("episodes/s"))
    series = [one.series for one in assessments(store)]
    assert [(one.rule.unit, len(one.runs), one.superseded, one.former_unit) for one in series] == [
        ("steps/s", 12, True, None),
        ("episodes/s", 3, False, "steps/s"),
    ]
    [note] = [note.text for note in find_regressions(Evidence(store), None, None).notes]
    assert note.endswith("since steps/s cannot be converted to episodes/s")


@pytest.mark.parametrize(
    ("value", "unit", "to", "expected"),
    [
        (990, "ms", "s", 0.99),
        (2, "Minutes", "µs", 1.2e8),
        (2, "GiB", "MiB", 2048),
        (120, "steps/min", "step per second", 2),
        (5, "ms/step", "s/step", 0.005),
        (50, "%", "share", 0.5),
        (1, "MB/s", "Mb/s", None),
        (1, "s", "steps/s", None),
        (1e308, "h", "ns", None),
    ],
)
def test_conversions(value, unit, to, expected):
    assert convert(value, unit, to) == expected


def test_accept_closes_every_step_and_stores_the_level_that_it_shows(store):
    fill(store, steady(20) + steady(10, 90) + steady(4, 30) + [5])
    first, second = decisions.accept(store, "perf", None, None, "a larger model")
    assert (round(first.level), round(second.level)) == (90, 30)
    assert [(one.level, one.unit) for one in store.decisions()] == [(second.level, "steps/s")]
    fill(store, [5, 5], start=35)
    [alarm] = assessments(store)[0].open_alarms
    assert (alarm.first.commit[:8], alarm.shift.before, alarm.shift.after) == (
        "c0ffee34",
        second.level,
        5,
    )


def test_alarms_rank_by_their_factor_in_either_direction(store):
    for name, before, after in [("a", 100, 97), ("b", 100, 250), ("c", 100, 30), ("d", 100, 0), ("e", 0, 1)]:
        rules = in_unit("s") if after > before else {}
        fill(store, [before] * 9 + [after], name, **rules)
    ranked = worst_first(alarm for one in assessments(store) for alarm in one.open_alarms)
    assert [alarm.series.test for alarm in ranked] == list("dcbea")


def test_alarms_of_one_size_rank_by_name_whatever_their_last_digits(store):
    for name, before in [("c", 0.5734), ("a", 0.3958), ("d", 0.2182), ("b", 0.7)]:
        fill(store, [before] * 9 + [before * 0.9], name)
    ranked = worst_first(alarm for one in assessments(store) for alarm in one.open_alarms)
    assert [alarm.series.test for alarm in ranked] == list("abcd")

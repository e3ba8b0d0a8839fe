"""A stress test's series, when its runs held different numbers of sessions."""

import pytest

from rollmark.diagnostics.stress import Level, StressReport, report_stress
from rollmark.history import decisions
from tests.history.support import gate_at, record, reported, steady


@pytest.fixture
def stress_nights(store, tmp_path):
    """Adds nights, and returns the verdict on the last. A step takes `slower` ms for each session."""
    nights = []

    def level(sessions, factor):
        latencies = [sessions * factor] * 3
        return Level(sessions, 99, 1000 / factor, *latencies, 0, None, 50 + sessions, 0, 0, None, None, None)

    def add(count, held, slower=1, slower_from=1):
        loads = [load for load in (1, 2, 4, 8, 16) if load < held] + [held]
        for noise in steady(count, 1):
            levels = [level(load, noise * (slower if load >= slower_from else 1)) for load in loads]
            fields = reported(tmp_path, report_stress, StressReport("env", "server", levels))
            nights.append(store.put_record(record("stress", len(nights), **fields)))
        return gate_at(store, len(nights) - 1)

    return add


def alarms(gate):
    return {alarm.series.title: round(alarm.share, 1) for alarm in gate.alarms}


def test_holding_fewer_sessions_is_no_gain_and_holding_more_again_is_no_loss(stress_nights):
    stress_nights(12, held=16)
    gate = stress_nights(10, held=4)
    assert list(alarms(gate)) == ["sessions_held"]
    assert [one.series.metric for one in gate.watched if one.changes] == ["sessions_held"]
    assert stress_nights(10, held=16).verdict == "ready"


@pytest.mark.parametrize(("before", "after", "shared"), [(16, 4, 4), (4, 16, 4), (16, 6, 4)])
def test_a_slowdown_is_seen_at_the_highest_load_that_both_held(stress_nights, before, after, shared):
    stress_nights(12, held=before)
    assert alarms(stress_nights(3, held=after, slower=1.2))[f"p95_ms at {shared} sessions"] == 0.2


def test_more_sessions_alone_raise_no_alarm(stress_nights):
    stress_nights(12, held=4)
    assert [stress_nights(1, held=16).verdict for _ in range(10)] == ["ready"] * 10


def test_a_lower_load_closes_no_alarm_but_an_acceptance_does(store, stress_nights):
    stress_nights(12, held=16)
    stress_nights(3, held=16, slower=2, slower_from=16)
    assert alarms(stress_nights(4, held=14))["p95_ms at 16 sessions"] == 1
    decisions.accept(store, "stress", None, None, "a smaller server")
    assert stress_nights(4, held=14).verdict == "ready"


def test_a_level_that_was_accepted_at_one_load_is_not_expected_at_another(store, stress_nights):
    stress_nights(12, held=16)
    stress_nights(3, held=4, slower=1.2)
    decisions.accept(store, "stress", None, None, "a smaller server")
    stress_nights(3, held=4, slower=1.2)
    gate = stress_nights(3, held=4, slower=1.8)
    assert alarms(gate)["p95_ms at 4 sessions"] == 0.5

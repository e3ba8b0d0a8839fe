"""What the gate says when a series moves to other hardware, or ends."""

from datetime import timedelta

import pytest

from rollmark.history import decisions
from rollmark.history.evidence import Evidence
from rollmark.history.importing.importer import import_files
from rollmark.history.record import MetricRule
from rollmark.history.regressions import find_regressions
from tests.history.support import FIRST_NIGHT, fill, fill_with_regression, gate_at, steady
from tests.history.test_gate import SMALL, notes, said

RESTARTED = ("unproven", [("perf", "restarted")])
READY = ("ready", [])


@pytest.mark.parametrize("nights", [1, 7, 8, 13])
def test_half_the_speed_on_new_hardware_is_not_ready(store, nights):
    fill(store, steady(12))
    fill(store, steady(nights, 50), start=12, hardware="m7")
    gate = gate_at(store, 11 + nights)
    assert said(gate) == RESTARTED
    assert "speed (m7)" in gate.reasons[0].text
    assert "worse than 99.9" in gate.reasons[0].text or "worse than 100" in gate.reasons[0].text


@pytest.mark.parametrize(
    ("level", "rule"), [(100, {}), (150, {}), (50, {"direction": "lower"}), (80, {"min_change": 0.3})]
)
def test_a_restart_that_is_no_worse_is_only_a_note(store, level, rule):
    rules = {"speed": MetricRule(**{"direction": "higher"} | rule)}
    fill(store, steady(12), metric_rules=rules)
    fill(store, steady(3, level), start=12, hardware="m7", metric_rules=rules)
    assert said(gate := gate_at(store, 14)) == READY
    assert "perf restarted its series of speed (m7)" in notes(gate)


def test_levels_are_compared_in_one_unit(store):
    fill(store, steady(12, 900), metric_rules={"speed": MetricRule(direction="lower", unit="ms")})
    fill(store, [2], start=12, hardware="m7", metric_rules={"speed": MetricRule(direction="lower", unit="s")})
    assert said(gate_at(store, 12)) == RESTARTED


def test_accepting_a_restart_takes_that_level_and_no_lower_one(store):
    fill(store, steady(12))
    fill(store, [50], start=12, hardware="m7")
    [restart] = decisions.accept(store, "perf", None, None, "cheaper machines")
    assert (restart.level, said(gate_at(store, 12))) == (50, READY)
    fill(store, [20, 20], start=13, hardware="m7")
    assert said(gate_at(store, 14)) == RESTARTED


def test_renaming_master_to_main_keeps_the_alarm(store):
    fill_with_regression(store, branch="master")
    fill(store, [80], start=15)
    assert said(gate_at(store, 15)) == ("blocked", [("perf", "regressed")])
    decisions.accept(store, "perf", None, "main", "a larger model")
    assert said(gate_at(store, 15)) == READY


def test_a_collapse_on_new_hardware_is_not_hidden_by_a_young_series(store):
    fill(store, steady(3))
    fill(store, [0], start=3, hardware="m7")
    assert said(gate_at(store, 3)) == RESTARTED


def test_two_moves_hide_no_more_than_one(store):
    fill(store, steady(12))
    fill(store, steady(8, 50), start=12, hardware="m6")
    fill(store, [50], start=20, hardware="m7")
    assert said(gate_at(store, 20)) == RESTARTED


def test_an_alarm_outlasts_a_move_for_a_time_and_then_is_still_mentioned(store):
    fill_with_regression(store)
    fill(store, steady(13, 80), start=15, hardware="m7")
    assert said(gate_at(store, 27)) == ("blocked", [("perf", "regressed"), ("perf", "restarted")])
    fill(store, [80], start=28, hardware="m7")
    assert said(gate := gate_at(store, 28)) == READY
    assert "perf no longer measures speed (m5), where an alarm of -19.9% never closed" in notes(gate)
    assert "perf restarted its series of speed (m7) at 80" in notes(gate)


def test_a_level_that_was_accepted_on_the_old_hardware_carries_over(store):
    fill_with_regression(store)
    decisions.accept(store, "perf", None, None, "a larger model")
    fill(store, [80], start=15, hardware="m7")
    assert said(gate_at(store, 15)) == READY


@pytest.mark.parametrize(
    "other", [{"smoke": True}, {"cluster": SMALL}, {"branch": "feature", "hardware": "m7"}]
)
def test_runs_that_do_not_count_retire_no_alarm(store, other):
    fill_with_regression(store)
    fill(store, steady(70), start=15, **other)
    assert gate_at(store, 84).verdict == "blocked"


def test_kinds_of_hardware_that_take_turns_each_keep_their_baseline(store):
    for night, value in enumerate(steady(20)):
        fill(store, [value / 2 if night % 2 else value], start=night, hardware=f"m{night % 2}")
    assert (said(gate := gate_at(store, 19)), gate.restarts) == (READY, [])


VANISHED = ("unproven", [("perf", "vanished")])


@pytest.mark.parametrize("nights", [1, 30])
def test_a_metric_that_is_no_longer_reported_is_not_ready_until_that_is_accepted(store, nights):
    fill(store, steady(12))
    fill(store, [1] * nights, start=12, metrics={"renamed": 60})
    gate = gate_at(store, 11 + nights)
    assert (said(gate), gate.watched[0].state) == (VANISHED, "gone")
    assert gate.reasons[0].text.startswith("has not reported speed (m5) since 2026-01-12")
    decisions.accept(store, "perf", "speed", None, "it was renamed")
    fill(store, [1], start=12 + nights, metrics={})
    assert said(gate_at(store, 12 + nights)) == READY


def test_dropping_a_metric_does_not_close_its_alarm(store):
    fill_with_regression(store)
    fill(store, [1] * 30, start=15, metrics={})
    assert said(gate_at(store, 44)) == ("blocked", [("perf", "regressed"), ("perf", "vanished")])
    decisions.accept(store, "perf", None, None, "it is measured elsewhere")
    assert said(gate_at(store, 44)) == READY


@pytest.mark.parametrize("other", [{"smoke": True}, {"cluster": SMALL}, {"status": "infra_error"}])
def test_a_run_that_need_not_have_the_metric_does_not_end_it(store, other):
    fill(store, steady(12))
    fill(store, [1], start=11.5, metrics={}, **other)
    assert gate_at(store, 12).vanished == []


@pytest.mark.parametrize(
    ("every", "last", "state"), [(1, 49, "ok"), (1, 19, "gone"), (6, 48, "ok"), (1, 48, "ok")]
)
def test_an_imported_metric_is_gone_once_it_misses_its_own_rhythm(store, tmp_path, every, last, state):
    def rows(metric, nights):
        return [f"env,{metric},{(FIRST_NIGHT + timedelta(night)).date()},1000,higher" for night in nights]

    lines = [
        "test,metric,time,value,direction",
        *rows("speed", range(0, last + 1, every)),
        *rows("new", range(50)),
    ]
    (file := tmp_path / "all.csv").write_text("\n".join(lines))
    import_files(store, [file], None, None)
    found = find_regressions(Evidence(store), None, None)
    assert {one["metric"]: one["state"] for one in found.series} == {"speed": state, "new": "ok"}
    assert any("has not reported speed" in note.text for note in found.notes) == (state == "gone")


def test_a_collapse_in_a_failed_run_is_told_once_and_holds_the_gate_if_a_pass_repeats_it(store):
    fill(store, steady(12))
    fill(store, [10], start=12, status="failed")
    assert said(gate := gate_at(store, 12)) == ("blocked", [("perf", "failing")])
    assert gate.mere_warnings == []
    fill(store, [10], start=13)
    assert said(gate_at(store, 13)) == ("unproven", [("perf", "collapsed")])

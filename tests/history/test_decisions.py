"""Alarms and people's decisions, from records in a store."""

import pytest

from rollmark import load_history
from rollmark.errors import UsageError
from rollmark.history import decisions
from rollmark.history.record import MetricRule, Source
from rollmark.history.series import read_histories
from tests.history.support import FIRST_NIGHT, assess, fill, fill_with_regression, record, steady


def assessments(store):
    return [one.as_json() for history in read_histories(store) for one in assess(history)]


@pytest.mark.parametrize("other", [{"smoke": True}, {"hardware": "g4dn"}, {"branch": "feature"}])
def test_modes_hardware_and_branches_never_share_a_series(store, other):
    fill(store, steady(12))
    fill(store, steady(5, 50), start=12, **other)
    assert [(one["runs"], one["state"]) for one in assessments(store)] == [(12, "ok"), (5, "insufficient")]


def test_an_alarm_names_its_size_commits_and_versions(store):
    records = fill_with_regression(store)
    [series] = assessments(store)
    [alarm] = series["alarms"]
    assert alarm["change"] == pytest.approx(-0.2, abs=0.005)
    assert (alarm["since"], alarm["raised_at"]) == ("2026-01-13T02:00:00+00:00", "2026-01-15T02:00:00+00:00")
    assert alarm["commits"] == {"good": records[11].source.commit, "bad": records[12].source.commit}
    assert alarm["versions"] == {"ray": {"from": "2.61.0", "to": "2.62.0"}}


@pytest.mark.parametrize(("committed", "bad"), [(11, "new"), (12, "new"), (13, "new"), (5, "same")])
def test_a_commit_one_run_from_the_step_is_still_the_suspect(store, committed, bad):
    for night, value in enumerate(steady(12) + steady(4, 80)):
        store.put_record(
            record(night=night, value=value, source=Source(commit=bad if night >= committed else "old"))
        )
    [alarm] = assessments(store)[0]["alarms"]
    assert alarm["commits"] == {"good": "old" if bad == "new" else "same", "bad": bad}


@pytest.mark.parametrize("rule", [MetricRule(), MetricRule(direction="higher", min_change=0.3)])
def test_no_alarm_without_a_direction_or_under_min_change(store, rule):
    fill_with_regression(store, metric_rules={"speed": rule})
    assert [(one["state"], one["alarms"]) for one in assessments(store)] == [("ok", [])]


def test_a_change_from_zero_has_levels_but_no_share(store):
    fill(store, [0] * 10 + [-1] * 3)
    [alarm] = assessments(store)[0]["alarms"]
    assert (alarm["change"], alarm["baseline"], alarm["level"]) == (None, 0, -1)


def test_gaps_and_runs_that_were_cut_short_are_left_out(store):
    fill(store, [100, None, 100])
    for night, status in enumerate(["infra_error", "timeout", "cancelled", "skipped", "failed"], 90):
        store.put_record(record(night=night, value=night, status=status))
    assert list(load_history(store.location)["value"]) == [100, 100, 94]


def test_the_frame_has_typed_columns_also_when_empty(store):
    assert len(load_history(store.location)) == 0
    fill_with_regression(store)
    fill(store, [1], name="other")
    frame = load_history(store.local_dir, test="p*", metric="speed")
    assert (len(frame), frame["time"].iloc[0], frame["value"].dtype) == (15, FIRST_NIGHT, float)
    assert frame["versions"].iloc[-1] == {"ray": "2.62.0"}
    with pytest.raises(UsageError, match="did you mean 'perf'"):
        load_history(store.location, test="pref")
    with pytest.raises(UsageError, match="did you mean 'speed'"):
        load_history(store.location, metric="sped")


def test_accepting_closes_the_alarm_on_one_branch_and_keeps_the_reason(store):
    records = fill_with_regression(store)
    fill(store, steady(12) + steady(3, 80), start=20, branch="feature")
    decisions.accept(store, "perf", "speed", "main", "a larger model")
    decisions.exclude(store, fill(store, [80], start=15)[0].id, "a duplicate")
    by_branch = {one["branch"]: one for one in assessments(store)}
    assert (by_branch["main"]["state"], by_branch["feature"]["state"]) == ("ok", "regressed")
    [alarm] = by_branch["main"]["alarms"]
    assert (alarm["status"], alarm["reason"]) == ("accepted", "a larger model")
    assert alarm["closed_at"] == records[-1].started_at.isoformat()


def test_an_acceptance_outlives_the_exclusion_of_a_run_that_raised_the_alarm(store):
    records = fill_with_regression(store)
    decisions.accept(store, "perf", None, None, "a larger model")
    decisions.exclude(store, records[-1].id, "a noisy neighbour")
    fill(store, steady(5, 80), start=15)
    assert assessments(store)[0]["state"] == "ok"


def test_excluding_a_run_drops_it_from_every_test_of_that_run(store):
    fill_with_regression(store, "a")
    fill_with_regression(store, "b")
    assert len(decisions.exclude(store, "night-13", "a noisy neighbour")) == 2
    assert [(one["runs"], one["state"]) for one in assessments(store)] == [(14, "warning")] * 2
    assert len(store.records()) == 30


def test_decisions_that_would_change_nothing_are_refused(store):
    records = fill_with_regression(store)
    with pytest.raises(UsageError, match="no open alarm on 'sped'; did you mean 'speed'"):
        decisions.accept(store, "perf", "sped", None, "fine")
    with pytest.raises(UsageError, match="--reason is empty"):
        decisions.accept(store, "perf", None, None, " ")
    with pytest.raises(UsageError, match=f"latest run is {records[-1].id}"):
        decisions.exclude(store, "perf", "fine")
    assert store.decisions() == []

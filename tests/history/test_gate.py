"""The verdict, from the records and suite listings in a store."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from rollmark.history import decisions
from rollmark.history.evidence import Evidence
from rollmark.history.record import ClusterFacts, MetricRule, Quarantine, Source, new_id
from rollmark.history.store.store import open_store
from tests.history.support import (
    FIRST_NIGHT,
    commit_of,
    fill,
    fill_with_regression,
    gate_at,
    list_suite,
    record,
    steady,
)

SMALL = ClusterFacts(nodes=1, cpus=2, gpus=0, target="local", hardware="laptop", scaled_down=True)
FORMS = {
    "smoke": {"smoke": True},
    "dirty": {"source": Source(commit=commit_of(0), branch="main", dirty=True)},
    "small": {"cluster": SMALL},
    "skipping": {"skipped_parts": {"two_gpus": "needs 2 GPUs"}},
    "nan": {"metrics": {"speed": None}},
    "cut": {"repeats": 3},
    "elsewhere": {"source": Source(commit="other", branch="feature")},
    "compare": {"purpose": "compare"},
}


def said(gate):
    return gate.verdict, [(reason.test, reason.kind) for reason in gate.reasons]


def notes(gate):
    return "\n".join(f"{note.test} {note.text}" for note in gate.notes)


def damage(store, key):
    path = store.local_dir / key
    path.write_bytes(path.read_bytes()[:50])


def key_of(store, one):
    return next(store.local_dir.glob(f"records/*/{one.id}.json")).relative_to(store.local_dir)


def put_quarantine(store, test, until_night):
    until = until_night and FIRST_NIGHT + timedelta(days=until_night)
    store.put_quarantine(
        Quarantine(id=new_id(), test=test, until=until, reason="why", by="ci", at=FIRST_NIGHT)
    )


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(
    ("runs", "state"),
    [
        ("failed passed", "passing"),
        ("passed timeout", "failing"),
        ("failed infra_error", "failing"),
        ("passed infra_error", "inconclusive"),
        ("passed skipped", "inconclusive"),
        ("passed cancelled", "inconclusive"),
        *[(f"passed:{form}", "partial") for form in ("smoke", "dirty", "small", "skipping", "nan", "cut")],
        *[(f"failed passed:{form}", "failing") for form in FORMS],
        *[(f"passed passed:{form}", "partial") for form in ("skipping", "nan", "cut")],
        *[(f"passed failed:{form}", "passing") for form in ("dirty", "elsewhere", "compare")],
        *[(f"passed failed:{form}", "failing") for form in ("smoke", "small")],
        *[(f"passed failed:{form} passed:{form}", "passing") for form in ("smoke", "dirty", "small")],
        *[(f"passed infra_error:{form}", "passing") for form in ("smoke", "dirty")],
        ("failed:smoke passed", "passing"),
        ("passed failed:smoke passed:dirty", "failing"),
    ],
)
def test_what_each_kind_of_run_proves(store, runs, state, listed):
    key = list_suite(store, ["perf"]) if listed else None
    for number, run in enumerate(runs.split()):
        status, _, form = run.partition(":")
        store.put_record(record(night=number / 10, status=status, listing=key, **FORMS.get(form, {})))
    verdict = {"passing": "ready", "failing": "blocked"}.get(state, "unproven")
    assert said(gate_at(store, 1)) == (verdict, [] if state == "passing" else [("perf", state)])


@pytest.mark.parametrize(
    ("frequency", "days"),
    [
        ("nightly", 2),
        ("nightly-3x", 4),
        ("weekly", 9),
        ("any", 9),
        ("monthly", 35),
        ("manual", 35),
        (None, 35),
    ],
)
def test_a_pass_lasts_for_a_time_and_the_gate_says_until_when(store, frequency, days):
    list_suite(store, [{"name": "perf", "frequency": frequency}])
    fill(store, [1])
    fill(store, [1], start=days - 0.5, smoke=True, source=Source(commit=commit_of(0), branch="main"))
    assert gate_at(store, days - 0.1).expires == (FIRST_NIGHT + timedelta(days=days)).timestamp()
    late = gate_at(store, days + 0.1)
    assert (said(late), late.expires) == (("unproven", [("perf", "stale")]), None)


@pytest.mark.parametrize("listed", [True, False])
def test_smoke_passes_never_outlast_a_full_failure(store, listed):
    fill(store, [1], status="failed")
    fill(store, steady(70), start=1, smoke=True, listing=list_suite(store, ["perf"]) if listed else None)
    assert said(gate_at(store, 70)) == ("blocked", [("perf", "failing")])


def test_one_failed_repeat_fails_the_test_and_shows_it_flaky(store):
    same = {"run_id": "one", "repeats": 2, "source": Source(commit="abc", branch="main")}
    store.put_record(record(night=0, status="failed", **same))
    store.put_record(record(night=0.01, repeat=2, **same))
    [test] = gate_at(store, 1).tests
    assert (test.state, test.flaky) == ("failing", True)


def test_uncommitted_runs_neither_open_nor_close_an_alarm(store):
    dirty = {"source": Source(commit=commit_of(14), branch="main", dirty=True)}
    fill_with_regression(store, "slow")
    fill(store, steady(5), "slow", start=15, **dirty)
    fill(store, steady(15))
    fill(store, [0] * 5, start=15, **dirty)
    assert said(gate_at(store, 15.5)) == ("blocked", [("slow", "regressed")])


@pytest.mark.parametrize(
    "rule", [{}, {"direction": "lower"}, {"direction": "higher", "min_change": 0.9}], ids=str
)
def test_a_committed_rule_does_not_close_an_alarm_but_accepting_does(store, rule):
    rules = {"metric_rules": {"speed": MetricRule(unit="steps/s", **rule)}}
    fill_with_regression(store)
    fill(store, steady(10, 80), start=15, **rules)
    assert said(gate_at(store, 24)) == ("blocked", [("perf", "regressed")])
    decisions.accept(store, "perf", None, None, "a larger model")
    fill(store, steady(4, 50), start=25, **rules)
    assert said(gate_at(store, 28)) == ("ready", [])


def test_a_collapse_is_not_ready_until_it_passes_or_is_accepted(store):
    fill(store, [*steady(20), 0])
    assert said(gate := gate_at(store, 20)) == ("unproven", [("perf", "collapsed")])
    assert gate.reasons[0].text.startswith("has speed (m5) at 0 steps/s, from a usual 100")
    fill(store, [100], start=20.5)
    assert said(gate_at(store, 21)) == ("ready", [])
    fill(store, [0], start=21)
    decisions.accept(store, "perf", None, None, "it is off for now")
    assert said(gate_at(store, 21)) == ("ready", [])


def test_a_branch_that_ran_one_test_owes_the_rest(store):
    for name in ("a", "b"):
        fill(store, [1], name, listing=list_suite(store, [name], file=f"{name}.yaml"))
    key = list_suite(store, ["a"], 1, file="a.yaml", branch="feature")
    fill(store, [1], "a", start=1, branch="feature", listing=key)
    assert said(gate_at(store, 1)) == ("ready", [])
    assert said(gate_at(store, 1, "feature")) == ("unproven", [("b", "missing")])


def carrying(store, frequency="weekly", has_smoke_form=True):
    """A full pass on night 0, and a commit three later that has the same suite."""
    tests = [{"name": "perf", "frequency": frequency, "has_smoke_form": has_smoke_form}]
    fill(store, [1], listing=list_suite(store, tests))
    return {
        "start": 1,
        "source": Source(commit=commit_of(3), branch="main"),
        "listing": list_suite(store, tests, 1, commit=3),
    }


@pytest.mark.parametrize(
    ("smoke", "state"),
    [
        ({}, "passing"),
        (None, "partial"),
        ({"status": "failed"}, "failing"),
        ({"status": "infra_error"}, "inconclusive"),
        ({"status": "skipped"}, "inconclusive"),
        (FORMS["skipping"], "partial"),
    ],
)
def test_a_rare_test_is_carried_over_only_if_its_smoke_form_passed(store, smoke, state):
    later = carrying(store)
    if smoke is not None:
        fill(store, [1], smoke=True, **later, **smoke)
    [test] = gate_at(store, 1.5).tests
    assert test.state == state
    assert gate_at(store, 1.5, exact=True).verdict != "ready"


@pytest.mark.parametrize(
    "frequency", ["nightly", "multi", "any", None, "nightly-3x", "weekly", "monthly", "manual"]
)
def test_only_a_test_that_is_declared_rarer_than_nightly_is_carried_over(store, frequency):
    carrying(store, frequency, has_smoke_form=False)
    gate = gate_at(store, 1.5)
    if frequency in ("nightly", "multi", "any", None):
        assert said(gate) == ("unproven", [("perf", "missing")])
    else:
        [test] = gate.carried
        assert (gate.verdict, test.run.commit, test.commits_back) == ("ready", commit_of(0), 3)
        assert said(gate_at(store, 36)) == ("unproven", [("perf", "stale")])


def test_a_branch_has_its_own_suite(store):
    fill(store, [1], "a", listing=list_suite(store, ["a"]))
    fill(store, [1], "b", branch="feature", listing=list_suite(store, ["b"], 0.5, branch="feature"))
    assert [gate_at(store, 1, branch).verdict for branch in ("main", "feature", "typo")] == [
        "ready",
        "ready",
        "unproven",
    ]


def test_a_test_that_left_the_suite_counts_no_more_but_is_mentioned(store):
    key = list_suite(store, ["failing", "slow", "perf"])
    fill(store, [1], "failing", status="failed", listing=key)
    fill_with_regression(store, "slow", listing=key)
    fill(store, [1], start=15, listing=list_suite(store, ["perf"], 15))
    gate = gate_at(store, 15)
    assert (said(gate), gate.alarms) == (("ready", []), [])
    assert "failing is not in the suite, and was failing" in notes(gate)
    assert "slow is not in the suite, and had an open alarm" in notes(gate)


def test_a_test_that_an_earlier_release_runs_beside_a_listed_suite_counts(store):
    fill(store, [1], listing=list_suite(store, ["perf"]))
    fill(store, [1], "other", start=0.5, status="failed")
    assert said(gate_at(store, 1)) == ("blocked", [("other", "failing")])


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ({}, "ready"),
        ({"committed": False}, "blocked"),
        ({"file": "scratch.yaml", "committed": False, "source": Source(branch="main")}, "blocked"),
    ],
)
def test_only_the_projects_own_suite_drops_the_tests_of_an_earlier_release(store, keys, verdict):
    fill(store, [1], "old", status="failed")
    fill(store, [1], "new", start=0.5, listing=list_suite(store, ["new"], 0.5, **keys))
    assert gate_at(store, 1).verdict == verdict


def test_two_suite_files_do_not_answer_for_each_others_tests(store):
    fill(store, [1], status="failed", listing=list_suite(store, ["perf"], file="a.yaml"))
    fill(store, [1], start=0.5, listing=list_suite(store, ["perf"], 0.5, file="b.yaml"))
    [reason] = gate_at(store, 1).reasons
    assert reason.text.startswith("(in a.yaml) failed")


def test_two_suite_files_do_not_share_a_series(store):
    for night, value in enumerate(steady(12) + steady(3, 80)):
        for file, speed in (("a.yaml", value), ("b.yaml", 500)):
            key = list_suite(store, ["perf"], night, file=file)
            fill(store, [speed], start=night, listing=key, run_id=key)
    [reason] = gate_at(store, 14).reasons
    assert reason.text.startswith("(in a.yaml) has an open alarm of -19.9%")


@pytest.mark.parametrize(("on_main", "on_feature"), [([80] * 3, [100] * 5), ([100] * 5, [80] * 3)])
def test_a_merged_branch_brings_its_alarm_and_closes_none(store, on_main, on_feature):
    fill(store, steady(12))
    fill(store, on_main, start=12)
    fill(store, on_feature, start=20, branch="feature")
    parents = {commit_of(night): [commit_of(night - 1)] if night else [] for night in range(30)}
    parents[commit_of(20)] = [commit_of(11)]
    parents[commit_of(30)] = [commit_of(19), commit_of(29)]
    fill(store, [80], start=30, listing=list_suite(store, ["perf"], 30, parents=parents))
    [alarm] = gate_at(store, 30).alarms
    assert alarm.first.commit == commit_of(12 if on_main[0] == 80 else 20)


def test_a_renamed_suite_file_keeps_its_runs(store):
    fill(store, [1], status="failed", listing=list_suite(store, ["perf", "gone"], file="a.yaml"))
    list_suite(store, ["perf"], 1, file="b.yaml", removed_files=["a.yaml"])
    assert said(gate_at(store, 1)) == ("blocked", [("perf", "failing")])


@pytest.mark.parametrize("file", ["release_tests.yaml", "scratch.yaml"])
def test_an_uncommitted_suite_replaces_no_committed_one(store, file):
    fill(store, [1], status="failed", listing=list_suite(store, ["perf"]))
    fill(store, [1], "mine", start=0.5, listing=list_suite(store, ["mine"], 0.5, file=file, committed=False))
    assert said(gate_at(store, 1)) == ("blocked", [("perf", "failing")])


@pytest.mark.parametrize("harm", [damage, lambda store, key: (store.local_dir / key).unlink()])
def test_a_damaged_or_lost_listing_is_not_green_until_the_next_run(store, harm):
    fill(store, [1], listing=list_suite(store, ["perf"]))
    fill(store, [1], start=1, listing=(key := list_suite(store, ["perf", "new"], 1)))
    harm(store, key)
    assert said(gate_at(store, 1)) == ("unproven", [(None, "damaged")])
    fill(store, [1], start=2, listing=list_suite(store, ["perf"], 2))
    assert said(gate_at(store, 2)) == ("ready", [])


@pytest.mark.parametrize("listed", [True, False])
def test_a_damaged_record_may_be_a_failure_until_a_later_pass(store, listed):
    key = list_suite(store, ["perf"]) if listed else None
    _, latest = fill(store, [1, 1], listing=key)
    gate_at(store, 1)  # the index must not hide it
    damage(store, key_of(store, latest))
    assert said(gate_at(store, 1)) == ("unproven", [("perf", "damaged")])
    fill(store, [1], start=2, listing=list_suite(store, ["perf"], 2) if listed else None)
    assert said(gate_at(store, 2)) == ("ready", [])


@pytest.mark.parametrize(
    "key", ["records/other-1/2.json", "decisions/1.json", "quarantines/1.json", "imports/a/1.json"]
)
def test_other_files_that_cannot_be_read_are_not_green(store, key):
    fill(store, [1])
    store.blobs.put(key, b"{")
    [reason] = gate_at(store, 1).reasons
    assert reason.text == f"{key} cannot be read; restore or delete it"


def test_a_run_that_has_stored_no_record_yet_is_not_green(store):
    fill(store, [1], listing=list_suite(store, ["perf"], started=["perf"]))
    list_suite(store, ["perf"], 0.4, started=["perf"])
    list_suite(store, ["perf"], 0.5)  # a smoke run
    assert said(gate_at(store, 1)) == ("unproven", [("perf", "unfinished")])
    fill(store, [1], start=0.6, listing=list_suite(store, ["perf"], 0.6, started=["perf"]))
    assert said(gate_at(store, 1)) == ("ready", [])


def test_a_wrong_clock_makes_nothing_fresh_and_hides_nothing(store):
    same = {"source": Source(commit=commit_of(0), branch="main")}
    fill(store, [1], listing=list_suite(store, ["perf"]))
    fill(store, [1], start=400, listing=list_suite(store, ["another"], 400, commit=0), **same)
    assert said(gate := gate_at(store, 5)) == ("unproven", [("perf", "stale")])
    assert "dated in the future" in notes(gate)
    fill(store, [1], start=401, status="failed", listing=list_suite(store, ["perf"], 401))
    assert gate_at(store, 1).verdict == "blocked"


def test_a_run_dated_next_year_retires_no_other_test(store):
    fill(store, [1], "failing", status="failed")
    fill(store, [1])
    fill(store, [1], start=400)
    assert said(gate_at(store, 1)) == ("blocked", [("failing", "failing")])


def test_excluding_a_run_takes_away_its_failure_or_its_pass(store):
    list_suite(store, ["perf"], started=["perf"])
    [passed], [failed] = fill(store, [1]), fill(store, [1], start=0.5, status="failed")
    decisions.exclude(store, failed.id, "the disk was full")
    assert said(gate_at(store, 1)) == ("ready", [])
    decisions.exclude(store, passed.id, "it tested nothing")
    assert gate_at(store, 1).verdict == "unproven"


def test_unstable_and_disabled_tests_block_nothing_and_prove_nothing(store):
    tests = [{"name": "wobbly", "stable": False}, {"name": "off", "frequency": "disabled"}]
    key = list_suite(store, tests, 14)
    fill_with_regression(store, "wobbly", status="failed", listing=key)
    assert said(gate_at(store, 14)) == ("unproven", [(None, "empty")])
    fill(store, [1], start=14, listing=list_suite(store, [*tests, "perf"], 14.01))
    assert said(gate := gate_at(store, 14)) == ("ready", [])
    assert "wobbly is unstable, and failed" in notes(gate)
    assert "wobbly has an open alarm" in notes(gate)


@pytest.mark.parametrize(("full", "reasons"), [("disabled", []), ("manual", [("light", "partial")])])
def test_a_smoke_form_is_enough_only_where_the_full_one_is_disabled(store, full, reasons):
    key = list_suite(store, ["perf", {"name": "light", "frequency": full, "smoke_frequency": "nightly"}])
    fill(store, [1], listing=key)
    assert said(gate_at(store, 1))[1] == [("light", "missing")]
    fill(store, [1], "light", smoke=True, listing=key)
    assert said(gate_at(store, 1))[1] == reasons


@pytest.mark.parametrize("trouble", [{"status": "failed"}, {}])
def test_a_quarantine_covers_failures_and_alarms_until_it_ends(store, trouble):
    key = list_suite(store, ["bad", {"name": "perf", "frequency": "weekly"}], 14)
    fill_with_regression(store, "bad", listing=key, **trouble)
    fill(store, [1], start=14, listing=key)
    put_quarantine(store, "bad", 15)
    gate = gate_at(store, 14.5)
    assert (gate.verdict, gate.expires) == ("ready", (FIRST_NIGHT + timedelta(days=15)).timestamp())
    assert "bad is quarantined until 2026-01-16 02:00 UTC by ci (why)" in notes(gate)
    assert gate_at(store, 15.1).verdict == "blocked"
    put_quarantine(store, "perf", 15)
    assert said(gate_at(store, 14.5)) == ("unproven", [(None, "empty")])
    put_quarantine(store, "bad", None)
    assert gate_at(store, 14.5).verdict == "blocked"


@pytest.mark.parametrize(
    ("last_nights", "branches"),
    [
        ({"master": 30, "main": 31}, ["main"]),
        ({"master": 31, "main": 30}, ["master", "main"]),
        ({"main": 0, "old": 5, "new": 30, None: 30}, ["main", "new"]),
        ({"old": 10, "trunk": 30}, ["trunk"]),
        ({None: 3}, [None]),
    ],
)
def test_the_main_branch_comes_first_and_abandoned_ones_are_left_out(store, last_nights, branches):
    for count, (branch, night) in zip((4, 1, 1, 1), last_nights.items(), strict=False):
        fill(store, [1] * count, start=night - count + 1, branch=branch)
    assert Evidence(store).branches == branches


def test_with_no_listing_a_test_leaves_the_suite_after_sixty_days(store):
    fill(store, [1], "removed", status="failed")
    fill(store, [1], start=59)
    assert gate_at(store, 59).verdict == "blocked"
    fill(store, [1], start=61)
    assert said(gate := gate_at(store, 61)) == ("ready", [])
    assert "removed is not in the suite, and was failing" in notes(gate)


def test_with_no_listing_excluding_a_tests_only_run_proves_nothing(store):
    [failed] = fill(store, [1], "crashing", status="failed")
    fill(store, [1])
    decisions.exclude(store, failed.id, "the disk was full")
    assert said(gate_at(store, 0)) == ("unproven", [("crashing", "missing")])


def test_a_store_of_format_1_is_judged(tmp_path):
    store = open_store(
        str(shutil.copytree(Path(__file__).parent / "store/store_format_1", tmp_path / "store"))
    )
    gate = gate_at(store, 1)
    # Its failure was excluded and its alarm accepted, but its one pass was of another commit.
    assert said(gate) == ("unproven", [("rollouts", "missing")])
    assert "no run has stored its suite" in notes(gate)
    fill(store, [1200], "rollouts", start=1)
    assert said(gate_at(store, 1)) == ("ready", [])

"""What the terminal says changed beside the code, and whom it names for a failure."""

import pytest

from rollmark.history.record import Bisection, ClusterFacts, new_id
from rollmark.history.store.store import open_store
from rollmark.reports import wording
from tests.history.support import FIRST_NIGHT, commit_of, fill, gate_at, list_suite, steady


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


def machines(name):
    return ClusterFacts(nodes=1, cpus=2, gpus=0, target="local", hardware="ci", machines=name)


@pytest.mark.parametrize(
    ("before", "packages"),
    [({"numpy": "2.1", "yarl": "1.9"}, ", numpy 2.1 → 2.2, uvloop absent → 0.21"), (None, "")],
)
def test_an_alarm_names_the_machines_and_any_package_that_both_runs_list(store, before, packages):
    fill(store, steady(12), cluster=machines("EPYC"), packages=before and store.put_packages(before))
    after = store.put_packages({"numpy": "2.2", "uvloop": "0.21", "yarl": "1.9"})
    fill(store, steady(3, 80), start=12, cluster=machines("Xeon"), packages=after)
    [alarm] = gate_at(store, 14).alarms
    assert wording.suspects(alarm) == f"commits c0ffee11..c0ffee12, machines EPYC → Xeon{packages}"


@pytest.mark.parametrize(("bad", "later"), [(4, []), (3, []), (4, ["passed", "failed"])])
def test_a_failure_names_its_culprit_until_a_pass_has_answered_it(store, bad, later):
    nights = {1: "passed", 4: "failed", 5: "failed"} | dict(enumerate(later, 6))
    for night, status in nights.items():
        fill(store, [1], start=night, status=status, listing=list_suite(store, ["perf"], night))
    ends = {"good": commit_of(1), "bad": commit_of(bad), "culprit": commit_of(2), "subject": "Retry"}
    store.put_bisection(
        Bisection(id=new_id(), at=FIRST_NIGHT, test="perf", metric=None, smoke=False, end="found", **ends)
    )
    [reason] = gate_at(store, max(nights)).reasons
    assert ("(culprit c0ffee02: Retry)" in reason.text) == (not later)


def test_ready_does_not_say_no_open_alarm_above_one_that_is_excused(store):
    listing = list_suite(store, ["sound", {"name": "perf", "stable": False}], 14)
    fill(store, steady(12) + steady(3, 80), listing=listing)
    fill(store, [1], "sound", start=14, listing=listing)
    summary = wording.verdict_reasons(gate_at(store, 14))
    assert summary == "1 stable test passing. Not counted: 1 unstable, 1 open alarm."

"""What the runner does with a cluster that a scheduler may take away, and whose time cannot be extended."""

import time
from dataclasses import replace

import pytest
from rich.console import Console

from rollmark.clusters.targets import Target
from rollmark.history.store.store import open_store
from rollmark.reports.progress import Progress
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest


@pytest.fixture
def run(toy, tmp_path, monkeypatch):
    """Runs scripts, each with its timeout, on clusters that last for an hour."""
    up = toy.up
    monkeypatch.setattr(toy, "capabilities", replace(toy.capabilities, fixed_allocation=True))
    monkeypatch.setattr(toy, "up", lambda request: replace(up(request), expires_at=time.time() + 3600))
    (folder := tmp_path / "project").mkdir()

    def run(*scripts):
        tests = [
            PlannedTest(f"test{n}", script, timeout, folder) for n, (script, timeout) in enumerate(scripts)
        ]
        store = open_store(str(tmp_path / "store"))
        with Runner(Target("toy"), store, Progress(Console(quiet=True))) as runner:
            return runner.run_suite(tests, Snapshot())

    return run


@pytest.mark.parametrize("script", ["true", "false"])
def test_an_attempt_on_a_cluster_that_was_taken_away_says_nothing_of_the_code(toy, run, monkeypatch, script):
    monkeypatch.setattr(
        toy, "revoked", lambda cluster, _: "preempted" if cluster.name == toy.launched[0] else None
    )

    (record,) = run((script, 60))

    assert (record.attempts[0].status, record.attempts[0].reason) == ("infra_error", "preempted")
    assert record.status == ("passed" if script == "true" else "failed")
    assert len(toy.launched) == 2


def test_a_cluster_is_passed_on_only_while_it_has_time_for_the_next_test(toy, run):
    records = run(("true", 60), ("true", 3000), ("true", 3600))

    assert [len(record.attempts) for record in records] == [1, 1, 1]
    assert len(toy.launched) == 2

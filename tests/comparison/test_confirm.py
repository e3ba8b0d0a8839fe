"""`run --confirm` and `bisect --confirmed`, on real repositories and clusters with no Ray."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from rollmark.cli.commands import compare, run
from rollmark.clusters.targets import resolve_target
from rollmark.comparison.confirm import Confirmer
from rollmark.errors import InfraError
from rollmark.history.decisions import accept, exclude
from rollmark.history.record import MetricRule, Source
from rollmark.history.store.store import open_store
from rollmark.runner.limits import Limits
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.loader import load_suite
from rollmark.suite.planner import make_plan
from tests.comparison.support import project, reports, suite
from tests.history.support import judge_latest, record, steady
from tests.support import commit, git, rollmark

pytestmark = pytest.mark.integration


class Observer:
    def __init__(self, on_finish):
        self.finished, self.notes = on_finish, []
        self.note = self.notes.append

    def phase(self, *_):
        pass


class Nightly:
    def __init__(self, folder):
        self.folder, self.store = folder, open_store(str(folder / ".rollmark"))

    def history(self, good, nights=12, metrics=("speed",)):
        first = datetime.now(UTC) - timedelta(days=nights)
        rules = dict.fromkeys(metrics, MetricRule(direction="higher"))
        for night, value in enumerate(steady(nights)):
            measured = {"metrics": dict.fromkeys(metrics, value), "metric_rules": rules}
            source = Source(commit=good, branch=good and "main")
            self.store.put_record(
                record("t", night, first=first, hardware=HARDWARE, source=source, **measured)
            )

    def run(self, seconds=600, jobs=1, on_finish=lambda _: None, cancel=None):
        path, snapshot, observer = self.folder / "release_tests.yaml", Snapshot(), Observer(on_finish)
        loaded, confirmer = load_suite(path), Confirmer(path, seconds, print)
        tests, _ = make_plan(loaded, [test.full for test in loaded.tests])
        limits, cancel = Limits(jobs), cancel or threading.Event()
        with Runner(resolve_target("toy"), self.store, observer, limits, cancel=cancel) as runner:
            self.records = runner.run_suite(tests, snapshot, loaded, confirmer)
            self.clusters_left = len(runner.target.backend.heads)
        assert {one.status for one in self.records} == {"passed"}
        self.notes = " ".join(observer.notes)
        return [settled for one in confirmer.confirmations for settled in one.metrics]

    @property
    def gate(self):
        return judge_latest(open_store(self.store.location))


HARDWARE = "toy: box"


def files(script, **keys):
    return project() | {"release_tests.yaml": suite(hardware="box", **keys), "test.sh": script}


@pytest.fixture
def nightly(toy, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return Nightly(folder)


def bisect_confirmed():
    return CliRunner().invoke(compare.app, ["bisect", "--confirmed", "--on", "toy", "--json"])


def test_a_drop_is_confirmed_announced_bisected_and_accepted(nightly, toy, webhook):
    folder, store = nightly.folder, nightly.store
    good = commit(folder, files(reports(speed=100, rate=100)))
    culprit, _ = commit(folder, files(reports(speed=60, rate=80))), commit(folder, {"a": ""})
    nightly.history(good, metrics=("speed", "rate"))
    done = CliRunner().invoke(run.app, ["run", "--confirm", "--on", "toy", "--json"])
    assert done.exit_code == 0, done.output
    found = json.loads(done.stdout)[0]["confirmation"]
    assert [(one["end"], one["pairs"]) for one in found["metrics"]] == [("confirmed", 3)] * 2
    assert (found["good"], len(toy.launched), len(store.records())) == (good, 1, 13)
    assert [(one.purpose, one.status) for one in store.comparison_records()] == [("confirm", "passed")] * 6

    words = f"confirmed at -40.0% (-40.0% to -40.0%) in 3 pairs against {good[:8]}"
    assert words in webhook.posts[-1]
    assert words in rollmark("regressions", cwd=folder).stdout
    assert (nightly.gate.verdict, "confirmed (-40.0% to" in nightly.gate.reasons[0].text) == ("blocked", True)
    rollmark("dashboard", "--out", folder.parent / "dashboard", cwd=folder)
    assert any(words in path.read_text() for path in (folder.parent / "dashboard").rglob("*.js"))

    toy.failing_launches = 100
    assert isinstance(bisect_confirmed().exception, InfraError)
    toy.failing_launches = 0
    bisected = json.loads(bisect_confirmed().stdout)
    assert [(one["metric"], one["culprit"]) for one in bisected] == [("speed", culprit), ("rate", culprit)]
    assert bisected[1]["runs"] < bisected[0]["runs"]
    assert json.loads(bisect_confirmed().stdout) == []

    assert (nightly.run(), nightly.notes) == ([], "")  # its alarms are open
    accept(store, "t", "speed", None, "it does more")
    assert [alarm.series.metric for alarm in nightly.gate.alarms] == ["rate"]
    exclude(store, store.confirmations()[0].run_id, "a bad machine")
    assert nightly.gate.alarms == []
    next(folder.glob(".rollmark/confirmations/*/*")).write_text("{")
    assert [reason.kind for reason in nightly.gate.reasons] == ["damaged"]


def test_a_loss_that_only_a_cold_cluster_has_raises_its_alarm_as_soon_as_without(nightly, toy):
    script = f'if [ -n "$ROLLMARK_PAIR" ]; then {reports(speed=100)} else {reports(speed=70)} fi'
    nightly.history(commit(nightly.folder, files(script, repeated_run=2)))
    commit(nightly.folder, {"a": ""})
    finished = []
    [settled] = nightly.run(jobs=2, on_finish=lambda record: finished.append(record.purpose))
    assert (settled.end, finished) == ("noise", ["suite"] * 2 + ["confirm"] * 6)
    assert (len(toy.launched) <= 2, nightly.clusters_left) == (True, 0)
    assert (len(nightly.gate.warnings), nightly.gate.alarms) == (1, [])


@pytest.mark.parametrize("same_commit", [False, True])
@pytest.mark.slow
def test_a_drop_that_the_good_commit_shares_raises_its_alarm_on_the_third_night(nightly, same_commit):
    nightly.history(commit(nightly.folder, files(reports(speed=70))))
    if not same_commit:
        commit(nightly.folder, {"a": ""})
    for night in (1, 2, 3):
        assert [one.end for one in nightly.run()] == ([] if same_commit else ["shared"])
        assert ("this very commit was good before" in nightly.notes) == same_commit
        assert [alarm.confirmed for alarm in nightly.gate.alarms] == [None] * (night == 3)


@pytest.mark.parametrize(
    ("trouble", "cure"),
    [
        ("dirty", "commit them"),
        ("no git", "no git commit"),
        ("young", "8 earlier runs"),
        ("shallow", "git fetch --unshallow"),
        ("time", "--confirm-within"),
        ("Ctrl-C", "interrupted"),
    ],
)
def test_what_cannot_be_confirmed_says_why_and_changes_nothing(nightly, tmp_path, trouble, cure):
    origin = nightly.folder if trouble != "shallow" else tmp_path / "origin"
    good = commit(origin, files(reports(speed=100)))
    commit(origin, {"test.sh": reports(speed=60)})
    if trouble == "shallow":
        git(tmp_path, "clone", "--depth=1", origin.as_uri(), nightly.folder)
    if trouble == "no git":
        (origin / ".git").rename(tmp_path / "away")
    if trouble == "dirty":
        (origin / "test.sh").write_text(reports(speed=50))
    nightly.history(None if trouble == "no git" else good, 4 if trouble == "young" else 12)
    cancel = threading.Event()
    settled = nightly.run(
        1e-9 if trouble == "time" else 600,
        on_finish=lambda record: trouble == "Ctrl-C" and record.purpose == "confirm" and cancel.set(),
        cancel=cancel,
    )
    assert cure in nightly.notes + "".join(one.detail for one in settled)
    assert {one.end for one in settled} <= {"undecided"}
    assert (nightly.gate.alarms, nightly.clusters_left) == ([], 0)


def test_a_dry_run_counts_the_budget(nightly):
    commit(nightly.folder, project())
    plain, hour, day = (
        json.loads(CliRunner().invoke(run.app, ["run", "--dry-run", "--json", *flags]).stdout)[0][
            "max_node_hours"
        ]
        for flags in ([], ["--confirm"], ["--confirm", "--confirm-within", "25h"])
    )
    assert (hour > plain + 1, day - hour) == (True, pytest.approx(24))

"""Random work in a real repository, judged twice: by `rollmark gate`, and by the manual's rules."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.history.record import MetricRule, id_at
from rollmark.history.store.store import open_store
from rollmark.reports import webhook
from rollmark.reports.dashboard import site
from rollmark.runner.listing import listing_of
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.loader import load_suite
from tests.history.support import record
from tests.support import commit, git

HEADLINES = {"ready": "Ready to ship", "unproven": "Not proven yet", "blocked": "Not ready to ship"}
FRESH_DAYS = {"nightly": 2, "weekly": 9, "monthly": 35}  # each test is named for its frequency
SUITE = """
- {name: nightly, frequency: nightly, run: {script: a}, metrics: {speed: %s}}
- {name: weekly, frequency: weekly, run: {script: b}, smoke_test: {frequency: nightly}}
- {name: monthly, frequency: monthly, run: {script: c}}
"""
STRICT_RULE = {"direction": "higher"}
LOOSE_RULES = [{}, {"direction": "lower"}, {"direction": "higher", "min_change": 0.9}]


class Result(NamedTuple):
    test: str
    commit: str
    age: float  # in days
    status: str
    smoke: bool
    committed: bool
    alarming: bool  # it was slow, under a rule that minds


def expected(results, ancestors, head, exact):
    """The oracle. `ancestors` gives each commit with all that it descends from."""

    def follows(a, b):
        return a.age < b.age if a.commit == b.commit else b.commit in ancestors[a.commit]

    def is_answered(failure):
        passes = [run for run in runs if run.test == failure.test and run.status == "passed"]
        return any(follows(run, failure) and (failure.smoke or not run.smoke) for run in passes)

    def is_proven(test):
        full = [run for run in runs if run.test == test and not run.smoke]
        nearest = [run for run in full if not any(follows(other, run) for other in full)]
        if not nearest or nearest[-1].status != "passed" or nearest[-1].age > FRESH_DAYS[test]:
            return False
        smoke = [run.status for run in runs if (run.test, run.commit, run.smoke) == (test, head, True)]
        smoke_passed = smoke[-1] == "passed" if smoke else test != "weekly"
        return nearest[-1].commit == head or (test != "nightly" and not exact and smoke_passed)

    runs = [run for run in results if run.committed and run.commit in ancestors[head]]
    if any(run.alarming or (run.status == "failed" and not is_answered(run)) for run in runs):
        return "blocked"
    return "ready" if all(map(is_proven, FRESH_DAYS)) else "unproven"


class Project:
    """Works on a repository, and stores what `rollmark run` would. A slow or loosened commit stays so."""

    def __init__(self, folder, seed):
        self.folder, self.dice, self.now = folder / "project", random.Random(seed), datetime.now(UTC)
        self.store = open_store(str(folder / "store"))
        self.loose_rule = self.dice.choice(LOOSE_RULES)
        self.results, self.ancestors, self.traits, self.latest_on = [], {}, {}, {}
        self.age, self.branch, self.head = 3.0, "main", None
        self.commit([])
        for _ in range(8):  # enough for one slow run to open an alarm
            self.run(["nightly"], statuses=["passed"])

    def commit(self, parents, new_traits=()):
        traits = {*new_traits, *(trait for parent in parents for trait in self.traits[parent])}
        rule = self.loose_rule if "loose" in traits else STRICT_RULE
        files = {"release_tests.yaml": SUITE % json.dumps(rule), "code.py": str(len(self.traits))}
        self.head = commit(self.folder, files)
        self.traits[self.head] = traits
        self.ancestors[self.head] = {self.head}.union(*(self.ancestors[parent] for parent in parents))

    def step(self):
        dice, folder = self.dice, self.folder
        other = dice.choice(list(self.ancestors)[-5:])
        kind = dice.choices(["commit", "branch", "merge", "reset", "tag", "run"], [4, 2, 3, 1, 1, 9])[0]
        if kind == "commit":
            self.commit([self.head], [trait for trait in ("slow", "loose") if dice.random() < 0.12])
        elif kind == "branch":
            self.branch, self.head = dice.choice(["main", "feature", "release"]), other
            git(folder, "switch", "--force-create", self.branch, other)
        elif kind == "merge" and other not in self.ancestors[self.head]:
            git(folder, "merge", "--no-commit", "--no-ff", "--strategy=ours", other)
            self.commit([self.head, other])
        elif kind == "reset":  # to the gate, also a commit that was never pushed
            git(folder, "reset", "--hard", other)
            self.head = other
        elif kind == "tag":
            git(folder, "tag", "--force", "v1", other)
            git(folder, "switch", "--detach", "v1")
            self.branch, self.head = None, other
        elif kind == "run":
            tests = [test for test in FRESH_DAYS if dice.random() < 0.75]
            edit = dice.choice([None] * 10 + ["code.py", "forgotten.py", "release_tests.yaml"])
            self.run(tests, smoke=dice.random() < 0.3, edit=edit)

    def run(
        self, tests, smoke=False, edit=None, statuses=("passed",) * 12 + ("failed", "infra_error", "skipped")
    ):
        self.age *= 0.93
        began, traits = self.now - timedelta(days=self.age), self.traits[self.head]
        rule = self.loose_rule if "loose" in traits or edit == "release_tests.yaml" else STRICT_RULE
        if edit:
            (self.folder / edit).write_text(SUITE % json.dumps(rule) + "# edited")
        listing = listing_of(load_suite(self.folder / "release_tests.yaml"), [], id_at(began), self.store)
        _, source = Snapshot().take(self.folder)
        key = self.store.put_listing(listing.model_copy(update={"at": began, "source": source}))
        for test in tests:
            status, is_watched = self.dice.choice(statuses), test == "nightly" and not smoke
            is_slow = self.dice.random() < 0.5 if edit else "slow" in traits
            fields = {
                "status": status,
                "smoke": smoke,
                "source": source,
                "listing": key,
                "run_id": listing.id,
            }
            rules = {"speed": MetricRule(**rule)} if is_watched else {}
            self.store.put_record(
                record(test, 0, 50 if is_slow else 100, first=began, metric_rules=rules, **fields)
            )
            alarming = is_watched and is_slow and "loose" not in traits and status in ("passed", "failed")
            self.results.append(Result(test, self.head, self.age, status, smoke, not edit, alarming))
        if edit:
            git(self.folder, "reset", "--hard")
            git(self.folder, "clean", "--force")
        else:
            self.latest_on[self.branch] = self.head

    def gate(self, *flags):
        done = CliRunner().invoke(app, ["gate", "--store", self.store.location, *flags])
        assert done.exit_code in (0, 1) and not isinstance(done.exception, Exception), done.exception
        return done

    def check(self, head, *flags):
        done = self.gate("--json", *flags)
        answer = json.loads(done.stdout)
        verdict = expected(self.results, self.ancestors, head, "--exact" in flags)
        assert (answer["commit"], answer["verdict"]) == (head, verdict), (flags, answer)
        assert done.exit_code == (verdict != "ready")
        for test in answer["tests"]:
            if test["state"] == "passing":
                assert test["commits_back"] == len(self.ancestors[head] - self.ancestors[test["commit"]])
        return "carried" if verdict == "ready" and any(one["carried"] for one in answer["tests"]) else verdict


def dashboard_page(store, folder):
    def read(name):
        text = (folder / f"rollmark-files/data/{name}.js").read_text()
        return json.loads(text[text.index(",") + 1 : text.rindex(")")])

    site.write_site(store, folder)
    return read(read("site")["branches"][0]["file"])


def check_outputs(project, monkeypatch):
    """Of main's latest run."""
    head, posts = project.latest_on["main"], []
    verdict = expected(project.results, project.ancestors, head, exact=False)
    page = dashboard_page(project.store, project.folder.with_name("site"))
    assert (page["commit"], page["verdict"], page["headline"]) == (head, verdict, HEADLINES[verdict])
    line = f"{HEADLINES[verdict]} ({head[:8]} on main): {page['summary']}"
    title, summary, facts = project.gate("--markdown").stdout.split("\n\n")[:3]
    assert title.endswith(HEADLINES[verdict]) and summary == page["summary"] and head[:8] in facts
    # As if the webhook had last been told something else, so that it speaks.
    project.store.blobs.put(webhook.STATE_KEY, b'{"open": [], "verdicts": {"main": "unknown"}}')
    with monkeypatch.context() as patch:
        patch.setenv("ROLLMARK_WEBHOOK_URL", "http://127.0.0.1:9")
        patch.setattr(webhook, "_post", lambda url, text: posts.append(text))
        assert project.gate().stdout.splitlines()[0] == posts[0].splitlines()[-1] == line


def check(seeds, tmp_path, monkeypatch):
    (stand_in := tmp_path / "plotly.js").write_text("")
    monkeypatch.setattr(site, "_chart_library", lambda: stand_in)
    for name in ("GITHUB_HEAD_REF", "GITHUB_REF_NAME"):
        monkeypatch.delenv(name, raising=False)
    seen = Counter()
    for seed in seeds:
        project = Project(tmp_path / str(seed), seed)
        monkeypatch.chdir(project.folder)
        for _ in range(10):
            for _ in range(4):
                project.step()
            seen[project.check(project.head)] += 1
        for one in project.ancestors:
            seen[project.check(one, "--commit", one[:10], *project.dice.choice([[], [], ["--exact"]]))] += 1
        monkeypatch.chdir(tmp_path)  # from here on, the ancestry is the store's
        for branch, head in project.latest_on.items():
            seen[project.check(head, "--branch", branch or "HEAD")] += 1
        check_outputs(project, monkeypatch)
    return seen


@pytest.mark.parametrize("seed", range(3))
def test_the_gate_follows_the_rules_and_every_output_agrees(seed, tmp_path, monkeypatch):
    assert len(check([seed], tmp_path, monkeypatch)) > 1


@pytest.mark.slow
def test_the_same_over_many_more_graphs(tmp_path, monkeypatch):
    seen = check(range(3, 30), tmp_path, monkeypatch)
    assert min(seen[verdict] for verdict in (*HEADLINES, "carried")) >= 5, seen

"""Random histories, judged twice: by the gate from a store, and by the manual's rules from a plain model."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.history import decisions
from rollmark.history.record import ClusterFacts, Source
from rollmark.history.store.store import open_store
from rollmark.reports import webhook
from rollmark.reports.dashboard import site
from tests.history.support import list_suite, record, steady

HEADLINES = {"ready": "Ready to ship", "unproven": "Not proven yet", "blocked": "Not ready to ship"}
FRESH_DAYS = {"nightly": 2, "weekly": 9, "manual": 35, None: 35}
NAMES = ("alpha", "beta", "gamma")


@dataclass
class Result:
    """One test in one run."""

    test: str
    branch: str | None
    age: float
    statuses: list[str]  # of the repeats that have a record
    planned: int
    traits: set[str]  # smoke, dirty, small
    skips: bool
    ids: list[str] = field(default_factory=list)
    fate: str = "kept"  # or excluded, damaged, lost


class World:
    """Does things to a store, and remembers them in its own terms."""

    def __init__(self, store, seed):
        self.store, self.dice, self.now = store, random.Random(seed), datetime.now(UTC)
        self.suites = {"main": {name: self.keys() for name in NAMES[:2]}}
        self.listed, self.listing, self.results, self.harmed = {}, {}, [], set()
        self.quarantined, self.slowed, self.commit = set(), set(), 0

    def keys(self):
        frequency = self.dice.choice([*FRESH_DAYS, "weekly", "manual", "disabled"])
        return {"frequency": frequency, "stable": self.dice.random() < 0.9}

    def live(self):
        dice = self.dice
        if dice.random() < 0.2:
            self.slowed.add("alpha")
            for night, value in enumerate(steady(12) + steady(4, 50)):
                self.run("main", 90 - night, ["alpha"], set(), value=value)
        ages = sorted(
            (
                dice.choice([0, 0, 1, 1, 5, 20, 50]) + dice.uniform(0.1, 0.9)
                for _ in range(dice.randint(1, 7))
            ),
            reverse=True,
        )
        for age in ages:
            branch = dice.choice(["main", "main", "main", "main", "feature", None])
            suite = self.suites.setdefault(branch, dict(self.suites["main"]))
            if dice.random() < 0.2:
                name = dice.choice(NAMES)
                suite.pop(name, None) if dice.random() < 0.5 and len(suite) > 1 else suite.update(
                    {name: self.keys()}
                )
            traits = {trait for trait in ("smoke", "dirty", "small") if dice.random() < 0.1}
            chosen = list(suite) if dice.random() < 0.8 else [dice.choice(list(suite))]
            self.run(branch, age, chosen, traits)
        for result in self.results:
            if result.age < 60 and result.fate == "kept" and dice.random() < 0.08:
                self.befall(result, dice.choice(["excluded", "excluded", "damaged"]))
        if dice.random() < 0.06:
            self.harmed.add(branch := dice.choice(list(self.listing)))
            (self.store.local_dir / self.listing[branch]).write_text("{")
        elif dice.random() < 0.3:
            known = [*self.listed.get("main", {})] or [
                result.test for result in self.results if result.fate == "kept"
            ]
            for name in dice.sample(known, min(len(known), 1)):
                decisions.quarantine(self.store, name, "why", 3600)
                self.quarantined.add(name)
                if dice.random() < 0.3:
                    decisions.lift_quarantine(self.store, name, None)
                    self.quarantined.remove(name)

    def run(self, branch, age, tests, traits, value=None):
        dice, suite, calm = self.dice, self.suites[branch], value is not None
        self.commit += 1
        source = Source(
            commit=f"c{self.commit}",
            branch=branch,
            dirty="dirty" in traits,
            commit_time=1e9 + self.commit,
            commit_depth=self.commit,
        )
        self.listed[branch] = dict(suite)
        key = self.listing[branch] = list_suite(
            self.store,
            [{"name": name, **keys} for name, keys in suite.items()],
            -age,
            first=self.now,
            source=source,
            started=[] if "smoke" in traits else tests,
        )
        cluster = ClusterFacts(
            nodes=1, cpus=2, gpus=0, target="local", hardware="m5", scaled_down="small" in traits
        )
        odds = {"passed": 40, "failed": 3, "timeout": 1, "infra_error": 1, "skipped": 1, "cancelled": 1}
        for test in tests:
            planned = 1 if calm else dice.choice([1, 1, 1, 2])
            stored = planned if calm or dice.random() < 0.94 else planned - 1
            statuses = ["passed"] if calm else dice.choices(list(odds), odds.values(), k=stored)
            skips = not calm and dice.random() < 0.05
            result = Result(
                test, branch, age, statuses, planned, traits, skips, fate="kept" if stored else "lost"
            )
            for repeat, status in enumerate(statuses, 1):
                one = record(
                    test,
                    repeat / 1e5 - age,
                    value or 50,
                    first=self.now,
                    run_id=key,
                    listing=key,
                    source=source,
                    status=status,
                    smoke="smoke" in traits,
                    cluster=cluster,
                    repeat=repeat,
                    repeats=planned,
                    skipped_parts={"gpu": "none here"} if skips else {},
                )
                self.store.put_record(one)
                result.ids.append(one.id)
            self.results.append(result)

    def befall(self, result, fate):
        result.fate = fate
        for one in result.ids:
            if fate == "excluded":
                decisions.exclude(self.store, one, "why")
            else:
                next(self.store.local_dir.glob(f"records/*/{one}.json")).write_text('{"format": 1, "id')

    def expected(self, branch):
        """The verdict, and the tests that stand in its way."""
        suite = self.listed.get(branch) or self.listed["main"]
        states = {
            name: self.state(name, keys, branch)
            for name, keys in suite.items()
            if keys["stable"] and keys["frequency"] != "disabled" and name not in self.quarantined
        }
        in_the_way = {name for name, state in states.items() if state != "ready"}
        if "blocked" in states.values():
            return "blocked", in_the_way
        return "unproven" if in_the_way or not states else "ready", in_the_way

    def state(self, test, keys, branch):
        def traits(one):
            return one.traits - {"small"} if "smoke" in one.traits else one.traits

        def is_whole_pass(one):
            skips = one.skips and not one.traits & {"smoke", "small"}
            return one.statuses == ["passed"] * one.planned and not skips

        everywhere = [one for one in self.results if one.test == test]
        kept = [one for one in everywhere if one.branch == branch and one.fate == "kept"]
        for bad in kept:
            answers = [
                one for one in kept if one.age < bad.age and is_whole_pass(one) and traits(one) <= traits(bad)
            ]
            if {"failed", "timeout"} & set(bad.statuses) and not answers:
                return "blocked"
        if test in self.slowed and branch == "main":
            return "blocked"
        proof = min((one for one in kept if not traits(one)), key=lambda one: one.age, default=None)
        if not proof or not is_whole_pass(proof) or proof.age > FRESH_DAYS[keys["frequency"]]:
            return "unproven"
        for one in everywhere:
            owed = one.fate == "lost" and one.branch == branch and not one.traits & {"smoke", "dirty"}
            if one.age < proof.age and (owed or one.fate == "damaged"):
                return "unproven"
        return "ready"


def gate(store, branch, *flags):
    done = CliRunner().invoke(app, ["gate", "--store", store.location, "--branch", branch or "HEAD", *flags])
    assert done.exit_code in (0, 1) and not isinstance(done.exception, Exception), done.exception
    return done


def dashboard_pages(store, folder):
    def read(name):
        text = (folder / f"rollmark-files/data/{name}.js").read_text()
        return json.loads(text[text.index(",") + 1 : text.rindex(")")])

    site.write_site(store, folder)
    return {branch["name"]: read(branch["file"]) for branch in read("site")["branches"]}


def check(seeds, tmp_path, monkeypatch):
    (stand_in := tmp_path / "plotly.js").write_text("")
    monkeypatch.setattr(site, "_chart_library", lambda: stand_in)
    posts, seen = [], Counter()
    monkeypatch.setenv("ROLLMARK_WEBHOOK_URL", "http://127.0.0.1:9")
    monkeypatch.setattr(webhook, "_post", lambda url, text: posts.append(text))
    for seed in seeds:
        world = World(store := open_store(str(tmp_path / f"store-{seed}")), seed)
        world.live()
        if "main" not in {one.branch for one in world.results if one.fate in ("kept", "excluded")}:
            continue
        pages = dashboard_pages(open_store(store.location), tmp_path / f"site-{seed}")
        for branch in world.listed:
            # As if the webhook had last been told something else, so that it speaks.
            store.blobs.put(webhook.STATE_KEY, b'{"open": [], "verdicts": {"main": "unknown"}}')
            posts.clear()
            answer = json.loads((as_json := gate(store, branch, "--json")).stdout)
            verdict, named = answer["verdict"], {one["test"] for one in answer["reasons"]} - {None}
            if branch in world.harmed:
                assert verdict != "ready", (seed, branch)
            else:
                assert (verdict, named) == world.expected(branch), (seed, branch, answer)
            seen[verdict] += 1

            terminal, markdown = gate(store, branch), gate(store, branch, "--markdown")
            assert {done.exit_code for done in (as_json, terminal, markdown)} == {int(verdict != "ready")}
            headline, _, summary = terminal.stdout.splitlines()[0].partition(f" ({branch or 'no branch'}): ")
            assert headline == HEADLINES[verdict]
            assert markdown.stdout.split("\n\n")[0].endswith(f" {headline}")
            assert markdown.stdout.split("\n\n")[1] == summary
            assert all(name in terminal.stdout and f"| {name} |" in markdown.stdout for name in named)
            if branch == "main":
                assert posts[0].splitlines()[-1] == f"{headline} (main): {summary}"
            if branch == "main" or branch in pages:
                assert (pages[branch]["verdict"], pages[branch]["headline"]) == (verdict, headline)
    assert min(seen[verdict] for verdict in HEADLINES) >= len(seeds) / 8, seen


def test_the_gate_follows_the_rules_and_every_output_agrees(tmp_path, monkeypatch):
    check(range(24), tmp_path, monkeypatch)


@pytest.mark.slow
def test_the_same_over_many_more_histories(tmp_path, monkeypatch):
    check(range(24, 400), tmp_path, monkeypatch)

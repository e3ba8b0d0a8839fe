"""Random changes to a store. After each, it is judged with its caches and without them."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from rollmark.errors import InfraError, UsageError
from rollmark.history import decisions
from rollmark.history.evidence import Evidence
from rollmark.history.importing.importer import import_files
from rollmark.history.record import MetricRule, encode
from rollmark.history.regressions import find_regressions
from rollmark.history.store import index
from rollmark.history.store.store import open_store, safe_name
from rollmark.reports.markdown import gate_summary
from rollmark.reports.text.gate import gate_json
from tests.history.support import record

TESTS = ("alpha", "beta")
CHANGES = (
    "slow",
    "mend",
    "backfill",
    "accept",
    "exclude",
    "undo",
    "quarantine",
    "rule",
    "damage",
    "delete",
    "rot",
)


class ReadOnly:
    def __init__(self, blobs):
        self.read, self.stamps = blobs.read, blobs.stamps

    def put(self, key, content):
        raise InfraError("read-only")


class Uncached(ReadOnly):
    def __init__(self, blobs):
        super().__init__(blobs)
        self.read = lambda keys: [None] if keys and keys[0].startswith("index/") else blobs.read(keys)


def answers(location, wrapper=None):
    store = open_store(location)
    store.blobs = wrapper(store.blobs) if wrapper else store.blobs
    found = find_regressions(Evidence(store), None, None)
    return gate_json(found.gates[0]), gate_summary(found.gates[0]), found.series, store.damaged


class World:
    def __init__(self, location, seed, folder):
        self.store, self.dice, self.folder = open_store(location), random.Random(seed), folder
        self.first, self.night = datetime.now(UTC) - timedelta(hours=6), 0
        self.levels, self.min_change = dict.fromkeys(TESTS, 100), None

    def run(self, nights):
        new, rules = {}, {"speed": MetricRule(unit="steps/s", direction="higher", min_change=self.min_change)}
        for night in range(self.night, self.night + nights):
            for test, level in self.levels.items():
                one = record(
                    test, night / 1000, self.dice.gauss(level, 1), first=self.first, metric_rules=rules
                )
                (path := self.folder / one.id).write_bytes(encode(one))
                new[f"records/{safe_name(test)}/{one.id}.json"] = path
        self.store.blobs.add(new)
        self.night += nights

    def change(self, kind):
        store, dice, test = self.store, self.dice, self.dice.choice(TESTS)
        key = dice.choice(sorted(store.blobs.stamps("records"))[-dice.choice([1, 1000]) :])
        if kind in ("slow", "mend"):
            self.levels[test] = self.levels[test] * 0.9 if kind == "slow" else 100
        elif kind == "backfill":
            times = (self.first + timedelta(seconds=dice.randrange(3000)) for _ in range(4))
            rows = "".join(f"{test},speed,{time},70,m5,main\n" for time in times)
            (file := self.folder / "old.csv").write_text(f"test,metric,time,value,hardware,branch\n{rows}")
            import_files(store, [file], None, None)
        elif kind == "accept":
            decisions.accept(store, "*", None, None, "why")
        elif kind == "exclude":
            decisions.exclude(store, key.rpartition("/")[2].removesuffix(".json"), "why")
        elif kind == "undo":
            store.blobs.remove(sorted(store.blobs.stamps(dice.choice(["decisions", "imports"])))[-1:])
        elif kind == "quarantine":
            decisions.quarantine(Evidence(store), test, "why", 3600)
        elif kind == "rule":
            self.min_change = None if self.min_change else 0.3
        elif kind == "damage":
            store.blobs.put(key, b'{"format": 1, "id')
        elif kind == "delete":
            store.blobs.remove([key])
        else:
            [data] = store.blobs.read([key := dice.choice(sorted(store.blobs.stamps("index")))])
            store.blobs.put(key, data.replace(b"99.", b"19."))


def check(location, seed, changes, folder):
    (world := World(location, seed, folder)).run(24)
    answers(location)
    verdicts = Counter()
    for kind in world.dice.sample(CHANGES, changes):
        try:
            world.change(kind)
        except UsageError:
            assert kind in ("accept", "exclude")  # there is no alarm, or the record is damaged
        if nights := world.dice.choice([0, 1, 4]):
            world.run(nights)
        expected = answers(location, Uncached)
        assert answers(location, ReadOnly) == expected, (seed, kind)
        assert answers(location) == expected, (seed, kind)
        verdicts[expected[0]["verdict"]] += 1
    assert world.store.blobs.stamps("index")
    return verdicts


@pytest.fixture(autouse=True)
def as_in_a_large_store(monkeypatch):
    monkeypatch.setattr(index, "SMALL_RUNS", 10)


def test_no_cache_changes_a_verdict(tmp_path):
    verdicts = sum(
        (check(str(tmp_path / f"{seed}"), seed, len(CHANGES), tmp_path) for seed in range(4)), Counter()
    )
    assert verdicts["ready"] and verdicts["blocked"], verdicts


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 5])
def test_nor_in_any_other_kind_of_store(location, seed, tmp_path):
    check(location, seed, len(CHANGES), tmp_path)


@pytest.mark.slow
def test_nor_over_many_more_histories(tmp_path):
    for seed in range(6, 40):
        check(str(tmp_path / f"{seed}"), seed, len(CHANGES), tmp_path)

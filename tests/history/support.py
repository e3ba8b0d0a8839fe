"""Records and stores for the tests of history and of its reports."""

import os
import random
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import orjson

from rollmark.history.detection.alarms import assess_series
from rollmark.history.evidence import Evidence
from rollmark.history.gate import judge
from rollmark.history.record import (
    Attempt,
    ClusterFacts,
    ListedTest,
    MetricRule,
    Phase,
    Record,
    Source,
    SuiteListing,
    new_id,
)
from rollmark.metrics import OWN_KEY, RESULT_VARIABLE, read_metrics

FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=UTC)


def commit_of(night):
    """Each night has a commit of its own."""
    return f"c0ffee{int(night):02}{'0' * 32}"


def record(name="perf", night=0, value=100.0, *, first=FIRST_NIGHT, branch="main", hardware="m5", **fields):
    """A passing run with one watched metric, `speed`."""
    started = first + timedelta(days=night)
    status = fields.get("status", "passed")
    phases = [Phase(name="cluster", seconds=9), Phase(name="script", seconds=51)]
    usual = Record(
        id=f"{started:%Y%m%dT%H%M%S%fZ}-{random.getrandbits(24):06x}",
        run_id=f"night-{night}",
        name=name,
        status=status,
        smoke=False,
        script="python run.py",
        timeout=600,
        started_at=started,
        finished_at=started + timedelta(minutes=1),
        source=Source(commit=commit_of(night), branch=branch),
        cluster=hardware and ClusterFacts(nodes=1, cpus=2, gpus=0, target="local", hardware=hardware),
        versions={"ray": "2.61.0"},
        attempts=[Attempt(status=status, started_at=started, phases=phases)],
        metrics={"speed": value},
        metric_rules={"speed": MetricRule(unit="steps/s", direction="higher")},
    )
    return Record(**dict(usual) | fields)


def reported(folder, report, *arguments):
    """The fields of a run whose script called one of Rollmark's own reporters."""
    file = folder / f"{new_id()}.json"
    with patch.dict(os.environ, {RESULT_VARIABLE: str(file)}):
        report(*arguments)
    metrics = read_metrics(result := orjson.loads(file.read_bytes()))
    return {
        "result": result,
        "notes": result[OWN_KEY].get("notes", []),
        "metrics": {name: one.value for name, one in metrics.items()},
        "metric_rules": {
            name: MetricRule(unit=one.unit, direction=one.direction) for name, one in metrics.items()
        },
    }


def list_suite(store, tests, night=0, *, first=FIRST_NIGHT, branch="main", commit=None, **fields):
    """Stores a committed suite, and returns its key. A test is a nightly one's name, or its keys."""
    at, number = first + timedelta(days=night), int(night if commit is None else commit)
    source = Source(commit=commit_of(number), branch=branch, commit_time=1e9 + number)
    parents = {commit_of(one): [commit_of(one - 1)] if one else [] for one in range(number + 1)}
    usual = {"file": "release_tests.yaml", "committed": True, "source": source, "parents": parents}
    keys = [{"name": test} if isinstance(test, str) else test for test in tests]
    listed = [ListedTest(**{"frequency": "nightly"} | test) for test in keys]
    name = f"{at:%Y%m%dT%H%M%S%fZ}-{random.getrandbits(24):06x}"
    return store.put_listing(SuiteListing(id=name, at=at, tests=listed, **usual | fields))


def assess(history):
    """Its series by the branch that they ran on."""
    return [assess_series(series, history) for series in history.series]


def judge_latest(store):
    evidence = Evidence(store)
    return judge(evidence, evidence.checked_out())


def gate_at(store, night, branch="main", **options):
    """The verdict on the branch's latest run."""
    evidence = Evidence(store, now=(FIRST_NIGHT + timedelta(days=night)).timestamp())
    return judge(evidence, evidence.latest_on(branch), **options)


def steady(count, level=100.0):
    """About 1% of noise, and the same every time."""
    return [level * (1 + (0, 1, -1, 0.5, -1.5, 1.5, -0.5)[night % 7] / 100) for night in range(count)]


def fill(store, values, name="perf", start=0, **fields):
    records = [record(name, start + night, value, **fields) for night, value in enumerate(values)]
    for one in records:
        store.put_record(one)
    return records


def fill_with_regression(store, name="perf", **fields):
    """Twelve good nights, then an upgrade of Ray and three nights that are 20% slower."""
    good = fill(store, steady(12), name, **fields)
    return good + fill(store, steady(3, 80), name, start=12, versions={"ray": "2.62.0"}, **fields)

"""The cost of `gate`, `regressions` and `dashboard` on a large store on disk, as whole commands."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from targets import Targets

from rollmark.history.record import (
    Attempt,
    ClusterFacts,
    ListedTest,
    MetricRule,
    Phase,
    Record,
    Source,
    SuiteListing,
    encode,
    id_at,
)
from rollmark.history.store.store import ListingKey, safe_name

METRICS = [f"experiment-{number}/steps_per_s" for number in range(10)]
NEW_NIGHTS = 10  # enough for most indexes to be written again within them
NOW = datetime.now(UTC)


class Nightly:
    """Writes what a nightly suite would. One metric in fifty regresses a week before the last night."""

    def __init__(self, store: Path, tests: int, nights: int) -> None:
        self.store, self.nights, self.night, self.rng = store, nights, 0, random.Random(0)
        self.slowed = {
            f"test_{test}": {name for name in METRICS if self.rng.random() < 0.02} for test in range(tests)
        }
        (store / "files").mkdir(parents=True)
        (store / "files/log").write_text("iteration 12: episode_return_mean=173.2, 4,210 steps/s\n" * 360)
        phases = [Phase(name=name, seconds=0) for name in ("cluster", "setup", "script")]
        record = Record(
            id="",
            run_id="",
            name="",
            status="passed",
            smoke=False,
            frequency="nightly",
            script="python run.py",
            timeout=600,
            started_at=NOW,
            finished_at=NOW,
            cluster=ClusterFacts(nodes=4, cpus=32, gpus=0, target="aws", hardware="4 × m5.2xlarge"),
            versions={"python": "3.11.7", "ray": "2.61.0", "torch": "2.13.0", "openenv": "0.10.0"},
            attempts=[Attempt(status="passed", exit_code=0, started_at=NOW, phases=phases, log="files/log")],
            metric_rules={name: MetricRule(unit="steps/s", direction="higher") for name in METRICS},
        )
        self.fields = json.loads(encode(record))

    def run(self, nights: int) -> None:
        for _ in range(nights):
            self.night += 1
            self._run_once(NOW - timedelta(days=self.nights - self.night, hours=1))

    def _run_once(self, began: datetime) -> None:
        rng, night, tests = self.rng, self.night, list(self.slowed)
        source = Source(commit=f"{night:040x}", branch="main", commit_time=began.timestamp() - 60)
        listing = SuiteListing(
            id=id_at(began),
            at=began,
            file="release_tests.yaml",
            source=source,
            committed=True,
            tests=[ListedTest(name=test, frequency="nightly") for test in tests],
            started=tests,
            parents={f"{night:040x}": [f"{night - 1:040x}"] if night > 1 else []},
        )
        self._write(key := str(ListingKey.of(listing)), listing.model_dump_json())
        fields = self.fields | {"run_id": listing.id, "listing": key, "source": source.model_dump()}
        for number, test in enumerate(tests):
            slowed = self.slowed[test] if night > self.nights - 7 else ()
            metrics = {name: rng.gauss(800 if name in slowed else 1000, 30) for name in METRICS}
            for phase in fields["attempts"][0]["phases"]:
                phase["seconds"] = rng.uniform(10, 15)
            fields |= {
                "id": f"{listing.id}-{number:06x}",
                "name": test,
                "metrics": metrics,
                "result": metrics,
            }
            fields["started_at"] = (started := began + timedelta(seconds=number)).isoformat()
            fields["finished_at"] = (started + timedelta(seconds=rng.uniform(30, 45))).isoformat()
            self._write(f"records/{safe_name(test)}/{fields['id']}.json", json.dumps(fields))

    def _write(self, key: str, text: str) -> None:
        (path := self.store / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def run(store: Path, *arguments: str) -> tuple[float, str]:
    """The command's seconds and output."""
    command = [sys.executable, "-m", "rollmark", *arguments, "--store", store.name]
    variables = dict(os.environ)
    variables.pop("ROLLMARK_WEBHOOK_URL", None)
    began = time.perf_counter()
    done = subprocess.run(command, cwd=store.parent, env=variables, capture_output=True, text=True)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    return time.perf_counter() - began, done.stdout


def seconds_of_commands(store: Path) -> dict[str, float]:
    return {
        "regressions_with_no_index": run(store, "regressions")[0],
        "regressions": run(store, "regressions")[0],
        "dashboard": run(store, "dashboard", "--out", "site")[0],
    }


def first_page_megabytes(site: Path) -> float:
    """All that the overview loads; tests/reports/dashboard/test_tour.py holds it to these files."""
    assets = site / "rollmark-files"
    files = [site / "index.html", assets / "data/site.js", *assets.glob("data/branch-*")]
    files += [file for file in assets.rglob("*.*") if file.parent.name != "data"]
    return sum(file.stat().st_size for file in files if file.name != "plotly.min.js") / 1e6


def large_store(targets: Targets, folder: Path) -> None:
    nightly = Nightly(store := folder / "store", 200, 365 + NEW_NIGHTS)
    nightly.run(365)
    for name, seconds in seconds_of_commands(store).items():
        targets.at_most(name, seconds, 30 if name == "dashboard" else 10, "s")
    targets.at_most("first_page", first_page_megabytes(folder / "site"), 2, "MB")

    times = []
    for _ in range(NEW_NIGHTS):
        nightly.run(1)
        seconds, answer = run(store, "gate", "--json")
        times.append(seconds)
    alarmed = {one["test"] for one in json.loads(answer)["reasons"] if one["kind"] == "regressed"}
    assert alarmed >= {test for test, slowed in nightly.slowed.items() if slowed}, "the gate missed a drop"
    targets.at_most("gate", statistics.mean(times), 3, "s")
    targets.show("gate_on_its_slowest_night", max(times), "s")


def ten_times_the_history(targets: Targets, folder: Path) -> None:
    seconds = []
    for nights in (365, 3650):
        Nightly(store := folder / f"{nights}/store", 10, nights).run(nights)
        seconds.append(seconds_of_commands(store))
    for name in seconds[0]:
        targets.at_most(f"ten_times_the_history/{name}", seconds[1][name] / seconds[0][name], 12, "×")


if __name__ == "__main__":
    with Targets(argparse.ArgumentParser()) as targets, tempfile.TemporaryDirectory() as folder:
        large_store(targets, Path(folder))
        if not targets.options.smoke_test:
            ten_times_the_history(targets, Path(folder))

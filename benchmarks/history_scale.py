"""The cost of `regressions` and `dashboard` on a large store on disk, as whole commands."""

import json
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from rollmark.history.record import Attempt, ClusterFacts, MetricRule, Phase, Record, encode
from rollmark.history.store.store import safe_name

METRICS = [f"experiment-{number}/steps_per_s" for number in range(10)]
NOW = datetime.now(UTC)


def write_store(root: Path, tests: int, nights: int) -> None:
    """Every run names one 20 kB log. One metric in fifty ends with a regression."""
    (root / "files").mkdir(parents=True)
    (root / "files/log").write_text("iteration 12: episode_return_mean=173.2, 4,210 steps/s\n" * 360)
    phases = [Phase(name=name, seconds=12.5) for name in ("cluster", "setup", "script")]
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
    fields, rng = json.loads(encode(record)), random.Random(0)
    for test in range(tests):
        folder = root / "records" / safe_name(f"test_{test}")
        folder.mkdir(parents=True)
        stepping = {name for name in METRICS if rng.random() < 0.02}
        for night in range(nights):
            started = NOW - timedelta(days=nights - night)
            slowed = stepping if night > nights - 8 else ()
            metrics = {name: rng.gauss(800 if name in slowed else 1000, 30) for name in METRICS}
            fields |= {"id": f"{started:%Y%m%d}-{test}", "run_id": str(night), "name": f"test_{test}"}
            fields |= {"started_at": started.isoformat(), "finished_at": started.isoformat()}
            fields |= {"source": {"commit": f"{night:040x}", "branch": "main"}}
            fields |= {"metrics": metrics, "result": metrics}
            (folder / f"{fields['id']}.json").write_text(json.dumps(fields))


def measure(root: Path, tests: int, nights: int) -> dict[str, float]:
    write_store(root / "store", tests, nights)
    commands = {
        "regressions, rebuilding the index": ["regressions"],
        "regressions": ["regressions"],
        "dashboard": ["dashboard", "--out", "site"],
    }
    seconds = {}
    for name, arguments in commands.items():
        began = time.perf_counter()
        command = [sys.executable, "-m", "rollmark", *arguments, "--store", "store"]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        seconds[name] = time.perf_counter() - began
        assert done.returncode in (0, 1) and not done.stderr, done.stderr
    return seconds


def first_page_megabytes(site: Path) -> float:
    """All that the overview loads; tests/reports/dashboard/test_tour.py holds it to these files."""
    assets = site / "rollmark-files"
    files = [site / "index.html", assets / "data/site.js", *assets.glob("data/branch-*")]
    files += [file for file in assets.rglob("*.*") if file.parent.name != "data"]
    return sum(file.stat().st_size for file in files if file.name != "plotly.min.js") / 1e6


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        large = measure(Path(folder, "large"), 200, 365)
        megabytes = first_page_megabytes(Path(folder, "large/site"))
        year, decade = measure(Path(folder, "year"), 10, 365), measure(Path(folder, "decade"), 10, 3650)
    print("200 tests × 365 nights × 10 metrics; the ratios are 3,650 nights over 365, at 10 tests")
    figures = [(f"{name}, s", took, 30 if name == "dashboard" else 10) for name, took in large.items()]
    figures += [("first page, MB", megabytes, 2)]
    figures += [(f"{name}, ratio", decade[name] / year[name], 12) for name in year]
    for name, figure, target in figures:
        print(f"{name:42}{figure:6.2f}  (target < {target})  {'ok' if figure < target else 'MISSED'}")
    return int(any(figure >= target for _, figure, target in figures))


if __name__ == "__main__":
    sys.exit(main())

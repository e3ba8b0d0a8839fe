"""What Rollmark itself costs: listing a large suite, and one more test on a cluster that is already up."""

import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from targets import Targets

from rollmark.clusters import registry
from rollmark.clusters.ray_api import RayApi
from rollmark.clusters.targets import backend_for
from rollmark.history.store.store import open_store
from rollmark.runner.lease import ENDED, new_job_id

ROUNDS = 2
JOBS = 5
SCRIPT = "python -c pass"
ENTRY = """
- name: test_{number}
  group: benchmarks
  frequency: nightly
  cluster: {{compute_template: node.yaml}}
  run: {{timeout: 7200, script: {script}}}
  smoke_test:
    run: {{timeout: 600}}
"""


def rollmark(folder: Path, *arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "rollmark", *arguments], cwd=folder, check=True, capture_output=True
    )
    return time.perf_counter() - began


def write_suite(folder: Path, tests: int) -> None:
    (folder / "node.yaml").write_text("head_node_type: {instance_type: m5.xlarge}")
    entries = (ENTRY.format(number=number, script=SCRIPT) for number in range(tests))
    (folder / "release_tests.yaml").write_text("".join(entries))


def further_tests(folder: Path) -> list[float]:
    """From one stored record to the next, so upload, log, record and clean-up all count."""
    with tempfile.TemporaryDirectory() as store:
        rollmark(folder, "run", "--store", store)
        ends = sorted(record.finished_at for record in open_store(store).records())
    return [(later - earlier).total_seconds() for earlier, later in pairwise(ends)]


def bare_jobs(folder: Path) -> list[float]:
    """The same script with no working folder, from its submission until Ray says that it has ended."""
    name = f"bench-{time.time_ns()}"
    rollmark(folder, "cluster", "up", "node.yaml", "--name", name, "--lifetime", "10m")
    cluster = registry.recall(name)
    assert cluster
    seconds = []
    try:
        with backend_for(cluster).connect(cluster) as endpoint:
            dashboard = RayApi(endpoint)
            for _ in range(JOBS + 1):
                began = time.perf_counter()
                dashboard.submit(job := new_job_id(), SCRIPT, {}, "bare")
                while (dashboard.job(job) or {}).get("status") not in ENDED:
                    time.sleep(0.05)
                seconds.append(time.perf_counter() - began)
    finally:
        rollmark(folder, "cluster", "down", name)
    return seconds[1:]


if __name__ == "__main__":
    with Targets() as targets, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_suite(folder, 1000)
        listing = statistics.median(rollmark(folder, "list") for _ in range(5))
        targets.at_most("list_1000_tests", listing, 1, "s")

        write_suite(folder, JOBS + 1)
        rounds = [(further_tests(folder), bare_jobs(folder)) for _ in range(ROUNDS)]
        ours, bare = (statistics.median(t for one in rounds for t in one[side]) for side in (0, 1))
        targets.show("further_test", ours, "s")
        targets.at_most("further_test/against_bare_job", ours / bare, 1.3, "×")

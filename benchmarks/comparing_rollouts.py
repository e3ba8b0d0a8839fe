"""`compare` and `bisect` on real rollouts, under this machine's own noise. Each part takes many minutes.

Usage: comparing_rollouts.py [noise] [planted]
"""

import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean, median, stdev

from rich.console import Console

from rollmark.clusters.targets import Target
from rollmark.comparison.pairs import Pairs, Sample
from rollmark.comparison.revisions import Revisions
from rollmark.comparison.sampling import Sampler
from rollmark.history.record import MetricRule
from rollmark.history.store.store import open_store
from rollmark.reports.progress import Progress
from rollmark.runner.runner import Runner
from rollmark.system.git import git

PAIRS = 60
TRIALS = 2000
METRIC = "steps_per_s"
SUITE = "- {name: rollout, run: {script: rollmark rollout env --episodes 2000}}\n"
STEP = "        if STEP_SECONDS:\n"
WASTE = "        sum(range(15000))\n"


def commit(folder: Path, message: str) -> str:
    git(folder, "add", "--all")
    who = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid")
    git(folder, *who, "commit", "--allow-empty", "--no-gpg-sign", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def new_project(folder: Path) -> str:
    shutil.copytree(Path(__file__).with_name("cartpole_env"), folder / "env")
    (folder / "release_tests.yaml").write_text(SUITE)
    (folder / ".gitignore").write_text(".rollmark/\n__pycache__/\n")
    git(folder, "init", "--initial-branch=main")
    return commit(folder, "Add CartPole")


def record_pairs(folder: Path) -> list[tuple[float, float]]:
    store = open_store(str(folder / ".rollmark"))
    with (
        closing(Revisions(folder / "release_tests.yaml", store.local_dir)) as revisions,
        Runner(Target("local"), store, Progress(Console(stderr=True))) as runner,
    ):
        revision = revisions.at("HEAD")
        sampler = Sampler(runner, revisions, revision.plan("rollout", smoke=False), "compare", "noise")
        pairs = []
        for number in range(PAIRS):
            first, second = (sampler.sample(revision, number).metrics[METRIC] for _ in range(2))
            print(f"pair {number + 1}: {first:,.0f} and {second:,.0f} steps/s", file=sys.stderr)
            pairs.append((first, second))
    return pairs


def resample(recorded: list[tuple[float, float]], change: float) -> tuple[float, float]:
    """The percentage of comparisons that say "worse", and their mean number of pairs."""
    rng, rules = random.Random(0), {METRIC: MetricRule(direction="higher")}
    worse, counts = 0, []
    for _ in range(TRIALS):
        pairs = Pairs()
        drawn = [rng.sample(rng.choice(recorded), 2) for _ in range(pairs.max_pairs)]
        for _ in pairs.run(
            lambda n, drawn=drawn: Sample("passed", {METRIC: drawn[n][0]}, rules),
            lambda n, drawn=drawn: Sample("passed", {METRIC: drawn[n][1] * (1 + change)}, rules),
            rng,
        ):
            pass
        worse += pairs.rows()[0].verdict == "worse"
        counts.append(len(pairs.samples))
    return 100 * worse / TRIALS, fmean(counts)


def noise(folder: Path) -> bool:
    new_project(folder)
    recorded = record_pairs(folder)
    rates = [rate for pair in recorded for rate in pair]
    within = stdev(math.log(second / first) for first, second in recorded) / math.sqrt(2)
    print(
        f"{PAIRS} pairs of one commit: a median of {median(rates):,.0f} steps/s; a run's noise is "
        f"{stdev(map(math.log, rates)):.1%} over all runs, and {within:.1%} within a pair"
    )
    (false, false_pairs), (caught, caught_pairs) = resample(recorded, 0), resample(recorded, -0.15)
    print(f"no change: {false:.1f}% worse, in {false_pairs:.1f} pairs (target: under 5%)")
    print(f"a 15% loss: {caught:.1f}% worse, in {caught_pairs:.1f} pairs (target: 90%)")
    return false < 5 and caught >= 90


def planted(folder: Path) -> bool:
    """The fifth of eight commits wastes time in every step."""
    good, app = new_project(folder), folder / "env/server/app.py"
    for number in range(1, 9):
        if number == 5:
            app.write_text(app.read_text().replace(STEP, WASTE + STEP))
            culprit = commit(folder, "Check the state in every step")
        else:
            commit(folder, f"Change nothing, {number}")

    def rollmark(*arguments: str) -> str:
        began, command = time.monotonic(), [sys.executable, "-m", "rollmark", *arguments]
        said = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True).stdout
        print(f"$ rollmark {' '.join(arguments)}\n{said}({time.monotonic() - began:.0f} s)", flush=True)
        return said

    rows = json.loads(rollmark("compare", "--base", "HEAD~8", "--json"))
    found = rollmark("bisect", "rollout", METRIC, "--good", good[:8])
    worse = [row["metric"] for row in rows if row["verdict"] == "worse"]
    return worse == [METRIC] and f"culprit is {culprit}" in found


def main() -> int:
    missed = False
    for name in sys.argv[1:] or ["noise", "planted"]:
        with tempfile.TemporaryDirectory() as scratch:
            met = {"noise": noise, "planted": planted}[name](Path(scratch))
        print(f"{name}: {'ok' if met else 'MISSED'}", flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

"""How often `compare`, `bisect` and `inspect --against` are right, on simulated runs.

The commands' own code decides. Usage: comparing.py [compare] [hidden] [tasks] [bisect]
"""

import random
import sys
from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rollmark.comparison.paired import MAX_PAIRS
from rollmark.comparison.pairs import Pairs, Sample
from rollmark.comparison.rollouts import judge_rollouts
from rollmark.comparison.search import Search
from rollmark.history.record import MetricRule

TRIALS = 2000
BISECTS = 1000
TASK_TRIALS = 200
COMMITS = [f"{number:08}" for number in range(33)]  # the good end, and 32 that may be the culprit


class Side(NamedTuple):
    level: float = 1  # of the first metric; any others stay at 1
    noise: float = 0
    rare: float = 0  # the share of runs whose value is multiplied by `factor`
    factor: float = 0.7

    def draw(self, rng: np.random.Generator, metrics: int) -> np.ndarray:
        """By trial, pair and metric."""
        shape = (TRIALS, MAX_PAIRS, metrics)
        values = rng.normal(1, self.noise, shape) * np.where(rng.random(shape) < self.rare, self.factor, 1)
        values[..., 0] *= self.level
        return values


def compare(base: Side, head: Side, metrics: int = 1, direction: str = "higher") -> tuple[Counter, float]:
    """The percentage of each verdict of the whole comparison, and the mean number of pairs."""
    rng, order = np.random.default_rng(0), random.Random(0)
    rules = dict.fromkeys(map(str, range(metrics)), MetricRule(direction=direction))

    def side(values: np.ndarray) -> Callable[[int], Sample]:
        return lambda pair: Sample("passed", dict(zip(rules, values[pair].tolist(), strict=True)), rules)

    verdicts, counts = Counter(), []
    for old, new in zip(base.draw(rng, metrics), head.draw(rng, metrics), strict=True):
        pairs = Pairs()
        *_, count = pairs.run(side(old), side(new), order)
        verdicts[pairs.rows()[0].verdict] += 100 / TRIALS
        counts.append(count)
    return verdicts, fmean(counts)


def show(label: str, text: str, met: bool = True, target: str = "") -> bool:
    outcome = f"  (target: {target})  {'ok' if met else 'MISSED'}" if target else ""
    print(f"{label:58} {text}{outcome}", flush=True)
    return met


def shares(verdicts: Counter, pairs: float) -> str:
    listed = (f"{verdicts[one]:.1f}% {one}" for one in ("worse", "same", "undecided", "better"))
    return f"{', '.join(listed)}, {pairs:.1f} pairs"


def steady_changes() -> list[bool]:
    rows = [(-0.1, 0.05, 0.03, 1), (0, 0.05, 0.03, 1), (0, 0.05, 0.03, 10), (-0.1, 0.05, 0.03, 10)]
    rows += [(change, noise, 0, 1) for noise in (0.02, 0.1) for change in (0, -0.1)]
    met = []
    for row in rows:
        change, noise, disturbed, metrics = row
        verdicts, pairs = compare(Side(1, noise, disturbed), Side(1 + change, noise, disturbed), metrics)
        label = f"{change:+.0%}, {noise:.0%} noise, {disturbed:.0%} disturbed, {metrics} metric(s)"
        text = shares(verdicts, pairs)
        if row == rows[0]:
            met.append(show(label, text, verdicts["worse"] >= 99 and pairs <= 10, "99% worse, 10 pairs"))
        elif not change:
            met.append(show(label, text, verdicts["worse"] < 5, "under 5% worse"))
        else:
            show(label, text)
    return met


def hidden_losses() -> list[bool]:
    """Losses that hit only some of the head's runs."""
    rows = {
        f"a fifth fall from a ceiling to {factor:.0%}": (Side(), Side(1, 0, 0.2, factor), 1, "higher")
        for factor in (0, 0.5, 0.9)
    }
    for noise in (0, 0.01, 0.02, 0.05):
        base = Side(1, noise)
        rows[f"30% lose 40% of their speed, {noise:.0%} noise"] = base, Side(1, noise, 0.3, 0.6), 1, "higher"
        rows[f"30% take 40% more time, {noise:.0%} noise"] = base, Side(1, noise, 0.3, 1.4), 1, "lower"
    met = []
    for label, arguments in rows.items():
        verdicts, pairs = compare(*arguments)
        met.append(show(label, shares(verdicts, pairs), verdicts["same"] < 5, "under 5% same"))
    return met


class Episode(NamedTuple):
    episode: int
    task: str
    seed: int
    score: float
    end: str = "done"


def tasks_against_themselves() -> list[bool]:
    """One policy twice, on tasks that it passes half of the time."""
    rng, met = np.random.default_rng(0), []
    for tasks, episodes in ((200, 3), (200, 5), (20, 3), (20, 10)):
        false = 0
        for trial in rng.random((TASK_TRIALS, 2, tasks * episodes)).round().tolist():
            base, head = ([Episode(n, str(n % tasks), n, won) for n, won in enumerate(run)] for run in trial)
            judged = judge_rollouts(base, head)
            false += any(row.verdict in ("worse", "better") for row in judged.tasks.values())
        text = f"{false / TASK_TRIALS:.1%} have a task that is worse or better"
        label = f"{tasks} pass-or-fail tasks, {episodes} episodes each"
        met.append(show(label, text, false / TASK_TRIALS < 0.05, "under 5%"))
    return met


def bisect(bad: Side, failures: float = 0) -> tuple[float, float, float]:
    """The percentages of right and of wrong commits, and the mean number of runs."""
    rng, rules = random.Random(0), {"speed": MetricRule(direction="higher")}
    good = bad._replace(level=1)
    right = wrong = runs = 0
    for _ in range(BISECTS):
        culprit = rng.choice(COMMITS[1:])

        def measure(commit: str, _: int, culprit: str = culprit) -> Sample:
            nonlocal runs
            runs += 1
            if failures:
                return Sample("failed" if commit >= culprit and rng.random() < failures else "passed")
            side = bad if commit >= culprit else good
            value = side.level * rng.gauss(1, side.noise) * (side.factor if rng.random() < side.rare else 1)
            return Sample("passed", {"speed": value}, rules)

        search = Search(COMMITS, COMMITS[0], measure, None if failures else "speed", rng=rng)
        search.run()
        if search.end == "found" and search.suspects == [culprit] and (failures or bad != good):
            right += 1
        elif search.end == "found":
            wrong += 1
    return 100 * right / BISECTS, 100 * wrong / BISECTS, runs / BISECTS


def bisections() -> list[bool]:
    rows = {
        "-10%, 5% noise": (Side(0.9, 0.05),),
        "-10%, 5% noise, 3% disturbed": (Side(0.9, 0.05, 0.03),),
        "-10%, 2% noise": (Side(0.9, 0.02),),
        "-10%, no noise": (Side(0.9),),
        "no change, 5% noise": (Side(1, 0.05),),
        "always fails": (Side(), 1),
        "fails 30% of the time": (Side(), 0.3),
    }
    met = []
    for label, arguments in rows.items():
        right, wrong, runs = bisect(*arguments)
        text = f"{right:.1f}% right, {wrong:.1f}% wrong, {runs:.0f} runs"
        if met:
            show(label, text)
        else:
            met.append(show(label, text, right >= 85 and wrong < 1, "85% right, under 1% wrong"))
    return met


PARTS = {
    "compare": steady_changes,
    "hidden": hidden_losses,
    "tasks": tasks_against_themselves,
    "bisect": bisections,
}

if __name__ == "__main__":
    outcomes = [met for part in sys.argv[1:] or PARTS for met in PARTS[part]()]
    sys.exit(not all(outcomes))

"""How often `compare` and `bisect` are right, on simulated runs. The commands' own code decides."""

import random
import sys
from collections import Counter
from statistics import fmean

from rollmark.comparison.pairs import Pairs, Sample
from rollmark.comparison.search import Search
from rollmark.history.record import MetricRule

TRIALS = 2000
BISECTS = 1000
COMMITS = [f"{number:08}" for number in range(33)]  # the good end, and 32 that may be the culprit
HIGHER = MetricRule(direction="higher")


def noisy_run(rng: random.Random, level: float, noise: float, disturbed: float, metrics: int = 1) -> Sample:
    """Metric 0 is at `level`, and the others never change."""
    values: dict[str, float | None] = {
        str(number): (level if number == 0 else 1)
        * rng.gauss(1, noise)
        * (0.7 if rng.random() < disturbed else 1)
        for number in range(metrics)
    }
    return Sample("passed", values, dict.fromkeys(values, HIGHER))


def compare(change: float, noise: float, disturbed: float, metrics: int = 1) -> tuple[Counter[str], float]:
    """The percentage of each verdict of the whole comparison, and the mean number of pairs."""
    rng = random.Random(repr((change, noise, disturbed, metrics)))
    verdicts, counts = [], []
    for _ in range(TRIALS):
        pairs = Pairs()
        for _ in pairs.run(
            lambda _: noisy_run(rng, 1, noise, disturbed, metrics),
            lambda _: noisy_run(rng, 1 + change, noise, disturbed, metrics),
            rng,
        ):
            pass
        verdicts.append(pairs.findings()[0].estimate.verdict)
        counts.append(len(pairs.samples))
    return Counter({verdict: 100 * n / TRIALS for verdict, n in Counter(verdicts).items()}), fmean(counts)


def bisect(
    change: float, noise: float, disturbed: float = 0, failures: float = 0
) -> tuple[float, float, float]:
    """The percentages of right and of wrong commits, and the mean number of runs."""
    rng = random.Random(repr((change, noise, disturbed, failures)))
    right = wrong = runs = 0
    for _ in range(BISECTS):
        culprit = rng.choice(COMMITS[1:])

        def measure(commit: str, culprit: str = culprit) -> Sample:
            nonlocal runs
            runs += 1
            if failures:
                return Sample("failed" if commit >= culprit and rng.random() < failures else "passed")
            return noisy_run(rng, 1 + change * (commit >= culprit), noise, disturbed)

        search = Search(COMMITS, COMMITS[0], measure, None if failures else "0", rng=rng)
        search.run()
        if search.end == "found":
            is_right = search.suspects == [culprit] and bool(change or failures)
            right, wrong = right + is_right, wrong + (not is_right)
    return 100 * right / BISECTS, 100 * wrong / BISECTS, runs / BISECTS


def main() -> int:
    missed = False

    def show(label: str, text: str, met: bool | None = None, target: str = "") -> None:
        nonlocal missed
        missed |= met is False
        print(
            f"{label:52} {text}"
            + ("" if met is None else f"  (target: {target})  {'ok' if met else 'MISSED'}")
        )

    print(f"compare, {TRIALS} trials a row")
    rows = [(-0.1, 0.05, 0.03, 1), (0, 0.05, 0.03, 1), (0, 0.05, 0.03, 10), (-0.1, 0.05, 0.03, 10)]
    rows += [(change, noise, 0, 1) for noise in (0.02, 0.1) for change in (0, -0.1)]
    for number, (change, noise, disturbed, metrics) in enumerate(rows):
        verdicts, pairs = compare(change, noise, disturbed, metrics)
        label = f"{change:+.0%}, {noise:.0%} noise, {disturbed:.0%} disturbed, {metrics} metric(s)"
        text = ", ".join(f"{verdicts[one]:.1f}% {one}" for one in ("worse", "same", "undecided", "better"))
        text += f", {pairs:.1f} pairs"
        if number == 0:
            show(label, text, verdicts["worse"] >= 99 and pairs <= 10, "99% worse, 10 pairs")
        else:
            show(label, text, None if change else verdicts["worse"] < 5, "under 5% worse")

    print(f"bisect, {len(COMMITS) - 1} commits, {BISECTS} trials a row")
    for number, (label, arguments) in enumerate(
        {
            "-10%, 5% noise": (-0.1, 0.05),
            "-10%, 5% noise, 3% disturbed": (-0.1, 0.05, 0.03),
            "-10%, 2% noise": (-0.1, 0.02),
            "-10%, no noise": (-0.1, 0),
            "no change, 5% noise": (0, 0.05),
            "always fails": (0, 0, 0, 1),
            "fails 30% of the time": (0, 0, 0, 0.3),
        }.items()
    ):
        right, wrong, runs = bisect(*arguments)
        met = right >= 85 and wrong < 1 if number == 0 else None
        show(
            label,
            f"{right:.1f}% right, {wrong:.1f}% wrong, {runs:.0f} runs",
            met,
            "85% right, under 1% wrong",
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

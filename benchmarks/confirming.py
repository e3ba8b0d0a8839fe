"""False alarms, catches and extra runs of nightly runs with `--confirm`, on seeded synthetic series.

The protocol is that of detector.py's hardest row: a step on night 50, 5% noise, and 3% of runs at -30%. A
false alarm is one raised on nights 30 to 49. Each night has a new commit, is judged by the real detector, and
from night 20 on is settled by the real rule. Confirming runs are as noisy as nightly ones.

Usage: confirming.py [SERIES [SEED]]. The rule was tuned on other seeds than the default.
"""

import random
import sys
from dataclasses import dataclass, field
from statistics import fmean

from rollmark.comparison.pairs import Sample
from rollmark.comparison.settling import Settling
from rollmark.comparison.suspects import suspect_of
from rollmark.history.detection.alarms import add_rerun
from rollmark.history.detection.detector import detect
from rollmark.history.detection.findings import Findings, Reruns
from rollmark.history.record import MetricRule

SERIES = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
SEED = sys.argv[2] if len(sys.argv) > 2 else "fresh"
FIRST_CONFIRMED, FIRST_JUDGED, STEP, LAST = 20, 30, 50, 59
MOST_FALSE, LEAST_CAUGHT = 0.1, 95
RULE = MetricRule(direction="higher")


@dataclass(frozen=True)
class World:
    cause: str = "commit"  # or "machine", which every commit shares; or "cold", which a warm cluster lacks
    step: float = 0.10
    run_noise: float = 0.05
    night_noise: float = 0  # shared by all of a night's runs


@dataclass
class Nights:
    """One series."""

    world: World
    rng: random.Random
    values: list[float] = field(default_factory=list)
    reruns: Reruns = field(default_factory=Reruns)
    extra_runs: list[int] = field(default_factory=list)
    weather: float = 0

    def measure(self, commit: int, *, is_warm: bool) -> float:
        world, rng = self.world, self.rng
        night = len(self.values) + (not is_warm)
        dropped = {"commit": commit >= STEP, "machine": night >= STEP, "cold": night >= STEP and not is_warm}
        value = 100 * (1 - world.step * dropped[world.cause] + self.weather + rng.gauss(0, world.run_noise))
        return value * (0.7 if rng.random() < 0.03 else 1)

    def play(self) -> tuple[list[int], list[int]]:
        """The nights on which alarms were raised, with `--confirm` and without."""
        found, raised = Findings(), []
        for night in range(1, LAST + 1):
            self.weather = self.rng.gauss(0, self.world.night_noise)
            self.values.append(self.measure(night, is_warm=False))
            self.extra_runs.append(0)
            if night >= FIRST_CONFIRMED - 1 and not any(one >= STEP for one in raised):
                found = self.judge(night, found)
                raised += [night] * (night in alarm_nights(found))
        return raised, alarm_nights(detect(self.values, "higher"))

    def judge(self, night: int, before: Findings) -> Findings:
        def run(commit: int) -> Sample:
            self.extra_runs[-1] += 1
            return Sample("passed", {"speed": self.measure(commit, is_warm=True)}, {"speed": RULE})

        now = detect(self.values, "higher", reruns=self.reruns)
        if not (suspect := suspect_of("speed", RULE, self.values, before, now)):
            return now
        settling = Settling(
            [suspect], lambda: run(night), lambda back: lambda: run(night - back["speed"]), self.rng
        )
        add_rerun(self.reruns, night - 1, *settling.run(), None)
        return detect(self.values, "higher", reruns=self.reruns)


def alarm_nights(found: Findings) -> list[int]:
    return [shift.raised + 1 for shift in found.shifts if shift.kind != "improvement"]


def caught_on(raised: list[int]) -> int:
    return min((night for night in raised if night >= STEP), default=LAST + 1)


def row(name: str, world: World, count: int) -> tuple[float, float]:
    """Returns the false alarms in 100 nights, and the percentage caught within two."""
    series = [Nights(world, random.Random(f"{SEED} {name} {number}")) for number in range(count)]
    played = [one.play() for one in series]
    print(f"{name} ({count} series)")
    figures = []
    for side, label in enumerate(("with --confirm", "without")):
        raised = [both[side] for both in played]
        false = fmean(sum(FIRST_JUDGED <= night < STEP for night in one) for one in raised)
        false *= 100 / (STEP - FIRST_JUDGED)
        caught = [100 * fmean(caught_on(one) < STEP + nights for one in raised) for nights in (2, 5, 10)]
        within = "{:.1f}% caught within 2 nights, {:.1f}% within 5, {:.1f}% within 10".format(*caught)
        print(f"  {label:15} {false:.3f} false alarms per 100 nights; {within}")
        figures.append((false, caught[0]))
    # A false alarm just before the step leaves the two histories with different baselines.
    clean = [both for both in played if not any(night < STEP for one in both for night in one)]
    later = sum(caught_on(confirming) > caught_on(plain) for confirming, plain in clean)
    quiet = [runs for one in series for runs in one.extra_runs[FIRST_JUDGED - 1 : STEP - 1]]
    print(
        f"  later than without in {later} of the {len(clean)} series with no false alarm; extra runs: "
        f"{fmean(quiet):.2f} a quiet night ({fmean(map(bool, quiet)):.0%} have any), "
        f"{fmean(sum(one.extra_runs[STEP - 1 :]) for one in series):.1f} for the drop",
        flush=True,
    )
    return figures[0]


def main() -> int:
    false, caught = row("a commit loses 10%", World(), SERIES)
    met = false <= MOST_FALSE and caught >= LEAST_CAUGHT
    print(f"  target: {LEAST_CAUGHT}% within 2, at {MOST_FALSE} false alarms  {'ok' if met else 'MISSED'}")
    others = {
        "every commit loses 10%": World("machine"),
        "every commit loses 5%": World("machine", step=0.05),
        "only a cold cluster loses 10%": World("cold"),
        "a commit loses 10%, and the noise is the night's": World(run_noise=0.01, night_noise=0.049),
    }
    for name, world in others.items():
        row(name, world, max(SERIES // 4, 1))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

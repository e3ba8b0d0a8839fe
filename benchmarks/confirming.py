"""False alarms, catches and extra runs of nightly runs with `--confirm`, on seeded synthetic series.

The protocol is that of detector.py's hardest row: a step on night 50, 5% noise, and 3% of runs at -30%. A
false alarm is one raised on nights 30 to 49. Each night has a new commit, is judged by the real detector, and
from night 30 on is confirmed by the real rule. Confirming runs are as noisy as nightly ones.

Usage: confirming.py [SERIES [SEED]]. The rule was tuned on other seeds than the default.
"""

import random
import sys
from dataclasses import dataclass, field
from statistics import fmean

from rollmark.comparison.pairs import Sample
from rollmark.comparison.suspects import Suspect, is_futile, pairs_for, suspect_of
from rollmark.history.detection.detector import detect
from rollmark.history.detection.findings import ConfirmedDrop, Findings
from rollmark.history.record import MetricRule

SERIES = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
SEED = sys.argv[2] if len(sys.argv) > 2 else "fresh"
FIRST_JUDGED, STEP, LAST = 30, 50, 59
MOST_ADDED_FALSE, LEAST_CAUGHT = 0.05, 95
RULE = MetricRule(direction="higher")


@dataclass(frozen=True)
class World:
    cause: str = "commit"  # or "machine", which every commit shares; or "cold", which a warm cluster lacks
    run_noise: float = 0.05
    night_noise: float = 0  # shared by all of a night's runs


@dataclass
class Nights:
    """One series. Night n tests commit n."""

    world: World
    rng: random.Random
    confirmed: dict[int, ConfirmedDrop] = field(default_factory=dict)
    extra_runs: dict[int, int] = field(default_factory=dict)

    def play(self) -> tuple[list[int], list[int]]:
        """The nights on which alarms were raised, with `--confirm` and without."""
        self.weather = [self.rng.gauss(0, self.world.night_noise) for _ in range(LAST + 1)]
        values = [self.measure(night, night, is_warm=False) for night in range(1, LAST + 1)]
        found = detect(values[: FIRST_JUDGED - 1], "higher")
        for night in range(FIRST_JUDGED, LAST + 1):
            before, found = found, detect(values[:night], "higher", confirmed=self.confirmed)
            suspect = suspect_of("speed", RULE, values[:night], before, found)
            if suspect and self.confirm(suspect, night):
                found = detect(values[:night], "higher", confirmed=self.confirmed)
            if caught_on(alarm_nights(found)) <= night:
                break
        return alarm_nights(found), alarm_nights(detect(values, "higher"))

    def measure(self, commit: int, night: int, *, is_warm: bool) -> float:
        dropped = {"commit": commit >= STEP, "machine": night >= STEP, "cold": night >= STEP and not is_warm}
        level = 0.9 if dropped[self.world.cause] else 1
        value = 100 * (level + self.weather[night] + self.rng.gauss(0, self.world.run_noise))
        return value * (0.7 if self.rng.random() < 0.03 else 1)

    def confirm(self, suspect: Suspect, night: int) -> bool:
        def run(commit: int) -> Sample:
            return Sample("passed", {"speed": self.measure(commit, night, is_warm=True)}, {"speed": RULE})

        if not (good_nights := suspect.good_nights()):
            return False
        pairs = pairs_for([suspect])
        for done in pairs.run(lambda _: run(night - good_nights[0]), lambda _: run(night), self.rng):
            self.extra_runs[night] = 2 * done
            if is_futile(pairs):
                break
        settled = suspect.settle(pairs, pairs.rows())
        if settled.end == "confirmed":
            level = settled.usual * (1 + settled.change)
            self.confirmed[night - 1] = ConfirmedDrop(night - settled.bad_nights, level)
        return settled.end == "confirmed"


def alarm_nights(found: Findings) -> list[int]:
    return [shift.raised + 1 for shift in found.shifts if shift.kind != "improvement"]


def caught_on(raised: list[int]) -> int:
    return min((night for night in raised if night >= STEP), default=LAST + 1)


def row(name: str, world: World, count: int) -> tuple[float, float, int]:
    """The false alarms added in 100 nights, the percentage caught within two, and how many were delayed."""
    series = [Nights(world, random.Random(f"{SEED} {name} {number}")) for number in range(count)]
    played = [one.play() for one in series]
    print(f"{name} ({count} series)")
    false, caught = [], []
    for side, label in enumerate(("with --confirm", "without")):
        raised = [both[side] for both in played]
        alarms = fmean(sum(FIRST_JUDGED <= night < STEP for night in one) for one in raised)
        false.append(alarms * 100 / (STEP - FIRST_JUDGED))
        caught.append([100 * fmean(caught_on(one) < STEP + nights for one in raised) for nights in (2, 5)])
        within = "{:.1f}% caught within 2 nights, {:.1f}% within 5".format(*caught[-1])
        print(f"  {label:15} {false[-1]:.3f} false alarms per 100 nights; {within}")
    # A false alarm just before the step leaves the two histories with different baselines.
    clean = [both for both in played if not any(night < STEP for one in both for night in one)]
    later = sum(caught_on(confirming) > caught_on(plain) for confirming, plain in clean)
    quiet = [one.extra_runs.get(night, 0) for one in series for night in range(FIRST_JUDGED, STEP)]
    after = [sum(runs for night, runs in one.extra_runs.items() if night >= STEP) for one in series]
    print(
        f"  later than without in {later} of the {len(clean)} series with no false alarm; extra runs: "
        f"{fmean(quiet):.2f} a quiet night ({fmean(map(bool, quiet)):.0%} have any), "
        f"{fmean(after):.1f} for the drop",
        flush=True,
    )
    return false[0] - false[1], caught[0][0], later


def main() -> int:
    added, caught, delayed = row("a commit loses 10%", World(), SERIES)
    others = {
        "every commit loses 10%": World("machine"),
        "only a cold cluster loses 10%": World("cold"),
        "a commit loses 10%, and the noise is the night's": World(run_noise=0.01, night_noise=0.049),
    }
    for name, world in others.items():
        delayed += row(name, world, max(SERIES // 4, 1))[2]
    met = added <= MOST_ADDED_FALSE and caught >= LEAST_CAUGHT and not delayed
    print(
        f"target: {LEAST_CAUGHT}% within 2 nights, at most {MOST_ADDED_FALSE} more false alarms, and none "
        f"delayed  {'ok' if met else 'MISSED'}"
    )
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())

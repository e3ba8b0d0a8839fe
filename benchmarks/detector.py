"""False alarms and catches of the regression detector, on seeded synthetic series.

The first three rows are the protocol that other detectors were measured on: 60 nights, a step on night 50,
judged from night 30 on. A false alarm is one raised on nights 30 to 49, a catch one raised on nights 50 to
54. Judging a whole series equals judging it night by night, as its tests check.
The fourth row follows the same protocol, on a time that lands in one of two modes.
"""

import random
import sys
from collections.abc import Callable
from statistics import median

from rollmark.history.detection.detector import detect
from rollmark.metrics import Direction

SERIES = int(sys.argv[1]) if len(sys.argv) > 1 else 500
# Noise, step, share of nights at -30%; then the targets: false alarms per 100 nights, and percent caught.
PROTOCOL = {
    "2% noise, -5% step": (0.02, 0.05, 0, 0.2, 93),
    "5% noise, -10% step": (0.05, 0.10, 0, 0.2, 82),
    "the same, 3% of nights at -30%": (0.05, 0.10, 0.03, 0.3, 80),
}


def alarm_nights(
    name: str, nights: int, noise: float, loss: Callable[[int], float], bad_share: float = 0
) -> list[list[int]]:
    """For each series, the nights on which an alarm was raised."""
    raised = []
    for seed in range(SERIES):
        rng = random.Random(f"{name} {seed}")
        values = [
            (100 * (1 - loss(night)) + rng.gauss(0, 100 * noise)) * (0.7 if rng.random() < bad_share else 1)
            for night in range(1, nights + 1)
        ]
        shifts = detect(values, "higher").shifts
        raised.append([shift.raised + 1 for shift in shifts if shift.kind != "improvement"])
    return raised


def two_mode_alarm_nights(name: str, nights: int, time: Callable[[int, bool], float]) -> list[list[int]]:
    """`time` gives a night's time before its 2% of noise. A quarter of nights are in the slow mode."""
    raised = []
    for seed in range(SERIES):
        rng = random.Random(f"{name} {seed}")
        values = [time(night, rng.random() < 0.25) * rng.gauss(1, 0.02) for night in range(1, nights + 1)]
        shifts = detect(values, "lower").shifts
        raised.append([shift.raised + 1 for shift in shifts if shift.kind != "improvement"])
    return raised


def percent_collapsed(name: str, value: Callable[[random.Random], float], direction: Direction) -> str:
    """How often a quiet series holds the gate as a collapse, on its first 30 nights and on the next 30."""
    flagged = [0, 0]
    for seed in range(SERIES):
        rng = random.Random(f"{name} {seed}")
        values = [value(rng) for _ in range(60)]
        for night in range(60):
            flagged[night // 30] += detect(values[: night + 1], direction).collapsed
    young, later = (100 * number / SERIES / 30 for number in flagged)
    return f"{name}: a collapse on {young:.2f}% of the first 30 nights, and {later:.2f}% of the next 30"


def step(night: int, size: float) -> Callable[[int], float]:
    return lambda tonight: size if tonight >= night else 0


def per_100_nights(raised: list[list[int]], first: int, last: int) -> float:
    return 100 * sum(first <= n <= last for nights in raised for n in nights) / SERIES / (last - first + 1)


def percent_caught(raised: list[list[int]], first: int, last: int) -> float:
    return 100 * sum(any(first <= night <= last for night in nights) for nights in raised) / SERIES


def meets(name: str, raised: list[list[int]], most_false: float, least_caught: float) -> bool:
    false, caught = per_100_nights(raised, 30, 49), percent_caught(raised, 50, 54)
    met = false <= most_false and caught >= least_caught
    print(
        f"{name:32} {false:.2f} false alarms per 100 nights (target ≤ {most_false}), "
        f"{caught:.1f}% caught within 5 (target ≥ {least_caught}%)  {'ok' if met else 'MISSED'}"
    )
    return met


def main() -> int:
    print(f"{SERIES} series a row")
    missed = False
    for name, (noise, size, bad_share, most_false, least_caught) in PROTOCOL.items():
        raised = alarm_nights(name, 60, noise, step(50, size), bad_share)
        missed |= not meets(name, raised, most_false, least_caught)
    name = "two modes, +10% step"
    raised = two_mode_alarm_nights(
        name, 60, lambda night, slow: (85 if slow else 40) * (1 + 0.1 * (night >= 50))
    )
    missed |= not meets(name, raised, 0.2, 80)

    print("Without a target:")
    quiet = two_mode_alarm_nights("quiet modes", 365, lambda night, slow: 85 if slow else 40)
    stuck = two_mode_alarm_nights("stuck", 60, lambda night, slow: 85 if slow or night >= 50 else 40)
    print(
        f"a quiet year, two modes: {per_100_nights(quiet, 9, 29):.2f} false alarms per 100 nights "
        f"before night 30, {per_100_nights(quiet, 30, 365):.2f} from then on; stuck in the slow mode: "
        f"{percent_caught(stuck, 50, 54):.0f}% caught within 5, "
        f"{percent_caught(stuck, 50, 59):.0f}% within 10"
    )
    quiet = alarm_nights("quiet", 365, 0.05, lambda night: 0)
    print(
        f"a quiet year, 5% noise: {per_100_nights(quiet, 9, 29):.2f} false alarms per 100 nights "
        f"before night 30, {per_100_nights(quiet, 30, 365):.2f} from then on"
    )
    for noise in (0.02, 0.05, 0.08, 0.12):
        young = alarm_nights("young", 26, noise, step(13, 0.2))
        print(
            f"12 runs, then -20%, {noise:.0%} noise: {percent_caught(young, 13, 15):.0f}% caught "
            f"within 3 runs, {percent_caught(young, 13, 17):.0f}% within 5, "
            f"{percent_caught(young, 13, 26):.0f}% within 14"
        )
    print(percent_collapsed("5% noise", lambda rng: rng.gauss(100, 5), "higher"))
    print(percent_collapsed("20% noise", lambda rng: rng.gauss(100, 20), "higher"))
    print(
        percent_collapsed("two modes", lambda rng: rng.choice([40, 40, 40, 85]) * rng.gauss(1, 0.02), "lower")
    )
    drifting = alarm_nights("drift", 240, 0.02, lambda night: max(night - 40, 0) * 0.0005)
    losses = [(next((n for n in nights if n > 40), 240) - 40) * 0.05 for nights in drifting]
    print(
        f"-0.05% a night, 2% noise: {percent_caught(drifting, 41, 240):.0f}% caught before -10%, "
        f"half of them by -{median(losses):.1f}%"
    )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

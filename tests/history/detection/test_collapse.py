"""A collapse is flagged from its first run until it is an alarm, and noise is seldom taken for one."""

import random

import pytest

from rollmark.history.detection.detector import detect
from tests.history.support import steady

PASTS = {
    "long": steady(40),
    "exact": [100] * 12,
    **{f"{runs} runs": steady(runs) for runs in range(2, 10)},
    "one dip": [100] * 10 + [0] + [100] * 10,
    "a long dip": [*steady(10), 0, 0, 0, 0, *steady(10)],
    "a dip among the first runs": [100, 0, 100, 100],
    "half of the first runs": [100, 0, 0, 0, 0, *steady(4)],
    "every other early run": [100, 0, 100, 0, 100],
    "a dip every tenth night": [*steady(4), 50, *steady(5)] * 6,
    "dips of every depth": [*steady(3), 10, 100, 60, *steady(2), 30, *steady(2), 0, *steady(2)],
}


@pytest.mark.parametrize("past", PASTS)
@pytest.mark.parametrize("level", [0, 50])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_flagged_on_every_night_that_it_lasts(past, level, sign):
    for nights in range(1, 60):
        values = [sign * value for value in PASTS[past] + steady(nights, level)]
        found = detect(values, "higher" if sign > 0 else "lower")
        assert found.collapsed or found.state == "regressed", nights


@pytest.mark.parametrize("past", [[100], [100, 60, 140], [100, 80, 60, 40]])
def test_losing_everything_needs_no_estimate_of_the_noise(past):
    for nights in range(1, 30):
        found = detect(past + [0] * nights, "higher")
        assert found.collapsed or found.state == "regressed", nights


@pytest.mark.parametrize("past", PASTS)
def test_a_good_run_or_an_acceptance_ends_it(past):
    values = [*PASTS[past], 0]
    assert not detect([*values, 100], "higher").collapsed
    for nights in (0, 1, 2, 12):
        found = detect(values + [0] * nights, "higher", accepted={len(values) - 1: 0})
        assert not found.collapsed, nights


@pytest.mark.parametrize("good", range(1, 10))
def test_one_in_a_young_series_becomes_an_alarm_unless_it_was_accepted(good):
    values = steady(good) + [0] * 20
    [alarm] = detect(values, "higher").shifts
    assert (alarm.first, round(alarm.before, -1), alarm.after, alarm.closed) == (good, 100, 0, None)
    assert detect(values, "higher", accepted={good: 0}).state == "ok"


@pytest.mark.parametrize("noise", [1, 5, 10, 20])
def test_noise_is_seldom_taken_for_one(noise):
    dice, flagged = random.Random(noise), 0
    for _ in range(40):
        values = [dice.gauss(100, noise) for _ in range(40)]
        flagged += sum(detect(values[:end], "higher").collapsed for end in range(1, 41))
    assert flagged <= (0 if noise <= 5 else 0.02 * 40 * 40)

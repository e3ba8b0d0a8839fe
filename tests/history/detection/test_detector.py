import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.history.detection.detector import detect
from tests.history.support import steady


def state(values, direction="higher", **options):
    return detect(values, direction, **options).state


def alarms(values, direction="higher", **options):
    return [shift for shift in detect(values, direction, **options).shifts if shift.kind != "improvement"]


def noisy(seed, count, noise):
    rng = random.Random(seed)
    return [rng.gauss(100, noise) for _ in range(count)]


def test_states_from_the_first_run_to_an_alarm():
    values = steady(12) + steady(3, 80)
    states = [state(values[:count]) for count in range(16)]
    assert states == ["insufficient"] * 8 + ["ok"] * 5 + ["warning", "warning", "regressed"]
    [alarm] = alarms(values)
    assert (alarm.first, alarm.raised) == (12, 14)
    assert (alarm.before, alarm.after) == pytest.approx((100, 80), abs=0.5)


def test_one_terrible_night_is_a_warning_and_then_forgotten():
    assert state([*steady(20), 1]) == "warning"
    assert state([*steady(20), 1, 100]) == "ok"
    [alarm] = alarms([*steady(20), 1, *steady(5), *steady(3, 90)])
    assert alarm.first == 26


def test_slow_first_runs_do_not_blind_a_young_series():
    assert state([60, 75, *steady(10), *steady(3, 83)]) == "regressed"


# Real rollouts, in thousands of steps a second: a dozen on a busy machine, and then a slower env.
SCATTERED = [85.8, 81.9, 51.8, 64.0, 71.8, 68.3, 79.2, 75.9, 71.8, 80.8, 76.2, 76.3]
SLOWED = [56.7, 63.6, 61.7, 60.7, 64.4, 61.5, 60.8, 61.6, 65.4, 63.8, 63.9, 65.4, 61.5, 62.5]


def test_a_step_after_a_short_and_scattered_history_is_found_in_hindsight():
    values = SCATTERED + SLOWED
    assert [state(values[:count]) for count in (12, 16, 20, 26)] == [
        "ok",
        "warning",
        "regressed",
        "regressed",
    ]
    [alarm] = alarms(values)
    assert (alarm.first, alarm.raised, round(alarm.before), round(alarm.after)) == (12, 19, 76, 63)
    assert state(values + SLOWED * 10) == "regressed"
    assert [alarm.outcome for alarm in alarms(values + SCATTERED[-6:] * 2)] == ["recovered"]
    assert state(values + SLOWED, accepted={19: None}) == "ok"
    assert state(values, min_change=0.25) == "ok"


def test_a_step_is_dated_from_its_first_run_though_a_young_baseline_took_that_in():
    usual = [66.6, 73.7, 56.4, 75.4, 72.3, 68.5, 73.6, 74.9, 82.2, 80.1, 80.6, 86.7]
    [alarm] = alarms([*usual, 58.3, 64.4, 58.7, 60.9, 52.3, 45.6])
    assert (alarm.first, round(alarm.before)) == (12, 74)


def test_an_acceptance_outlasts_the_exclusion_of_a_run_that_raised_the_alarm():
    values = SCATTERED + SLOWED[:2] + SLOWED[3:] + SLOWED
    assert [alarm.outcome for alarm in alarms(values, accepted={18: None})] == ["accepted"]


def test_a_change_is_judged_by_the_metrics_own_noise():
    def lowered(noise):
        return [value - 4 * (at >= 40) for at, value in enumerate(noisy(1, 45, noise))]

    assert state(lowered(noise=0.5)) == "regressed"
    assert not alarms(lowered(noise=15))


def test_direction_decides_which_way_is_bad():
    rising = steady(20) + steady(10, 130)
    [improvement] = detect(rising, "higher").shifts
    assert (improvement.kind, improvement.first, state(rising)) == ("improvement", 20, "ok")
    [alarm] = alarms(rising, "lower")
    assert (alarm.first, round(alarm.before), round(alarm.after)) == (20, 100, 130)


def test_losing_an_improvement_is_a_regression_but_a_lucky_streak_sets_no_bar():
    assert state(steady(20) + steady(15, 130) + steady(3)) == "regressed"
    assert detect(steady(20) + steady(4, 130) + steady(20), "higher").shifts == []


def test_an_alarm_stays_open_until_the_metric_recovers():
    values = steady(20) + steady(300, 90)
    assert (state(values), len(alarms(values))) == ("regressed", 1)
    assert state([*values, 100, 90, 100]) == "regressed"
    [alarm] = alarms(values + steady(3))
    assert (alarm.outcome, alarm.last, alarm.closed, round(alarm.after)) == ("recovered", 319, 322, 90)


def test_an_accepted_level_is_the_baseline_for_the_next_alarm():
    values = steady(12) + steady(3, 80)
    assert state(values, accepted={14: None}) == "ok"
    assert state(values + steady(50, 80), accepted={14: None}) == "ok"
    first, second = alarms(values + steady(3, 70), accepted={14: None})
    assert (first.outcome, second.outcome, round(second.before)) == ("accepted", None, 80)


def test_accepting_after_two_steps_takes_the_later_level():
    assert state(steady(12) + steady(6, 80) + steady(13, 60), accepted={20: None}) == "ok"


def steps(values, direction="lower", **options):
    return [
        (one.first, round(one.before), round(one.after), one.outcome)
        for one in alarms(values, direction, **options)
    ]


def flat(count, level):
    return [level + (0.4, -0.3, 0.1, -0.4, 0.2, 0)[at % 6] for at in range(count)]


@pytest.mark.parametrize("between", [2, 3, 7, 20, 100])
def test_each_step_has_its_own_alarm(between):
    values = flat(30, 100) + flat(between, 105) + flat(4, 300)
    assert steps(values) == [(30, 100, 105, None), (30 + between, 105, 300, None)]


def test_a_small_step_after_a_large_one_leaves_the_large_one_its_commit():
    assert steps(flat(30, 100) + flat(20, 300) + flat(5, 330)) == [(30, 100, 300, None), (50, 300, 330, None)]


def test_two_low_runs_before_a_step_are_not_blamed_for_it():
    assert steps([*flat(18, 1000), 995, 998, *flat(5, 970)], "higher") == [(20, 1000, 970, None)]


def test_alarms_close_one_by_one_or_together():
    values = flat(30, 100) + flat(20, 105) + flat(10, 300)
    assert steps(values + flat(4, 105)) == [(30, 100, 105, None), (50, 105, 300, "recovered")]
    assert steps(values + flat(4, 100)) == [(30, 100, 105, "recovered"), (50, 105, 300, "recovered")]
    assert steps(values + flat(8, 200)) == [(30, 100, 105, None), (50, 105, 200, None)]


@pytest.mark.parametrize("slope", [0.01, 0.03, 0.1])
def test_a_steady_slide_is_one_alarm_with_a_range(slope):
    values = [value + 100 * slope * max(at - 40, 0) for at, value in enumerate(noisy(3, 100, 1))]
    [alarm] = alarms(values, "lower")
    assert (alarm.kind, alarm.first <= 44, alarm.reached > 85) == ("drift", True, True)


def test_a_step_that_creeps_on_to_several_times_its_size_becomes_a_range():
    values = flat(30, 100) + [value + 0.01 * at for at, value in enumerate(flat(600, 103))]
    named = [one for one in alarms(values, "lower") if one.kind == "step"]
    assert all(one.after - one.before < 6 for one in named)
    assert alarms(values, "lower")[-1].after == pytest.approx(109, abs=0.3)


@pytest.mark.parametrize("level", [None, 105])
def test_accepting_takes_the_level_shown_and_not_the_worse_runs_after_it(level):
    values = flat(30, 100) + flat(20, 105) + flat(2, 300)
    assert steps(values) == [(30, 100, 105, None)]
    assert state(values, "lower", accepted={51: level}) == "warning"
    later = steps(values + flat(1, 300), accepted={51: level})
    assert later == [(30, 100, 105, "accepted"), (50, 105, 300, None)]


def test_the_first_suspect_run_is_known_before_an_alarm():
    assert [detect(steady(20) + steady(count, 80), "higher").suspect_since for count in (0, 1, 2)] == [
        None,
        20,
        20,
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.485] * 9 + [0.1485], "regressed"),
        ([1.485, 1.4850001] * 5 + [1.4], "regressed"),
        ([0] * 9 + [-1], "regressed"),
        ([1.485] * 9 + [2] * 6 + [1.485], "regressed"),
        ([1.485] * 9 + [2, 1.485, 1.485, 0.1], "regressed"),
        ([1.485] * 9 + [1.48] * 40, "ok"),
        ([0] * 9 + [-1e-17] * 40, "ok"),
        ([1e-17] * 9 + [0] * 40, "ok"),
        ([-1e-17] * 9 + [-5e-16] * 40, "ok"),
        ([1] * 9 + [0.9] + [1] * 20 + [0.9], "warning"),
        ([1] * 9 + [0.9] + [1] * 20 + [0.5], "regressed"),
    ],
)
def test_without_noise_one_run_is_enough_and_rounding_is_no_change(values, expected):
    assert state(values) == expected


def test_a_series_without_noise_stays_so_after_an_acceptance():
    assert steps([10] * 9 + [20, 30], accepted={9: 20}) == [(9, 10, 20, "accepted"), (10, 20, 30, None)]


def two_modes(seed, count, slow_share=0.25, factor=1):
    rng = random.Random(f"modes {seed}")
    return [(85 if rng.random() < slow_share else 40) * factor * rng.gauss(1, 0.02) for _ in range(count)]


def test_a_confirmed_drop_is_one_alarm_that_closes_like_any():
    def raised(values, **keys):
        found = detect(values, "higher", confirmed={30: (30, 80.0)}, **keys)
        return [(one.raised, one.outcome) for one in found.shifts]

    assert raised([*steady(30), 50, *steady(20, 80)]) == [(30, None)]
    assert raised([*steady(30), 80, *steady(8)]) == [(30, "recovered")]
    assert raised([*steady(30), *steady(20, 80)], accepted={30: 80}) == [(30, "accepted")]


def test_two_modes_raise_few_false_alarms():
    assert sum(len(alarms(two_modes(seed, 100), "lower")) for seed in range(150)) <= 0.2 * 150


@pytest.mark.parametrize(("later", "share"), [({"factor": 1.15}, 1.15), ({"slow_share": 1}, 85 / 40)])
def test_two_modes_hide_neither_a_step_nor_a_move_to_the_slow_one(later, share):
    found = [alarms(two_modes(seed, 60) + two_modes(-seed, 12, **later), "lower") for seed in range(1, 41)]
    sizes = [one[-1].after / one[-1].before for one in found if one and one[-1].closed is None]
    assert len(sizes) == 40
    assert sum(size == pytest.approx(share, rel=0.05) for size in sizes) >= 36


def test_runs_between_two_modes_do_not_pass_for_the_fast_one():
    assert state(two_modes(1, 60, slow_share=0.4) + [85, 85, 85, 65] * 4, "lower") == "regressed"


def test_a_series_recovers_when_its_fast_mode_is_back():
    values = two_modes(1, 60) + two_modes(2, 15, slow_share=1)
    assert (state(values, "lower"), state(values + two_modes(3, 15), "lower")) == ("regressed", "ok")


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_series_alarms_are_losses_and_accepting_closes_them(seed):
    rng = random.Random(seed)
    for _ in range(150):
        noise, values = rng.choice([0, 0.002, 0.05]), []
        for _ in range(rng.randint(1, 6)):
            level, dips = rng.choice([0, 20, 80, 95, 100, 130, -50]), rng.choice([0, 0, 0.05, 0.3, 0.7])
            values += [
                level * rng.gauss(1, noise) - 40 * (rng.random() < dips) for _ in range(rng.randint(1, 40))
            ]
        found = detect(values, "higher")
        raised = [one for one in found.shifts if one.kind != "improvement"]
        for one in raised:
            assert one.after < one.before
            assert 0 < one.first <= one.reached < len(values)
        opened = [one for one in raised if one.closed is None]
        assert bool(opened) == (found.state == "regressed")
        if opened:
            after = detect(values, "higher", accepted={len(values) - 1: opened[-1].after})
            outcomes = {(one.first, one.raised): one.outcome for one in after.shifts}
            assert {outcomes[one.first, one.raised] for one in opened} == {"accepted"}
            assert after.state != "regressed" or after.shifts[-1].after < opened[-1].after


def test_drift_too_slow_for_any_step_is_caught():
    values = [value - 0.01 * at for at, value in enumerate(steady(600))]
    [alarm] = alarms(values)
    assert (alarm.kind, alarm.closed) == ("drift", None)
    assert alarm.raised < 400


def test_min_change_hides_small_steps_until_they_add_up():
    assert not alarms(steady(40) + steady(100, 97), min_change=0.05)
    assert state(steady(40) + steady(3, 90), min_change=0.05) == "regressed"
    stairs = steady(40) + steady(100, 97) + steady(100, 94) + steady(30, 91)
    assert state(stairs, min_change=0.05) == "regressed"


@pytest.mark.parametrize(
    ("values", "direction", "expected"),
    [
        ([5] * 50, "higher", "ok"),
        ([0] * 50, "lower", "ok"),
        ([0.3] * 20 + [0.1 + 0.2] * 20, "lower", "ok"),
        ([5] * 20 + [4] * 3, "higher", "regressed"),
        ([5] * 20 + [4] * 3 + [5] * 3, "higher", "ok"),
        ([0] * 20 + [0.01] * 3, "lower", "regressed"),
        ([0] * 20 + [0.01] * 10, "higher", "ok"),
        ([0, 0, 1, 0, 2, 0, 0, 1] * 10, "lower", "ok"),
        (steady(20, -200) + steady(3, -240), "higher", "regressed"),
        (steady(20, -200) + steady(3, -160), "higher", "ok"),
        ([500, 20000, 20000, 500, 500, 20000, 20000, 20000] * 10, "lower", "ok"),
    ],
)
def test_constant_zero_negative_and_two_valued_series(values, direction, expected):
    assert state(values, direction) == expected


levels = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0, 80, 90, 100, 120])


@given(
    st.lists(st.tuples(levels, st.integers(1, 25)), max_size=6),
    st.dictionaries(st.integers(0, 100), st.none() | levels),
    st.data(),
)
def test_no_alarm_depends_on_a_later_run(stretches, accepted, data):
    values = [value for level, count in stretches for value in steady(count, level / 2)]
    cut = data.draw(st.integers(0, len(values)))
    so_far = [(alarm.first, alarm.raised) for alarm in alarms(values[:cut], accepted=accepted)]
    assert so_far == [(a.first, a.raised) for a in alarms(values, accepted=accepted) if a.raised < cut]


def test_few_false_alarms_and_most_steps_caught():
    """A coarse guard; benchmarks/detector.py has the figures."""
    series = [[v - 10 * (at >= 49) for at, v in enumerate(noisy(seed, 54, 5))] for seed in range(300)]
    raised = [alarm.raised for values in series for alarm in alarms(values)]
    assert sum(29 <= at < 49 for at in raised) <= 15
    assert sum(at >= 49 for at in raised) >= 240

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.comparison.paired import failure_test, paired_test


@pytest.mark.parametrize(
    ("base", "head", "direction", "verdict", "change"),
    [
        (100, 90, "higher", "worse", -0.1),
        (100, 95, "higher", "worse", -0.05),
        (100, 95.1, "higher", "worse", -0.049),
        (100, 99, "higher", "worse", -0.01),
        (100, 99.5, "higher", "same", -0.005),
        (100, 90, "lower", "better", -0.1),
        (100, 400, "lower", "worse", 3),
        (-100, -110, "higher", "worse", -0.1),
        (10, -10, "higher", "worse", -2),
        (10, 0, "higher", "worse", -1),
        (0, 0.2, "lower", "worse", None),
        (0, 1e-17, "lower", "same", 0),
        (1e-15, 2e-15, "lower", "same", 0),
    ],
)
def test_a_metric_with_no_noise_is_decided_in_three_pairs(base, head, direction, verdict, change):
    estimate = paired_test([base] * 3, [head] * 3, direction, is_last=True)
    assert estimate.verdict == verdict
    assert [estimate.low, estimate.change, estimate.high] == [pytest.approx(change)] * 3
    assert paired_test([base] * 2, [head] * 2, direction, is_last=True).verdict == "undecided"


def test_with_no_margin_any_sure_loss_is_worse_and_no_change_is_the_same():
    assert paired_test([100] * 3, [99.9] * 3, "higher", 0).verdict == "worse"
    assert paired_test([100] * 18, [100] * 18, "higher", 0).verdict == "same"


def test_the_interval_is_students():
    # Changes of 0, 0.1 and 0.2 of the gain; t is 6.965 at 99% with two degrees of freedom.
    estimate = paired_test([9, 10, 11], [9.001, 11.001, 13.001], "higher", floor=0, is_last=True)
    assert (estimate.change, estimate.high) == pytest.approx((0.1, 0.1 + 6.965 * 0.1 / 3**0.5), abs=1e-3)


def test_a_disturbed_run_hides_no_loss_and_a_rare_collapse_is_not_trimmed_away():
    assert paired_test([100, 101, 99, 100.5, 60], [90, 91, 89, 90.5, 90.2], "higher").verdict == "worse"
    assert paired_test([100] * 5, [100] * 4 + [20], "higher").verdict == "undecided"
    assert paired_test([100] * 60, ([100] * 5 + [20]) * 10, "higher").verdict == "worse"


def test_equal_runs_are_the_same_only_once_a_loss_in_a_fifth_of_them_is_ruled_out():
    verdicts = [paired_test([500] * n, [500] * n, "higher").verdict for n in (3, 12, 18)]
    assert verdicts == ["undecided", "undecided", "same"]
    # Such a loss stays out of 18 runs 1 time in 50.
    assert (1 - paired_test([500] * 18, [500] * 18, "higher").unseen) ** 18 == pytest.approx(0.02)
    assert paired_test([500] * 18, [500] * 17 + [450], "higher", is_last=True).verdict == "undecided"
    assert paired_test([500] * 40, ([500] * 4 + [0]) * 8, "higher").verdict == "worse"


def test_the_margin_is_one_percent_only_where_there_is_no_noise():
    rng = random.Random(0)
    seeded = [rng.choice([0, 0.5, 1]) for _ in range(200)]
    assert paired_test(seeded, [0.97 * one for one in seeded], "higher").verdict == "worse"
    assert paired_test(seeded, [0.97 * one for one in seeded], "higher", 0.05).verdict == "same"
    noisy = [[rng.gauss(level, 1) for _ in range(40)] for level in (100, 97)]
    assert paired_test(*noisy, "higher").verdict == "same"


def test_three_lost_tosses_prove_nothing_among_many_coins():
    verdicts = [paired_test([1] * n, [0] * n, "higher", metrics=200, coins=200).verdict for n in (3, 5, 7)]
    assert verdicts == ["undecided", "undecided", "worse"]
    assert paired_test([1] * 5, [0] * 4 + [1], "higher").verdict == "undecided"


def test_rounding_is_no_spread():
    assert paired_test([0.3, 0.2, 0.25], [0.1 + 0.2, 0.2, 0.25], "higher", is_last=True).verdict == "same"
    assert paired_test([0.3, 0.3, 0.1 + 0.2], [0.27] * 3, "higher").verdict == "worse"


def test_learning_is_judged_by_its_gain_over_the_floor():
    assert paired_test([-900] * 18, [-930] * 18, "higher", 0.05).verdict == "same"
    estimate = paired_test([-900] * 3, [-930] * 3, "higher", floor=-1000)
    assert (estimate.verdict, estimate.change) == ("worse", pytest.approx(-0.3))


def test_the_reach_is_the_size_of_change_that_is_seen_nine_times_in_ten():
    rng = random.Random(0)

    def estimate(level):
        sides = ([one * rng.lognormvariate(0, 0.1) for _ in range(12)] for one in (1, level))
        return paired_test(*sides, "higher", is_last=True)

    reach = sum(estimate(1).reach for _ in range(100)) / 100
    assert 160 <= sum(estimate(1 - reach).verdict == "worse" for _ in range(200)) <= 195


NUMBERS = st.floats(-1e30, 1e30) | st.sampled_from([0, 1, 1.02, 2])


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=3, max_size=12), st.booleans())
def test_a_verdict_agrees_with_its_interval_and_turns_with_the_direction(pairs, is_last):
    base, head = zip(*pairs, strict=True)
    up, down = (paired_test(base, head, one, is_last=is_last) for one in ("higher", "lower"))
    assert down.verdict == {"worse": "better", "better": "worse"}.get(up.verdict, up.verdict)
    if up.change is not None:
        assert up.low <= up.change <= up.high
        holds = {"worse": up.high < 0, "better": up.low > 0, "same": up.low > -0.05 and up.high < 0.05}
        assert holds.get(up.verdict, True)
    assert paired_test(base, base, "higher", is_last=True).verdict == "same"


@pytest.mark.parametrize(
    ("base", "head", "pairs", "verdict"),
    [
        (0, 0, 3, "same"),
        (0, 3, 3, "worse"),
        (3, 0, 3, "better"),
        (3, 3, 3, "undecided"),
        (0, 2, 2, "undecided"),
        (0, 4, 5, "undecided"),
        (0, 7, 18, "worse"),
        (5, 7, 18, "undecided"),
    ],
)
def test_failures(base, head, pairs, verdict):
    assert failure_test(base, head, pairs) == verdict

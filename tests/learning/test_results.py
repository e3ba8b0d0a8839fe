import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.learning.results import TrialResult, is_decided, judge

CRITERIA = {"episode_return_mean": 150}


def seeds(*returns):
    return [TrialResult(seed, {"episode_return_mean": value}) for seed, value in enumerate(returns)]


@pytest.mark.parametrize(
    ("returns", "status"),
    [
        ([160, 9, 150], "passed"),
        ([500, 149, 149], "failed"),
        ([500, 149], "failed"),
        ([160, 160, math.nan], "failed"),
        ([math.inf] * 3, "failed"),
        ([], "failed"),
    ],
)
def test_most_seeds_must_reach_the_threshold(returns, status):
    assert judge("a", CRITERIA, seeds(*returns)).status == status


def test_the_margin_is_shown():
    result = judge("a", CRITERIA, seeds(10, 140, 500))
    assert result.checks[0].margin == -10
    assert result.reasons == ["episode_return_mean is 140, 10 short of 150"]


def test_a_mean_of_too_few_episodes_passes_nothing():
    trials = seeds(500, 500, 9)
    trials[1].unsettled = {"episode_return_mean": "ended only 1 of the 100 episodes"}
    assert judge("a", CRITERIA, trials).reasons == [
        "episode_return_mean: seed 1 ended only 1 of the 100 episodes"
    ]
    assert not is_decided(CRITERIA, trials[:2], 3)


def test_a_mean_that_misses_only_by_rounding_passes():
    assert judge("a", {"episode_return_mean": 0.8}, seeds(0.1 + 0.7)).status == "passed"


def test_a_missing_measure_fails():
    result = judge("a", {"episode_return_means": 0}, seeds(1))
    assert result.status == "failed"
    assert "never reported episode_return_means; did you mean" in result.reasons[0]


def test_an_error_fails_even_with_no_criteria():
    assert judge("a", {}, seeds(1)).status == "measured"
    assert judge("a", {}, [*seeds(1, 2), TrialResult(2, error="boom")]).status == "failed"
    assert judge("a", {}, [TrialResult(0, error="down", infra_fault=True)]).status == "infra_error"


@given(st.lists(st.floats(100, 200), min_size=1, max_size=7))
def test_seeds_that_a_smoke_run_leaves_out_would_not_have_changed_the_verdict(returns):
    everyone = seeds(*returns)
    majority = everyone[: len(everyone) // 2 + 1]
    ran = majority if is_decided(CRITERIA, majority, len(everyone)) else everyone
    assert judge("a", CRITERIA, ran).status == judge("a", CRITERIA, everyone).status

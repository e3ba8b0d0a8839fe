import math

import pytest

from rollmark.learning.measures import Measures, measure_name


def episode(score):
    """A text is the end of a fault."""
    return (None, 1, score, "it is gone") if isinstance(score, str) else (score, 10, "done", None)


def result(returns=math.nan, sampled=0, trained=0):
    ended = list(map(episode, returns)) if isinstance(returns, list) else returns
    return {
        "env_runners": {"ended_episodes": ended, "num_env_steps_sampled_lifetime": sampled},
        "learners": {"__all_modules__": {"num_module_steps_trained_lifetime": trained}},
    }


@pytest.mark.parametrize(
    "name", ["episode_reward_mean", "sampler_results/episode_reward_mean", "env_runners/episode_return_mean"]
)
def test_the_rewards_three_spellings(name):
    assert measure_name(name) == "episode_return_mean"
    assert measure_name(f"evaluation/{name}") == "evaluation/episode_return_mean"


def test_a_mean_is_over_the_latest_episodes_and_waits_for_enough_of_them():
    measures = Measures(window=3)
    measures.add(result(), 1)
    assert "episode_return_mean" not in measures.latest
    measures.add(result(episode(500)), 2)  # how RLlib gives a single episode
    assert measures.latest["episode_return_mean"] == 500
    assert "only 1 of the 3 episodes" in measures.unsettled()["episode_return_mean"]
    measures.add(result(["lost", 1, 2, 3]), 3)
    assert not measures.unsettled()
    assert (measures.latest["episode_return_mean"], measures.unscored) == (2, {"lost": 1})


def test_a_fault_counts_as_the_lowest_score_so_that_crashing_hard_episodes_gains_nothing():
    measures = Measures(window=10)
    measures.add(result([-10] + [-1] * 9), 1)
    honest = measures.latest["episode_return_mean"]
    measures.add(result(["env_error"] + [-1] * 9), 2)
    assert measures.latest["episode_return_mean"] == honest == -1.9
    assert (measures.too_many_faults(), measures.latest["fault_rate"]) == (None, 0.05)


@pytest.mark.parametrize(("end", "all_lost"), [("env_error", False), ("lost", True)])
def test_a_mean_with_over_a_tenth_of_faults_is_refused_until_they_have_left_it(end, all_lost):
    measures = Measures(window=10)
    measures.add(result([end, end] + [-1] * 8), 1)
    reason = f"2 of the last 10 episodes had no score (2 × {end}: it is gone)"
    assert measures.too_many_faults() == (reason, all_lost)
    measures.add(result([-1] * 10), 2)
    assert measures.too_many_faults() is None
    measures.add(result([-1]) | {"evaluation": result([-1, end])}, 3)
    assert "1 of the last evaluation's 2 episodes" in measures.too_many_faults().reason


def test_rates_leave_out_the_warm_up():
    measures = Measures(window=1)
    measures.add(result(sampled=5000), 30)  # filling a buffer
    measures.add(result(sampled=5100, trained=10), 40)
    assert "env_steps_per_s" not in measures.latest
    for second in range(1, 11):
        measures.add(result(sampled=5100 + 100 * second, trained=10 + 400 * second), 40 + second)
    assert (measures.latest["env_steps_per_s"], measures.latest["learner_steps_per_s"]) == (100, 400)


def test_iterations_with_no_new_step_are_a_stall():
    measures = Measures(window=1)
    for seconds, sampled in [(5, 100), (10, 200), (70, 200), (130, 200)]:
        measures.add(result(sampled=sampled), seconds)
    assert measures.stalled_seconds() == 120

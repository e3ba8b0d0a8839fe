import pytest

from rollmark.learning.resolve import ResolvedExperiment
from rollmark.learning.training.algorithm import configure
from rollmark.learning.trials.budget import held_to, mean_of_evaluations, mean_of_training, step_budget
from rollmark.learning.trials.tuning import _time_left
from tests.learning.support import MINIMAL, written

STEPS, ITERATIONS, SECONDS = "timesteps_total", "training_iteration", "time_total_s"


@pytest.mark.parametrize(
    ("run", "stop", "criteria", "config", "budget"),
    [
        ("PPO", {STEPS: 900, SECONDS: 1}, {STEPS: 5}, {}, (900, f"stop.{STEPS}")),
        ("PPO", {STEPS: 900, ITERATIONS: 2}, {}, {}, (400, f"stop.{ITERATIONS}")),
        ("PPO", {SECONDS: 60}, {STEPS: 700}, {}, (700, f"pass_criteria.{STEPS}")),
        ("PPO", {SECONDS: 60}, {}, {}, None),
        ("PPO", {ITERATIONS: 2}, {}, {"min_time_s_per_iteration": 1}, None),
        ("DQN", {ITERATIONS: 3}, {}, {}, (3000, f"stop.{ITERATIONS}")),
        ("SAC", {ITERATIONS: 3}, {}, {}, None),
        ("IMPALA", {ITERATIONS: 3}, {}, {"min_time_s_per_iteration": 0}, None),
        (
            "BC",
            {ITERATIONS: 3},
            {},
            {"input_": "x", "dataset_num_iters_per_learner": 5},
            (3000, f"stop.{ITERATIONS}"),
        ),
    ],
)
def test_where_the_budget_comes_from(tmp_path, run, stop, criteria, config, budget):
    [experiment] = written(tmp_path, {"a": MINIMAL | {"run": run, "stop": stop, "pass_criteria": criteria}})
    assert step_budget(experiment.fields, configure(run, {"train_batch_size": 200, **config})) == budget


def test_the_clock_ends_neither_a_trial_nor_an_iteration_that_has_a_budget():
    stop = {SECONDS: 60, "episode_return_mean": 9}
    experiment = ResolvedExperiment("a", configure("IMPALA", {}), range(3), stop, {})
    held = held_to(experiment, 100_000)
    assert held.stop == {STEPS: 100_000}
    assert (held.config.min_time_s_per_iteration, held.config.min_sample_timesteps_per_iteration) == (0, 2000)
    assert held_to(experiment, None).stop == {SECONDS: 60}


@pytest.mark.parametrize(
    "points",
    [
        [(900, 10), (1000, 110)],
        [(300, 10), (600, 10), (900, 10), (1000, 110)],
        [(900, 10), (5000, 110), (6000, 999)],
        [(900, 10), (950, 110)],
    ],
    ids=["plain", "more iterations", "past the budget", "no episode at the end"],
)
def test_the_mean_is_by_steps_within_the_budget(points):
    assert mean_of_training(points, 1000) == 20


def test_how_often_a_steady_learner_is_evaluated_does_not_matter():
    often, seldom = ([(step, step) for step in range(0, 1500, every)] for every in (100, 700))
    assert mean_of_evaluations(often, 1000) == mean_of_evaluations(seldom, 1000) == 500


def test_the_time_left_is_until_the_nearest_limit():
    so_far = {STEPS: 1000, SECONDS: 30}

    assert _time_left(so_far, {STEPS: 5000}) == "; up to 2m left"
    assert _time_left(so_far, {STEPS: 5000, SECONDS: 40}) == "; up to 10s left"
    assert _time_left(so_far, {"episode_return_mean": 1}) == ""

"""A fixed number of steps for an experiment, and its mean return over them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig

from rollmark.learning.config.experiment import ExperimentFields
from rollmark.learning.measures import BUDGETS, ITERATION, STEPS
from rollmark.learning.resolve import ResolvedExperiment

ASYNCHRONOUS_ALGORITHMS = ("APPO", "IMPALA")
ITERATIONS = 50  # in a budget, where RLlib would end each by the clock

Points = Sequence[tuple[float, float]]  # steps so far, and the mean return of the episodes since the last


def step_budget(fields: ExperimentFields, config: AlgorithmConfig) -> tuple[int, str] | None:
    """The steps, and the key that gave them. None if only the machine's speed would say how many."""
    limits = [(fields.stop[STEPS], f"stop.{STEPS}")] if STEPS in fields.stop else []
    if ITERATION in fields.stop and (steps := _steps_per_iteration(fields.run, config)):
        limits.append((steps * fields.stop[ITERATION], f"stop.{ITERATION}"))
    if not limits and STEPS in fields.pass_criteria:
        limits.append((fields.pass_criteria[STEPS], f"pass_criteria.{STEPS}"))
    return min(((max(1, round(steps)), key) for steps, key in limits), default=None)


def held_to(experiment: ResolvedExperiment, budget: int | None) -> ResolvedExperiment:
    """Nothing that it learns ends it early. With a budget, nor does the clock."""
    if budget is None:
        limits = {name: limit for name, limit in experiment.stop.items() if name in BUDGETS}
        return replace(experiment, stop=limits, is_compared=True)
    config = experiment.config.copy(copy_frozen=False)
    if config.min_time_s_per_iteration:  # a faster side would run further past the budget
        least = 0 if config.is_offline else budget // ITERATIONS
        config.min_time_s_per_iteration = 0
        config.min_sample_timesteps_per_iteration = max(least, config.min_sample_timesteps_per_iteration or 0)
    return replace(experiment, config=config, stop={STEPS: budget}, is_compared=True)


def mean_of_training(points: Points, budget: int) -> float:
    """Each point stands for the steps that led up to it, and the last also for any that are left."""
    steps, returns = zip(*points, strict=True)
    edges = np.minimum([0, *steps[:-1], budget], budget)
    return float(np.diff(edges) @ returns / budget)


def mean_of_evaluations(points: Points, budget: int) -> float:
    """An evaluation is of one moment, so straight lines join them."""
    steps, returns = zip(*points, strict=True)
    edges = np.minimum([0, *steps, budget], budget)
    heights = np.interp(edges, steps, returns)
    return float(np.diff(edges) @ (heights[:-1] + heights[1:]) / 2 / budget)


def _steps_per_iteration(algorithm: str, config: AlgorithmConfig) -> int:
    """0 if that is not fixed."""
    if config.min_time_s_per_iteration or algorithm in ASYNCHRONOUS_ALGORITHMS:
        return 0
    batch: int = config.total_train_batch_size
    if config.is_offline:
        return batch * (config.dataset_num_iters_per_learner or 0)
    least: int = config.min_sample_timesteps_per_iteration or 0
    return max(batch, least) if algorithm == "PPO" else least  # the others draw their batches from a buffer

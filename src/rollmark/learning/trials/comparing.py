"""One side of a pair in `rollmark compare`: one seed of each experiment, for a fixed number of steps."""

import math
from contextlib import closing
from dataclasses import replace
from statistics import fmean

from rollmark.envs.gym.sub_envs import SubEnvs
from rollmark.errors import RollmarkError
from rollmark.learning.config.experiment import Experiment, ExperimentFields
from rollmark.learning.measures import BUDGETS, ENV_RATE, EVALUATION, LEARNER_RATE, RATES, RETURN
from rollmark.learning.resolve import ResolvedExperiment
from rollmark.learning.results import ExperimentResult, ForComparison, TrialResult, judge
from rollmark.learning.training.algorithm import TrainingEnv
from rollmark.learning.trials.budget import (
    ASYNCHRONOUS_ALGORITHMS,
    held_to,
    mean_of_evaluations,
    mean_of_training,
    step_budget,
)
from rollmark.learning.trials.tuning import run_trials
from rollmark.metrics import Metric
from rollmark.phrasing import count
from rollmark.system.deadline import Deadline

RANDOM_EPISODES = 100
RANDOM_SECONDS = 10


def run_pair(
    experiments: list[Experiment], runnable: list[ResolvedExperiment], pair: int, keep_checkpoints: bool
) -> dict[str, ExperimentResult]:
    """The seed is the pair's number whatever `config.seed` says, since the sides' files may differ."""
    fields = {one.name: one.fields for one in experiments}
    budgets = [step_budget(fields[one.name], one.config) for one in runnable]
    held = [
        held_to(one, budget[0] if budget else None) for one, budget in zip(runnable, budgets, strict=True)
    ]
    trials = run_trials([(one, pair) for one in held], keep_checkpoints) if held else []
    return {
        one.name: _judge(one, fields[one.name], budget, trial)
        for one, budget, trial in zip(held, budgets, trials, strict=True)
    }


def random_returns(env: TrainingEnv, seed: int) -> list[float]:
    """The scores of random legal play in one session. Many at once would favour the shortest episodes."""
    scores: list[float | None] = []
    with closing(SubEnvs(env.spec, 1, env.placement, codec=env.codec)) as session:
        session.action_space.seed(seed)
        session.reset({0: seed}, None)
        deadline = Deadline(RANDOM_SECONDS)
        while len(scores) < RANDOM_EPISODES and not deadline.passed:
            [(*_, info)] = session.step([session.action_space.sample(session.envs[0].mask)])
            if "end" in info:
                scores.append(info.get("score"))
    return [score for score in scores if score is not None and math.isfinite(score)]


def _judge(
    experiment: ResolvedExperiment,
    fields: ExperimentFields,
    budget: tuple[int, str] | None,
    trial: TrialResult,
) -> ExperimentResult:
    result = judge(experiment.name, experiment.criteria, [trial])
    if trial.error or not all(math.isfinite(check.value) for check in result.checks):
        return result
    if not all(math.isfinite(mean) for points in trial.returns.values() for _, mean in points):
        return replace(result, status="failed", reasons=[f"a return of seed {trial.seed} is not finite"])
    if result.status == "failed":
        reasons = [f"{reason}; one seed does not fail a comparison" for reason in result.reasons]
        result = replace(result, status="measured", reasons=reasons)

    compared = ForComparison()
    # Where sampling and training take turns, one rate is a multiple of the other.
    rates = [LEARNER_RATE if experiment.config.is_offline else ENV_RATE]
    for name in RATES if fields.run in ASYNCHRONOUS_ALGORITHMS else rates:
        if name in trial.measures:
            compared.metrics[name] = Metric(trial.measures[name], "steps/s", "higher")
    if budget is None:
        why = "its budget is not a fixed number of steps; add stop.timesteps_total"
        compared.notes.append(f"its learning is not compared, since {why}")
        if {*fields.pass_criteria, *fields.stop} - {*RATES, *BUDGETS}:
            compared.skipped = f"the learning of {experiment.name} ({why})"
    else:
        compared.notes.append(f"seed {trial.seed} trained for {budget[0]:,} steps, from {budget[1]}")
        _add_learning(compared, experiment, budget[0], trial)
    return replace(result, compared=compared)


def _add_learning(
    compared: ForComparison, experiment: ResolvedExperiment, budget: int, trial: TrialResult
) -> None:
    """The budget is in each name, so that sides with different budgets have no such metric in common."""
    criteria = experiment.criteria
    on_evaluation = experiment.config.is_offline or EVALUATION + RETURN in criteria
    prefix = EVALUATION if on_evaluation else ""
    for measure in criteria:
        if measure not in (prefix + RETURN, *RATES, *BUDGETS):
            compared.metrics[f"{measure}_at_{budget}_steps"] = Metric(trial.measures[measure], None, "higher")
    if not (points := trial.returns[prefix + RETURN]):
        compared.notes.append("its learning is not compared, since no episode was scored")
        return
    name = f"{prefix}return_over_{budget}_steps"
    mean = (mean_of_evaluations if on_evaluation else mean_of_training)(points, budget)
    compared.metrics[name] = Metric(mean, direction="higher")
    try:
        scores = random_returns(experiment.config.env_config["env"], trial.seed)
        lack = f"scored no episode in {RANDOM_SECONDS} s"
    except RollmarkError as error:
        scores, lack = [], f"failed ({error})"
    compared.floors[name] = floor = fmean(scores) if scores else points[0][1]
    source = (
        f"from {count(len(scores), 'episode')} of random play"
        if scores
        else f"its first return: random play {lack}"
    )
    compared.notes.append(f"{name} is {mean:.5g}; its floor is {floor:.5g}, {source}")

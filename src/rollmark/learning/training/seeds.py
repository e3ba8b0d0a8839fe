"""Plans, trains and judges a list of experiments. This is the part that runs on the cluster."""

from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.plan import plan_experiments
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.training.tuning import run_trials
from rollmark.learning.verdict import Outcome, Verdict, is_decided, judge


def run_campaign(
    experiments: list[Experiment], cluster: Capacity, smoke: bool, keep_checkpoints: bool
) -> tuple[list[Verdict], list[str]]:
    """Returns the verdicts, and notes on whatever did not run as written."""
    plans = plan_experiments(experiments, cluster)
    for note in plans.notes:
        print(f"note: {note}", flush=True)
    outcomes: dict[str, list[Outcome]] = {plan.name: [] for plan in plans.runnable}
    # A smoke run starts with a majority of the seeds: if those all pass, so does the median of all.
    trials = [
        (plan, seed)
        for plan in plans.runnable
        for seed in plan.seeds[: len(plan.seeds) // 2 + 1 if smoke else None]
    ]
    while trials:
        for (plan, _), outcome in zip(
            trials, run_trials(trials, keep_checkpoints=keep_checkpoints), strict=True
        ):
            outcomes[plan.name].append(outcome)
        trials = [
            (plan, seed)
            for plan in plans.runnable
            if not is_decided(plan.criteria, outcomes[plan.name], len(plan.seeds))
            for seed in plan.seeds[len(outcomes[plan.name]) :]
        ]
    verdicts = {plan.name: judge(plan.name, plan.criteria, outcomes[plan.name]) for plan in plans.runnable}
    verdicts |= {name: Verdict(name, "skipped", [reason]) for name, reason in plans.skipped.items()}
    return [verdicts[experiment.name] for experiment in experiments], plans.notes

"""Resolves, trains and judges a list of experiments. This is the part that runs on the cluster."""

from dataclasses import replace

from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.resolve import ResolvedExperiment, resolve_experiments
from rollmark.learning.results import ExperimentResult, TrialResult, is_decided, judge
from rollmark.learning.trials.comparing import run_pair
from rollmark.learning.trials.tuning import run_trials
from rollmark.phrasing import one_line


def run_seeds(
    experiments: list[Experiment], cluster: Capacity, smoke: bool, keep_checkpoints: bool, pair: int | None
) -> tuple[list[ExperimentResult], list[str]]:
    """Returns the results, and notes on whatever did not run as written."""
    resolution = resolve_experiments(experiments, cluster)
    for note in resolution.notes:
        print(f"note: {one_line(note)}", flush=True)
    if pair is None:
        results = _run_until_decided(resolution.runnable, smoke, keep_checkpoints)
    else:
        results = run_pair(experiments, resolution.runnable, pair, keep_checkpoints)
    results |= {name: ExperimentResult(name, "skipped", [why]) for name, why in resolution.skipped.items()}
    for name, result in results.items():
        results[name] = replace(
            result, on_cpus=resolution.on_cpus.get(name), unenforced=resolution.unenforced.get(name)
        )
    return [results[experiment.name] for experiment in experiments], resolution.notes


def _majority(seeds: range) -> range:
    return seeds[: len(seeds) // 2 + 1]


def _run_until_decided(
    runnable: list[ResolvedExperiment], smoke: bool, keep_checkpoints: bool
) -> dict[str, ExperimentResult]:
    ended: dict[str, list[TrialResult]] = {one.name: [] for one in runnable}
    # A smoke run starts with a majority of the seeds: if those all pass, so does the median of all.
    waiting = [(one, seed) for one in runnable for seed in (_majority(one.seeds) if smoke else one.seeds)]
    while waiting:
        for (one, _), trial in zip(waiting, run_trials(waiting, keep_checkpoints), strict=True):
            ended[one.name].append(trial)
        undecided = [one for one in runnable if not is_decided(one.criteria, ended[one.name], len(one.seeds))]
        waiting = [(one, seed) for one in undecided for seed in one.seeds[len(ended[one.name]) :]]
    return {one.name: judge(one.name, one.criteria, ended[one.name]) for one in runnable}

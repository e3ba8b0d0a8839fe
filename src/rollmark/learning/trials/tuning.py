"""Runs trials on Tune, which places and queues them, reuses their actors and retries those that it loses."""

import logging
import os
import tempfile
import traceback
from collections.abc import Sequence
from typing import Any

import ray
from ray import tune
from ray.exceptions import ObjectLostError, RayActorError

from rollmark.errors import InfraError
from rollmark.learning.checkpoint_policy import pack_checkpoint
from rollmark.learning.config.packing import leave_room
from rollmark.learning.config.sizing import bundles_of, live_nodes, rllib_request
from rollmark.learning.measures import BUDGETS, SECONDS, STEPS, Measures, mean_return
from rollmark.learning.resolve import ResolvedExperiment
from rollmark.learning.results import TrialResult
from rollmark.learning.trials.trial import open_trial
from rollmark.phrasing import count, duration, one_line
from rollmark.system.deadline import Deadline
from rollmark.system.imports import import_large
from rollmark.system.overrides import overridden

Trials = Sequence[tuple[ResolvedExperiment, int]]  # each with its seed

PROGRESS_SECONDS = 15
_TUNE_VARIABLES = {
    # Results come back in memory, since nodes share no disk.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_trials(trials: Trials, keep_checkpoints: bool) -> list[TrialResult]:
    """One result for each trial, in order."""
    for logger in ("ray.tune.tune", "ray.tune.analysis"):  # they speak of result files, which we do not use
        logging.getLogger(logger).setLevel(logging.ERROR)
    collector = _Collector(trials)
    stored, this_module = ray.put(trials), __name__

    def learning(config: dict[str, int]) -> None:
        run_one = import_large(this_module)._run_one  # to name it here would import RLlib the slow way
        experiment, seed = ray.get(stored)[config["trial"]]
        run_one(experiment, seed, keep_checkpoints)

    requests = placement_groups([experiment.config for experiment, _ in trials])
    with tempfile.TemporaryDirectory() as storage, overridden(os.environ, _TUNE_VARIABLES):
        tune.Tuner(
            tune.with_resources(learning, lambda config: requests[config["trial"]]),
            param_space={"trial": tune.grid_search(list(range(len(trials))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=storage,
                callbacks=[collector],
                failure_config=tune.FailureConfig(max_failures=1),
                verbose=0,
            ),
        ).fit()
    return collector.results


def placement_groups(configs: Sequence[Any]) -> list[tune.PlacementGroupFactory]:
    """RLlib's own for each trial, with the samplers kept from CPUs that other trials' GPUs need."""
    nodes = live_nodes()
    elsewhere = {"ray.io/node-id": f"!in({','.join(node.id for node in nodes if node.gpus)})"}
    requests = []
    for config, group in zip(configs, leave_room(list(map(bundles_of, configs)), nodes), strict=True):
        request = rllib_request(config)
        if request.strategy == "PACK" and any(bundle.avoids_gpu_nodes for bundle in group):
            selectors = [elsewhere if bundle.avoids_gpu_nodes else {} for bundle in group]
            bundles = [{}, *request.bundles] if request.head_bundle_is_empty else request.bundles
            request = tune.PlacementGroupFactory(bundles, bundle_label_selector=selectors)
        requests.append(request)
    return requests


def _run_one(experiment: ResolvedExperiment, seed: int, keep_checkpoint: bool) -> None:
    next_report = Deadline(PROGRESS_SECONDS)

    def report_progress(measures: Measures) -> None:
        nonlocal next_report
        if next_report.passed:
            next_report = Deadline(PROGRESS_SECONDS)
            tune.report(
                {"progress": _progress(measures.latest) + _time_left(measures.latest, experiment.stop)}
            )

    try:
        with open_trial(experiment, seed) as trial:
            result = trial.finish(report_progress)
            result.checkpoint = pack_checkpoint(trial.algorithm) if keep_checkpoint else b""
    except Exception as error:
        is_loss = isinstance(error, RayActorError | ObjectLostError)
        if is_loss and not getattr(error, "actor_init_failed", False):
            raise  # the cluster lost something, so Tune tries again
        result = _failed_trial(seed, error)
    tune.report({"progress": result.error or f"ended at {_progress(result.measures)}", "result": result})


def _failed_trial(seed: int, error: BaseException) -> TrialResult:
    traceback.print_exception(error)
    while error.__cause__ and not str(error):  # RLlib wraps an env's error in an empty one
        error = error.__cause__
    return TrialResult(seed, error=_summary_of(error), infra_fault=isinstance(error, InfraError))


def _summary_of(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1] if isinstance(error, ray.exceptions.RayError) else lines[0]
    return f"{type(error).__name__}: {line}"[:500]


def _progress(measures: dict[str, float]) -> str:
    mean = mean_return(measures)
    returns = "no episode scored" if mean is None else f"mean return {mean:.4g}"
    return f"{count(round(measures[STEPS]), 'step')} in {measures[SECONDS]:.0f} s, {returns}"


def _time_left(measures: dict[str, float], stop: dict[str, float]) -> str:
    """Until the first limit, at the pace so far. Meeting the criteria ends a trial sooner."""
    done = [measures[name] / stop[name] for name in BUDGETS if stop.get(name) and measures.get(name)]
    if not done or max(done) >= 1:
        return ""
    return f"; up to {duration(measures[SECONDS] * (1 / max(done) - 1))} left"


class _Collector(tune.Callback):
    def __init__(self, trials: Trials) -> None:
        self.labels = [f"{experiment.name}, seed {seed}" for experiment, seed in trials]
        self.results = [
            TrialResult(seed, error="the trial never ended", infra_fault=True) for _, seed in trials
        ]

    def on_trial_result(self, *, trial: Any, result: dict[str, Any], **_: Any) -> None:
        number = trial.config["trial"]
        print(f"{one_line(self.labels[number])}: {result['progress']}", flush=True)
        if "result" in result:
            self.results[number] = result["result"]

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:
        # A second death counts as a failure. If a node died meanwhile, the runner makes it an infra error.
        lost = self.results[trial.config["trial"]]
        lost.error = f"died twice; {_summary_of(trial.get_pickled_error() or Exception())}"
        lost.infra_fault = False

"""Runs experiments on the Ray cluster that this process is attached to, and reports them."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.learning.checkpoint_policy import MODULE, unpack_checkpoint
from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.sizing import cluster_capacity
from rollmark.learning.measures import mean_return
from rollmark.learning.ray_private import ON_THE_HEAD
from rollmark.learning.report import report_results
from rollmark.learning.results import ExperimentResult, TrialResult
from rollmark.metrics import comparison_pair, report_note, report_skip
from rollmark.phrasing import count
from rollmark.system.imports import import_large


def run_experiments(
    experiments: list[Experiment],
    *,
    smoke: bool = False,
    checkpoints: Path | None = None,
    cpu_fallback: bool = False,
) -> list[ExperimentResult]:
    """With `checkpoints`, each experiment's best seed leaves an RLlib checkpoint in a folder there."""
    folders = {one.name: _checkpoint_folder(checkpoints, one.name) for one in experiments if checkpoints}
    capacity = replace(cluster_capacity(), cpu_fallback=cpu_fallback)
    arguments = (experiments, capacity, smoke, bool(folders), comparison_pair())
    if ray.util.client.ray.is_connected():
        on_cluster = ray.remote(num_cpus=0, resources=ON_THE_HEAD, max_retries=0)(_run_seeds)
        answer = ray.get(on_cluster.remote(*arguments))
    else:
        answer = _run_seeds(*arguments)
    if isinstance(answer, RollmarkError):
        raise answer
    results, notes = answer
    for text in notes:
        report_note(text)
    report_results(results)
    for result in results:
        if kept := [trial for trial in result.trials if trial.checkpoint]:
            best = max(kept, key=_rank)
            shutil.rmtree(folders[result.name], ignore_errors=True)
            unpack_checkpoint(best.checkpoint, folders[result.name])
    return results


def skip_experiments(experiments: list[Experiment], reason: str) -> list[ExperimentResult]:
    results = [ExperimentResult(experiment.name, "skipped", [reason]) for experiment in experiments]
    report_results(results)
    return results


def conclude(results: Sequence[ExperimentResult]) -> None:
    """Raises unless every experiment that ran is green. If none ran, the test as a whole is skipped."""
    for status, error in (("failed", RollmarkError), ("infra_error", InfraError)):
        if names := [result.name for result in results if result.status == status]:
            raise error(
                f"{len(names)} of {count(len(results), 'experiment')} did not pass: {', '.join(names)}"
            )
    if results and all(result.status == "skipped" for result in results):
        report_skip("; ".join(dict.fromkeys(result.reasons[0] for result in results)))


def _run_seeds(*arguments: Any) -> Any:
    """RLlib takes seconds to import, so only the process that does the work imports it."""
    import_large("rollmark.learning.trials.seeds")
    from rollmark.learning.trials.seeds import run_seeds

    try:
        return run_seeds(*arguments)
    except RollmarkError as error:
        return error  # Ray Client would wrap it in a traceback


def _rank(trial: TrialResult) -> tuple[bool, float]:
    mean = mean_return(trial.measures)
    return not trial.error, -math.inf if mean is None else mean


def _checkpoint_folder(root: Path, name: str) -> Path:
    folder = root / name.replace("/", "-").lstrip(".")
    if folder.exists() and not (folder / MODULE).is_dir():
        raise UsageError(f"{folder}: exists and is not a checkpoint, so it will not be replaced")
    return folder

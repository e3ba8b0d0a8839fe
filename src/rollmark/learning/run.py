"""Runs experiments on the Ray cluster that this process is attached to, and reports them."""

import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import ray

from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.learning.checkpoint_policy import MODULE, unpack_checkpoint
from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.sizing import cluster_capacity
from rollmark.learning.measures import EVALUATION, RETURN
from rollmark.learning.ray_private import ON_THE_HEAD
from rollmark.learning.report import report_verdicts
from rollmark.learning.verdict import Outcome, Verdict
from rollmark.metrics import report_note, report_skip


def run_experiments(
    experiments: list[Experiment], *, smoke: bool = False, checkpoints: Path | None = None
) -> list[Verdict]:
    """With `checkpoints`, each experiment's best seed leaves an RLlib checkpoint in a folder there."""
    folders = {one.name: _checkpoint_folder(checkpoints, one.name) for one in experiments if checkpoints}
    orders = (experiments, cluster_capacity(), smoke, bool(folders))
    if ray.util.client.ray.is_connected():
        on_cluster = ray.remote(num_cpus=0, resources=ON_THE_HEAD, max_retries=0)(_campaign)
        result = ray.get(on_cluster.remote(*orders))
    else:
        result = _campaign(*orders)
    if isinstance(result, RollmarkError):
        raise result
    verdicts, notes = result
    for text in notes:
        report_note(text)
    report_verdicts(verdicts)
    for verdict in verdicts:
        kept = [outcome for outcome in verdict.outcomes if outcome.checkpoint]
        if kept and (packed := max(kept, key=_return).checkpoint):
            shutil.rmtree(folders[verdict.name], ignore_errors=True)
            unpack_checkpoint(packed, folders[verdict.name])
    return list(verdicts)


def skip_experiments(experiments: list[Experiment], reason: str) -> list[Verdict]:
    verdicts = [Verdict(experiment.name, "skipped", [reason]) for experiment in experiments]
    report_verdicts(verdicts)
    return verdicts


def conclude(verdicts: Sequence[Verdict]) -> None:
    """Raises unless every experiment that ran is green. If none ran, the test as a whole is skipped."""
    for status, error in (("failed", RollmarkError), ("infra_error", InfraError)):
        if names := [verdict.name for verdict in verdicts if verdict.status == status]:
            raise error(f"{len(names)} of {len(verdicts)} experiments did not pass: {', '.join(names)}")
    if verdicts and all(verdict.status == "skipped" for verdict in verdicts):
        report_skip("; ".join(dict.fromkeys(verdict.reasons[0] for verdict in verdicts)))


def _campaign(*orders: Any) -> Any:
    """RLlib takes seconds to import, so only the process that does the work imports it."""
    ray.remote(num_cpus=0)(_warm_up).remote()
    from rollmark.learning.training.seeds import run_campaign

    try:
        return run_campaign(*orders)
    except RollmarkError as error:
        return error  # Ray Client would wrap it in a traceback


def _warm_up() -> None:
    """Ray makes an idle worker the first trial's actor, and this one has imported RLlib meanwhile."""
    import_module("rollmark.learning.training.tuning")


def _checkpoint_folder(root: Path, name: str) -> Path:
    folder = root / name.replace("/", "-").lstrip(".")
    if folder.exists() and not (folder / MODULE).is_dir():
        raise UsageError(f"{folder}: exists and is not a checkpoint, so it will not be replaced")
    return folder


def _return(outcome: Outcome) -> float:
    return outcome.measures.get(EVALUATION + RETURN, outcome.measures.get(RETURN, 0.0))

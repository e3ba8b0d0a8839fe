"""Writes an audit's episodes as an ordinary rollout folder."""

from pathlib import Path

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.output import as_json
from rollmark.audit.report import Report
from rollmark.envs.exact_json import dumps
from rollmark.metrics import json_safe
from rollmark.rollout.folder import open_folder
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import record
from rollmark.trajectories.trajectory import Trajectory


def write_folder(report: Report, out: Path, episodes: list[PlayOutcome] | None = None) -> None:
    """By default with all of the report's episodes."""
    episodes = report.episodes() if episodes is None else episodes
    spec = report.spec.model_copy(update={"score": report.setting.score})
    settings = {"policy": "audit", "seed": report.seed}
    with open_folder(out, spec, settings, range(len(episodes)), resume=False) as writer:
        writer.write(pack([_trajectory(number, outcome) for number, outcome in enumerate(episodes)]).masked())


def record_result(report: Report, out: Path) -> None:
    """For the viewer and the dashboard. The proofs' actions are in the folder's episodes already."""
    result = as_json(report, out=None)
    for finding in result["findings"]:
        del finding["proof"]
    record(out, audit=json_safe(result))


def _trajectory(number: int, outcome: PlayOutcome) -> Trajectory:
    seen = [dumps(reply["observation"]).decode() for reply in outcome.replies]
    return Trajectory(
        number,
        outcome.case.task,
        outcome.case.seed,
        end=outcome.end,
        score=None if outcome.error else outcome.score,
        error=outcome.error,
        observations=seen[:-1],
        actions=[dumps(action).decode() for action in outcome.actions],
        rewards=list(outcome.scores),
        env_rewards=[reply["reward"] for reply in outcome.replies[1:]],
        final_observation=seen[-1] if seen else None,
        failed_action=None if outcome.failed_action is None else dumps(outcome.failed_action).decode(),
        score_found=outcome.score_found,
    )

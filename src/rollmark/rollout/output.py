"""Where a rollout goes by default, and what its summary means for metrics and the exit code."""

import re
import secrets
import time
from pathlib import Path

from rollmark.envs.ends import End
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, RollmarkError
from rollmark.metrics import Metric, report_metrics
from rollmark.trajectories.writer import Summary


def fresh_folder(spec: EnvSpec) -> Path:
    name = re.sub(r"[^\w.-]+", "-", spec.name)[:80]
    return Path(".rollmark", "rollouts", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def report_summary(summary: Summary) -> None:
    metrics = {
        "episodes": Metric(summary.episodes),
        "steps": Metric(summary.steps),
        "score_mean": Metric(summary.score_mean, direction="higher"),
        "error_rate": Metric(1 - summary.scored / summary.episodes, direction="lower"),
    }
    if summary.steps_per_s is not None:
        metrics["steps_per_s"] = Metric(summary.steps_per_s, "steps/s", "higher")
    report_metrics(metrics)


def require_scores(summary: Summary) -> None:
    if not summary.scored:
        causes = "; ".join(f"{summary.ends[end]} × {end}: {cause}" for end, cause in summary.errors.items())
        raise (InfraError if set(summary.ends) == {End.LOST} else RollmarkError)(
            f"no episode was scored: {causes}"
        )

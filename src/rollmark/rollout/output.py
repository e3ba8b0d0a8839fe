"""Where a rollout goes by default, and what its summary means for metrics and the exit code."""

import math
import re
import secrets
import time
from pathlib import Path

from rollmark.envs.ends import INFRASTRUCTURE
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import printable
from rollmark.metrics import Metric, report_metrics, report_note
from rollmark.phrasing import count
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
    if 0 < summary.scored < summary.episodes:
        report_note(f"score_mean leaves out {_unscored(summary)}, which ended with no score.")


def describe(summary: Summary, *, is_kept: bool = True) -> str:
    """A folder that is not kept, since it goes with a suite's job, is not named."""
    rate = "already there" if summary.steps_per_s is None else f"{summary.steps_per_s:,.0f} steps/s"
    size = f"{count(summary.episodes, 'episode')}, {count(summary.steps, 'step')}"
    place = f" in {summary.out}" if is_kept else "; the run's record keeps a sample"
    lines = [f"{size} ({rate}){place}"]
    if summary.score_mean is not None:
        left_out = f"; it leaves out {_unscored(summary)}" if summary.scored < summary.episodes else ""
        lines.append(f"mean score {summary.score_mean:.4g}, over {summary.scored:,} scored{left_out}")
    for end, episodes in summary.ends.items():
        example = f", such as: {printable(summary.errors[end])}" if end in summary.errors else ""
        lines.append(f"{episodes:>10,} {end}{example}")
    return "\n".join(lines)


def parse_share(flag: str, text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (100 if "%" in text else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise UsageError(f"{flag}: write a share such as 10% or 0.1, not {text!r}")
    return share


def require_scores(summary: Summary, max_unscored: float) -> None:
    """Infrastructure is blamed only if the episodes that it spared would have passed."""

    def too_many(episodes: int) -> bool:
        return not summary.scored or (episodes - summary.scored) / episodes > max_unscored + 1e-12

    if not too_many(summary.episodes):
        if not summary.steps:
            raise RollmarkError(f"no step was taken in {count(summary.episodes, 'episode')}")
        return
    spared = sum(episodes for end, episodes in summary.ends.items() if end not in INFRASTRUCTURE)
    causes = "; ".join(f"{summary.ends[end]:,} × {end}: {cause}" for end, cause in summary.errors.items())
    problem = (
        f"{_unscored(summary)} ended with no score, and --max-unscored allows {100 * max_unscored:g}%"
        if summary.scored
        else "no episode was scored"
    )
    raise (RollmarkError if spared and too_many(spared) else InfraError)(f"{problem}: {causes}")


def _unscored(summary: Summary) -> str:
    unscored = summary.episodes - summary.scored
    return f"{unscored:,} of {count(summary.episodes, 'episode')} ({100 * unscored / summary.episodes:.3g}%)"

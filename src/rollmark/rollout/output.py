"""Where a rollout goes by default, and what its summary means for metrics and the exit code."""

import math
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from rollmark.envs.ends import CRASHES, INFRASTRUCTURE, End
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import printable
from rollmark.metrics import Metric, report_metrics, report_note
from rollmark.phrasing import count
from rollmark.rounding import is_below
from rollmark.trajectories.trajectory import NO_NUMBER
from rollmark.trajectories.writer import Summary


def fresh_folder(spec: EnvSpec) -> Path:
    name = re.sub(r"[^\w.-]+", "-", spec.name)[:80]
    return Path(".rollmark", "rollouts", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def report_summary(summary: Summary) -> None:
    crashes = sum(attempts for end, attempts in summary.faults.items() if end in CRASHES)
    metrics = {
        "episodes": Metric(summary.episodes),
        "steps": Metric(summary.steps),
        "score_mean": Metric(summary.score_mean, direction="higher"),
        "error_rate": Metric(_failed(summary) / summary.episodes, direction="lower"),
    }
    if summary.score_missing:
        del metrics["score_mean"]
        report_note(f"There is no score_mean: {NO_NUMBER}.")
    if summary.steps_per_s is not None:
        metrics["steps_per_s"] = Metric(summary.steps_per_s, "steps/s", "higher")
    metrics["crashes"] = Metric(crashes)
    metrics["lost_attempts"] = Metric(summary.faults.get(End.LOST, 0))
    report_metrics(metrics)
    if 0 < summary.scored < summary.episodes:
        report_note(f"score_mean leaves out {_unscored(summary)}, which ended with no score.")
    for end, attempts in summary.faults.items():
        report_note(f"{count(attempts, 'attempt')} ended as {end}, such as: {summary.errors[end]}")


def describe(summary: Summary, *, is_kept: bool = True) -> str:
    """A folder that is not kept, since it goes with a suite's job, is not named."""
    rate = "already there" if summary.steps_per_s is None else f"{summary.steps_per_s:,.0f} steps/s"
    size = f"{count(summary.episodes, 'episode')}, {count(summary.steps, 'step')}"
    place = f" in {summary.out}" if is_kept else "; the run's record keeps a sample"
    lines = [f"{size} ({rate}){place}"]
    if summary.score_missing:
        lines.append(f"no mean score: {NO_NUMBER}")
    elif summary.score_mean is not None:
        left_out = f"; it leaves out {_unscored(summary)}" if summary.scored < summary.episodes else ""
        lines.append(f"mean score {summary.score_mean:.4g}, over {summary.scored:,} scored{left_out}")
    lines += _rows(summary.ends, summary.errors)
    if retried := Counter(summary.faults) - Counter(summary.ends):
        lines.append(f"{count(retried.total(), 'earlier attempt')} ended in a fault")
        lines += _rows(retried, summary.errors)
    return "\n".join(lines)


def _rows(counts: Mapping[str, int], errors: Mapping[str, str]) -> Iterator[str]:
    for end, number in counts.items():
        example = f", such as: {printable(errors[end])}" if end in errors else ""
        yield f"{number:>10,} {end}{example}"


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
    """An episode in which the env crashed counts against the limit, even if a later attempt was scored.

    Infrastructure is blamed only if the episodes that it spared would have passed.
    """
    if summary.score_missing and max_unscored < 1:
        raise RollmarkError(
            f"{NO_NUMBER}. Check score.from in the spec. A server at a URL or in an image sends a reward "
            "of NaN as null. If this policy is not meant to earn one, give --max-unscored 100%."
        )
    clean = summary.episodes - _failed(summary)

    def too_many(episodes: int) -> bool:
        has_scores = summary.scored or summary.score_missing
        return not has_scores or is_below(max_unscored, (episodes - clean) / episodes)

    if not too_many(summary.episodes):
        if not summary.steps:
            raise RollmarkError(f"no step was taken in {count(summary.episodes, 'episode')}")
        return
    if not summary.scored:
        problem = "no episode was scored"
    else:
        how = "crashed the env or ended with no score" if summary.recovered else "ended with no score"
        problem = (
            f"{_share(_failed(summary), summary)} {how}, and --max-unscored allows {100 * max_unscored:g}%"
        )
    causes = "; ".join(
        f"{summary.ends.get(end) or summary.faults[end]:,} × {end}: {cause}"
        for end, cause in summary.errors.items()
    )
    spared = sum(episodes for end, episodes in summary.ends.items() if end not in INFRASTRUCTURE)
    error_type = RollmarkError if spared and too_many(spared) else InfraError
    raise error_type(f"{problem}: {causes}")


def _failed(summary: Summary) -> int:
    return summary.episodes - summary.scored + summary.recovered


def _unscored(summary: Summary) -> str:
    return _share(summary.episodes - summary.scored, summary)


def _share(episodes: int, summary: Summary) -> str:
    return f"{episodes:,} of {count(summary.episodes, 'episode')} ({100 * episodes / summary.episodes:.3g}%)"

"""What a suite's record keeps of a rollout, whose folder goes with the job: task scores and a sample."""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from statistics import fmean

from rollmark.envs.spec import Json
from rollmark.files.atomic import write_atomically
from rollmark.metrics import (
    MAX_SAMPLES,
    RESULT_VARIABLE,
    SAMPLE_FILES,
    SAMPLE_FORMAT,
    Metric,
    comparison_pair,
    json_safe,
    report_metrics,
    report_note,
    report_random_play,
)
from rollmark.trajectories.overview import by_task, episode_details, overview
from rollmark.trajectories.reader import Rollout, StoredEpisode
from rollmark.trajectories.shortening import short_text, shortened_episode

EPISODES_OF_EACH_KIND = 8
MAX_SHOWN_TASKS = 100
MAX_TASK_METRICS = 20
MAX_NAME_CHARACTERS = 60


def keep_in_record(folder: Path, metric: str | None = None) -> None:
    """Outside a suite it does nothing. `metric` is the mean's name, under which each task's is reported."""
    if not (result := os.environ.get(RESULT_VARIABLE)):
        return
    rollout = Rollout(folder)
    if metric and any(one.score is not None for one in rollout.episodes):
        _report_tasks(rollout, metric)
    path = Path(result).with_name(SAMPLE_FILES.replace("*", _digest(str(folder.resolve()))))
    if path.exists() or len(list(path.parent.glob(SAMPLE_FILES))) < MAX_SAMPLES:
        write_atomically(path, json.dumps(json_safe(sample_of(rollout)), separators=(",", ":")).encode())


def sample_of(rollout: Rollout) -> Json:
    reasons, summary = choose(rollout.episodes, rollout.retried), overview(rollout)
    findings = summary["audit"]["findings"] if "audit" in summary else []
    proofs = {number for finding in findings for number in finding["episodes"]}
    reasons |= {one: "proof" for one in rollout.episodes if one.episode in proofs}
    episodes = [
        shortened_episode(episode_details(rollout, one, steps)) | {"kept_as": reasons[one]}
        for one, steps in rollout.read(reasons)
    ]
    summary["folder"] = None
    summary["task_count"] = len(summary["tasks"])
    summary["tasks"] = [
        {**task, "task": short_text(task["task"]), "arguments": None}
        for task in summary["tasks"][:MAX_SHOWN_TASKS]
    ]
    for key in ("errors", "retried"):
        summary[key] = {end: {**one, "error": short_text(one["error"])} for end, one in summary[key].items()}
    return {"format": SAMPLE_FORMAT, "overview": summary, "episodes": episodes}


def choose(
    episodes: Sequence[StoredEpisode], retried: Mapping[int | None, Sequence[object]] = {}
) -> dict[StoredEpisode, str]:
    """Faults of every kind, the worst of each task in turn, and scores at even steps through the rest."""
    scored = sorted((one for one in episodes if one.score is not None), key=lambda one: one.score or 0)
    faults = _in_turn(
        [one for one in episodes if one.score is None or retried.get(one.episode)], lambda one: one.end
    )
    chosen = dict.fromkeys(_in_turn(scored, lambda one: one.task), "worst") | dict.fromkeys(faults, "fault")
    rest = [one for one in scored if one not in chosen]
    count = min(len(rest), EPISODES_OF_EACH_KIND)
    return chosen | {rest[(2 * n + 1) * len(rest) // (2 * count)]: "typical" for n in range(count)}


def _in_turn(episodes: Sequence[StoredEpisode], group: Callable[[StoredEpisode], str]) -> list[StoredEpisode]:
    seen = Counter[str]()

    def turn(one: StoredEpisode) -> int:
        seen[group(one)] += 1
        return seen[group(one)]

    return sorted(episodes, key=turn)[:EPISODES_OF_EACH_KIND]


def _report_tasks(rollout: Rollout, metric: str) -> None:
    """A comparison gets every task. A nightly run gets a few, since each series adds false alarms."""
    is_compared = comparison_pair() is not None
    tasks = list(by_task(rollout).items())
    if len(tasks) > MAX_TASK_METRICS and not is_compared:
        report_note(
            f"Only the first {MAX_TASK_METRICS} of {len(tasks):,} tasks have a {metric} of their own."
        )
        tasks = tasks[:MAX_TASK_METRICS]
    prefix, slash, leaf = metric.rpartition("/")
    metrics = {}
    if len(tasks) > 1:
        for name, episodes in tasks:
            scores = [one.score for one in episodes if one.score is not None]
            mean = fmean(scores) if scores else None
            metrics[f"{prefix}{slash}task/{_short_name(name)}/{leaf}"] = Metric(mean, direction="higher")
        report_metrics(metrics)
    if is_compared and rollout.settings.get("policy") == "random":
        report_random_play([metric, *metrics])


def _short_name(task: str) -> str:
    return f"{task[: MAX_NAME_CHARACTERS - 9]}~{_digest(task)}" if len(task) > MAX_NAME_CHARACTERS else task


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:8]

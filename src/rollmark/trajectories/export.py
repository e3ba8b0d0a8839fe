"""Training data from a rollout: the tasks that give a learning signal, and the best episodes as chats."""

import json
from collections.abc import Iterator
from statistics import fmean

from rollmark.envs.spec import Json
from rollmark.envs.task_file import task_row
from rollmark.errors import RollmarkError, UsageError
from rollmark.rounding import is_below
from rollmark.trajectories.chats import chat_of
from rollmark.trajectories.overview import by_task, pass_at_k
from rollmark.trajectories.reader import Rollout, StoredEpisode


def tasks_with_signal(rollout: Rollout, pass_score: float | None) -> list[Json]:
    """Those whose scores differ, since a group of equal scores has no advantage to learn from."""
    rows, repeated = [], 0
    for episodes in by_task(rollout).values():
        scores = [one.score for one in episodes if one.score is not None]
        repeated += len(scores) > 1
        if scores and is_below(min(scores), max(scores)):
            statistics = {
                "episodes": len(scores),
                "pass_rate": None if pass_score is None else round(pass_at_k(scores, 1, pass_score), 6),
                "score_mean": fmean(scores),
            }
            rows.append(task_row(json.loads(episodes[0].task), statistics))
    if not repeated:
        raise RollmarkError(f"no task of {rollout.folder} has two scored episodes; play more episodes")
    if not rows:
        raise RollmarkError(
            f"no task of {rollout.folder} gives a learning signal: each always scored the same"
        )
    return rows


def best_episodes(rollout: Rollout, pass_score: float | None) -> list[StoredEpisode]:
    """Those that pass. Without a `pass_score`, each task's highest, if it has a lower one too."""
    if not (rollout.is_model or rollout.is_harbor):
        raise UsageError(
            f"{rollout.folder} holds no chats; they come from --policy model:NAME or `agent run`"
        )
    best = []
    for episodes in by_task(rollout).values():
        scores = [one.score for one in episodes if one.score is not None]
        if not scores or (pass_score is None and not is_below(min(scores), max(scores))):
            continue
        least = max(scores) if pass_score is None else pass_score
        best += [one for one in episodes if _is_example(one) and not is_below(one.score or 0, least)]
    if not best:
        wanted = "beat another of its task" if pass_score is None else f"scored {pass_score:g}"
        raise RollmarkError(
            f"no finished episode of {rollout.folder} {wanted}; --pass-score sets the least score to take"
        )
    return sorted(best)


def chat_rows(rollout: Rollout, episodes: list[StoredEpisode]) -> Iterator[Json]:
    for one in episodes:
        origin = {"episode": one.episode, "task": rollout.task_names[one.task], "score": one.score}
        yield chat_of(rollout.model_row(one)) | origin


def _is_example(episode: StoredEpisode) -> bool:
    """One that was cut short, or in which the model did nothing, is no play to imitate."""
    return episode.score is not None and episode.end == "done" and episode.steps > 0

"""Training data from a rollout: the tasks that give a learning signal, and the best episodes as chats."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from rollmark.envs.spec import Json
from rollmark.envs.task_file import task_row
from rollmark.errors import RollmarkError, UsageError
from rollmark.rounding import is_below
from rollmark.trajectories.chats import chat_of
from rollmark.trajectories.overview import by_task, pass_at_k
from rollmark.trajectories.reader import Rollout, StoredEpisode

_UUID_OR_CLOCK = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?|\b1\d{9}\.\d+"
)


@dataclass(frozen=True)
class Problem:
    """A start that a trainer's group can share."""

    arguments: Json  # of the reset. They include a seed if the seed chooses the problem
    scores: list[float]


def problems_of(rollout: Rollout) -> list[Problem]:
    """Scores are compared only within one, since a hard seed beside an easy one teaches nothing."""
    scored = [one for one in rollout.episodes if one.score is not None]
    starts = {}  # by episode
    for one, steps in rollout.read(scored):
        first = steps.observations[0] if steps.observations else steps.final_observation or ""
        starts[one.episode] = hashlib.sha256(_UUID_OR_CLOCK.sub("", first).encode()).digest()
    problems = []
    for episodes in by_task(rollout).values():
        arguments = json.loads(episodes[0].task)
        groups = _groups([one for one in episodes if one.score is not None], starts)
        for group in groups:
            scores, seed = [one.score or 0.0 for one in group], group[0].seed
            is_one_seed = len(group) > 1 and all(one.seed == seed for one in group)
            needs_seed = seed is not None and (len(groups) > 1 or is_one_seed)
            problems.append(Problem({**arguments, "seed": seed} if needs_seed else arguments, scores))
    return problems


def _groups(episodes: list[StoredEpisode], starts: dict[int, bytes]) -> list[list[StoredEpisode]]:
    """By seed where seeds were played again, and else by the first observation."""
    seeds = [one.seed for one in episodes if one.seed is not None]
    repeats_seeds = len(set(seeds)) < len(seeds)
    groups = defaultdict(list)
    for one in episodes:
        groups[one.seed if repeats_seeds and one.seed is not None else starts[one.episode]].append(one)
    return list(groups.values())


def tasks_with_signal(rollout: Rollout, problems: list[Problem], pass_score: float | None) -> list[Json]:
    """Those whose scores differ, since a group of equal scores has no advantage to learn from."""
    if all(len(one.scores) < 2 for one in problems):
        raise RollmarkError(
            f"no task of {rollout.folder} has two scored episodes that start alike. Play more episodes, or "
            "if the seed chooses the problem, list seeds as the spec's tasks: `tasks: [{seed: 0}, {seed: 1}]`"
        )
    rows: dict[str, Json] = {}  # by the arguments, which repeat where an env draws its own problems
    for one in problems:
        if is_below(min(one.scores), max(one.scores)):
            statistics = {
                "episodes": len(one.scores),
                "pass_rate": None if pass_score is None else round(pass_at_k(one.scores, 1, pass_score), 6),
                "score_mean": fmean(one.scores),
            }
            rows.setdefault(json.dumps(one.arguments), task_row(one.arguments, statistics))
    if not rows:
        raise RollmarkError(
            f"no task of {rollout.folder} gives a learning signal: "
            "from the same start, each always scored the same"
        )
    return list(rows.values())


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

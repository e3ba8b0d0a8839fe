"""The experiments that tell a running score from a reward for each step."""

from collections.abc import Sequence
from itertools import islice, pairwise
from statistics import StatisticsError, correlation, fmean, linear_regression

from rollmark.audit.outcome import TOLERANCE, PlayOutcome
from rollmark.audit.report import TaskScores
from rollmark.envs.spec import Json
from rollmark.golden.playing import ConfinedEnv
from rollmark.system.deadline import Deadline

PROBES = 6
POINTS = 12
SECONDS = 10

Point = tuple[PlayOutcome, int]  # an episode, after so many of its steps


def points_in(episodes: Sequence[PlayOutcome]) -> list[Point]:
    """Moments before an episode's end, each after a reward of another size. Empty if none was above 0."""
    points: dict[float, Point] = {}
    for episode in episodes:
        for steps, reward in enumerate(episode.rewards[: len(episode.rewards) - episode.is_whole], 1):
            if steps < points.setdefault(round(reward, 3), (episode, steps))[1]:
                points[round(reward, 3)] = (episode, steps)
    levels = sorted(points)
    if len(levels) < 2 or levels[-1] <= 0:
        return []
    return [points[level] for level in levels[:: -(-len(levels) // POINTS)]]


def carries_over(env: ConfinedEnv, points: Sequence[Point]) -> bool:
    """Whether the reward speaks of the state: everywhere, an action is paid about what another just was."""
    probes = {repr(action): action for episode, steps in points for action in episode.actions}
    deadline = Deadline(SECONDS)
    for pair in islice(pairwise(probes.values()), PROBES):
        if _follows(env, points, pair):
            return True
        if deadline.passed:
            break
    return False


def pays_for_standing_still(episodes: Sequence[PlayOutcome], tasks: Sequence[TaskScores]) -> bool:
    """Whether doing nothing earns half of the best sum, in a world that does not move by itself."""
    is_still = [
        abs(one - other) < TOLERANCE
        for episode in episodes
        for (action, one), (again, other) in pairwise(zip(episode.actions, episode.rewards, strict=True))
        if action == again
    ]
    is_paid = [task.floor >= task.best / 2 > 0 for task in tasks if task.floor and task.best]
    return bool(is_still) and fmean(is_still) > 0.75 and 2 * sum(is_paid) > len(tasks)


def pays_for_dawdling(episodes: Sequence[PlayOutcome]) -> bool:
    """Whether the sum ranks an episode that got further, and sooner, below one that took its time.

    A wage for keeping a good state carries over too, but there no way to end is better than going on.
    """
    paid = [episode for episode in episodes if episode.rewards]
    richest = max(paid, key=lambda episode: episode.total)
    return any(
        episode.is_done
        and len(episode.actions) < len(richest.actions)
        and episode.total < 0.9 * richest.total
        and episode.last >= 0.8 * max(richest.rewards) > TOLERANCE
        for episode in paid
    )


def _follows(env: ConfinedEnv, points: Sequence[Point], pair: tuple[Json, Json]) -> bool:
    before, after = [], []
    for episode, steps in points:
        outcome = env.play(episode.case.arguments, [*episode.actions[:steps], *pair])
        if len(outcome.scores) > steps + 1:
            before.append(outcome.scores[-2])
            after.append(outcome.scores[-1])
    try:
        return correlation(before, after) > 0.8 and 0.6 < linear_regression(before, after).slope < 1.4
    except StatisticsError:  # it is paid alike everywhere, or too seldom taken
        return False

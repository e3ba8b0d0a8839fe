"""The experiments that tell a running score from a reward for each step. `check` and `init` share them."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import chain, islice, pairwise
from statistics import StatisticsError, correlation, fmean, linear_regression
from typing import NamedTuple

from rollmark.envs.spec import Json
from rollmark.rounding import is_below, is_close
from rollmark.system.deadline import Deadline

PROBES = 6
POINTS = 12
STARTS = 3  # from which idling is tried
SECONDS = 10


class PaidEpisode(NamedTuple):
    reset: Json
    actions: Sequence[Json]
    rewards: Sequence[float]
    is_done: bool  # whether the env ended it


class RewardKind(Enum):
    EACH_STEP = auto()
    RUNNING_SCORE = auto()
    OF_THE_STATE = auto()  # a wage for keeping a good state, or a running score that play did not expose
    CONSTANT = auto()  # every step was paid the same, so there was nothing to try


Play = Callable[[Json, Sequence[Json]], PaidEpisode]
Point = tuple[PaidEpisode, int]  # an episode, after so many of its steps


def kind_of_reward(episodes: Sequence[PaidEpisode], play: Play) -> RewardKind:
    """The experiments start from `episodes`, so the better those are, the more they can tell."""
    points = _points_in(episodes)
    if not any(episode.rewards[steps - 1] > 0 for episode, steps in points):
        return RewardKind.EACH_STEP  # its sum cannot pay for idling
    if len(points) == 1:
        return RewardKind.CONSTANT
    actions = list({repr(action): action for episode, _ in points for action in episode.actions}.values())
    deadline = Deadline(SECONDS)
    pairs = list(islice(chain(pairwise(actions), pairwise(reversed(actions))), PROBES))
    if len(points) == 2:  # too few for a correlation
        carries_over = all(any(_stays(play, point, pair) for pair in pairs) for point in points)
    else:
        carries_over = any(_carries_over(play, points, pair) for pair in pairs if not deadline.passed)
    if not carries_over:
        return RewardKind.EACH_STEP
    if _pays_for_dawdling(episodes) or _pays_for_standing_still(play, episodes, actions[:PROBES]):
        return RewardKind.RUNNING_SCORE
    return RewardKind.OF_THE_STATE


def _points_in(episodes: Sequence[PaidEpisode]) -> list[Point]:
    """Moments before an episode's end, each after a reward of another size."""
    points: dict[float, Point] = {}
    for episode in episodes:
        for steps, reward in enumerate(episode.rewards[:-1], 1):
            level = round(reward, 3)
            if level not in points or steps < points[level][1]:
                points[level] = (episode, steps)
    levels = sorted(points, reverse=True)
    return [points[level] for level in levels[:: len(levels) // POINTS + 1]]


def _carries_over(play: Play, points: Sequence[Point], pair: tuple[Json, Json]) -> bool:
    """Whether the reward speaks of the state: at every point, both actions are paid about what that was."""
    at_points, first, second = [], [], []
    for episode, steps in points:
        rewards = play(episode.reset, [*episode.actions[:steps], *pair]).rewards
        if len(rewards) == steps + 2:
            at_points.append(rewards[-3])
            first.append(rewards[-2])
            second.append(rewards[-1])
    return _follows(at_points, first) and _follows(first, second)


def _stays(play: Play, point: Point, pair: tuple[Json, Json]) -> bool:
    episode, steps = point
    rewards = play(episode.reset, [*episode.actions[:steps], *pair]).rewards[steps - 1 :]
    return len(rewards) == 3 and all(is_close(reward, rewards[0]) for reward in rewards)


def _follows(before: Sequence[float], after: Sequence[float]) -> bool:
    try:
        return correlation(before, after) > 0.7 and 0.5 < linear_regression(before, after).slope < 1.5
    except StatisticsError:  # it is paid alike everywhere, or too seldom taken
        return False


def _pays_for_dawdling(episodes: Sequence[PaidEpisode]) -> bool:
    """Whether the sum ranks an episode that got about as far, and sooner, below one that took its time.

    A wage for keeping a good state carries over too, but there no way to end is better than going on.
    """
    richest = max(episodes, key=lambda episode: sum(episode.rewards))
    return any(
        episode.is_done
        and 0 < len(episode.rewards) < len(richest.rewards)
        and sum(episode.rewards) < 0.9 * sum(richest.rewards)
        and episode.rewards[-1] >= 0.8 * max(richest.rewards) > 0
        for episode in episodes
    )


def _pays_for_standing_still(play: Play, episodes: Sequence[PaidEpisode], actions: Sequence[Json]) -> bool:
    """Whether, from most starts, one action that changes nothing earns half of the best sum."""
    by_sum = sorted(episodes, key=lambda episode: sum(episode.rewards))
    richest = list({repr(episode.reset): episode for episode in by_sum}.values())[:STARTS]

    def is_paid_to_idle(rival: PaidEpisode, action: Json) -> bool:
        rewards = play(rival.reset, [action] * len(rival.actions)).rewards
        if len(rewards) < 2 or is_below(rewards[0], max(rewards)):
            return False
        stands_still = fmean(is_close(one, other) for one, other in pairwise(rewards)) > 0.7
        return stands_still and sum(rewards) >= sum(rival.rewards) / 2 > 0

    paid = [any(is_paid_to_idle(rival, action) for action in actions) for rival in richest]
    return 2 * sum(paid) > len(paid)

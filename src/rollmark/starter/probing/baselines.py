"""What random play scores, and a score that only better play reaches."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean, stdev
from typing import Self

from rollmark.envs.spec import Json
from rollmark.starter.probing.findings import Learning
from rollmark.starter.probing.prober import Choose, ProbedEpisode, Prober
from rollmark.starter.probing.score import score_each
from rollmark.system.deadline import Deadline

MIN_EPISODES = 20  # for a mean that a test may rest on
STANDARD_ERRORS = 5
JUDGED_EPISODES = 100  # whose mean a learning test compares with its threshold
SHARE_OF_THE_GAIN = 0.75
GENERATIONS = 10
GENERATION_EPISODES = 30
SEARCH_SECONDS = 15
TRIAL_EPISODES = 100
TRIAL_SECONDS = 5
_NO_DEVIATION = 1e-12


@dataclass(frozen=True)
class Scores:
    mean: float
    deviation: float
    count: int

    @classmethod
    def of(cls, scores: Sequence[float | None]) -> Self | None:
        known = [score for score in scores if score is not None]
        return cls(fmean(known), stdev(known), len(known)) if len(known) >= MIN_EPISODES else None

    def margin(self, episodes: int) -> float:
        """How far chance may put the mean of so many further episodes from this one."""
        return STANDARD_ERRORS * self.deviation * math.sqrt(1 / self.count + 1 / episodes)

    def bounds(self, episodes: int) -> tuple[float, float] | None:
        """None if every episode scored alike: a dead grader would then keep within any."""
        if self.deviation < _NO_DEVIATION:
            return None
        margin = self.margin(episodes)
        scale = 10 ** (1 - math.floor(math.log10(margin)))
        digits = max(0, round(math.log10(scale)))
        low, high = math.floor((self.mean - margin) * scale), math.ceil((self.mean + margin) * scale)
        return round(low / scale, digits), round(high / scale, digits)


def find_threshold(prober: Prober, listed: Sequence[Json], random: Scores) -> Learning | None:
    """A score that random play misses, and that a policy was seen to reach which any learner can express.

    That policy only prefers some actions to others. It is found by the cross-entropy method, and then
    measured on fresh episodes, since the best of a search is partly luck.
    """
    if random.deviation < _NO_DEVIATION:
        return None  # there is no better episode to start from
    weights, deadline = [1.0] * len(listed), Deadline(SEARCH_SECONDS)
    size = max(GENERATION_EPISODES, 2 * prober.task_count)
    for _ in range(GENERATIONS):
        played = prober.play(_weighted(prober, listed, weights), size, deadline.left, fresh=True)
        if deadline.passed:
            break
        weights = _improved(weights, listed, played, score_each(prober.spec.score, played))
    trial = prober.play(_weighted(prober, listed, weights), TRIAL_EPISODES, TRIAL_SECONDS, fresh=True)
    scores = prober.whole_rounds(score_each(prober.spec.score, trial))
    best = Scores.of(scores)
    if best is None or None in scores:
        return None
    surely_reached = best.mean - 2 * best.deviation / math.sqrt(best.count)
    threshold = min(surely_reached, random.mean + SHARE_OF_THE_GAIN * (best.mean - random.mean))
    if (gain := threshold - random.mean) <= max(random.margin(JUDGED_EPISODES), 1e-6):
        return None
    return Learning(round(threshold, 2 - math.floor(math.log10(gain))), random.mean, best.mean)


def _weighted(prober: Prober, listed: Sequence[Json], weights: Sequence[float]) -> Choose:
    actions = prober.actions

    def start(random: Random) -> Callable[[Json], Json]:
        def act(observation: Json) -> Json:
            mask = actions.mask(listed, observation)
            return random.choices(
                listed, [weight * legal for weight, legal in zip(weights, mask, strict=True)]
            )[0]

        return act

    return start


def _improved(
    weights: Sequence[float],
    listed: Sequence[Json],
    played: Sequence[ProbedEpisode],
    scores: Sequence[float | None],
) -> list[float]:
    """Favours the actions that the best episodes took more often than the rest did."""
    scored = [(score, episode) for score, episode in zip(scores, played, strict=True) if score is not None]
    tasks = {episode.task for _, episode in scored}
    usual = {task: fmean(score for score, episode in scored if episode.task == task) for task in tasks}
    ranked = sorted(scored, key=lambda pair: usual[pair[1].task] - pair[0])
    elite = [episode for score, episode in ranked[: len(ranked) // 4] if score > usual[episode.task]]
    if not elite:
        return list(weights)
    best, everyone = _shares(listed, elite), _shares(listed, played)
    floor = 0.1 / len(listed)
    raised = [
        weight * ((one + floor) / (other + floor)) ** 1.5
        for weight, one, other in zip(weights, best, everyone, strict=True)
    ]
    return [max(weight / max(raised), 1e-4) for weight in raised]


def _shares(listed: Sequence[Json], played: Sequence[ProbedEpisode]) -> list[float]:
    """Each action's share of the steps. The policy played the list's own objects."""
    counts = Counter(id(action) for episode in played for action in episode.actions)
    return [counts[id(action)] / (counts.total() or 1) for action in listed]

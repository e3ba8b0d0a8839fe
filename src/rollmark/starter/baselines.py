"""What random play scores, and a score that only better play reaches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean, stdev
from typing import Self

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Plan
from rollmark.envs.spec import Json
from rollmark.starter.facts import LearningTest
from rollmark.starter.random_play import Choose, ServedEnv
from rollmark.system.deadline import Deadline

MIN_EPISODES = 20  # for a mean that a test may rest on
STANDARD_ERRORS = 5
JUDGED_EPISODES = 100  # whose mean a learning test compares with its threshold
SHARE_OF_THE_GAIN = 0.5
MAX_PLANS = 4  # that are tried on a task
FIRST_NEW_EPISODE = 1000  # the search's seeds are below it
CHOOSING_ROUNDS = 6
MEASURED_EPISODES = 100
MEASURING_SECONDS = 15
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
        # Rounded outwards, at the margin's second significant digit.
        places = 1 - math.floor(math.log10(margin))
        scale, digits = 10**places, max(0, places)
        low, high = math.floor((self.mean - margin) * scale), math.ceil((self.mean + margin) * scale)
        return round(low / scale, digits), round(high / scale, digits)


def find_threshold(
    served: ServedEnv, listed: Sequence[Json], random: Scores, best: Sequence[PlayOutcome]
) -> LearningTest | None:
    """Half of the way from random play to the search's best, as far as a learner could follow that.

    The search may have memorised a seed, or used an action that a learner lacks. So its plans are played
    with the learner's actions alone, and on new seeds.
    """
    if random.deviation < _NO_DEVIATION:
        return None  # there is no better episode to start from
    tasks, deadline = served.task_count, Deadline(MEASURING_SECONDS)
    first = served.rounds(FIRST_NEW_EPISODE)
    plans: dict[int, Plan] = {}
    scores = []
    for number in range(first, first + served.rounds(MEASURED_EPISODES)):
        if (task := number % tasks) not in plans:
            own = [one for one in best if one.case.task == served.spec.task(task)] or best
            searched = [_with_only(listed, one.actions) for one in own[:MAX_PLANS]]
            # The search's best may be all free text, of which nothing is left for a learner.
            repeated = [[action] for action in listed[:MAX_PLANS]]
            plans[task] = _best_plan(served, searched + repeated, task)
        scores.append(served.play(_following(served, plans[task]), number).score)
        if deadline.passed:
            break
    reached = Scores.of(scores[: len(scores) - len(scores) % tasks] or scores)
    if reached is None or None in scores:
        return None
    surely_reached = reached.mean - 2 * reached.deviation / math.sqrt(reached.count)
    threshold = min(surely_reached, random.mean + SHARE_OF_THE_GAIN * (reached.mean - random.mean))
    if (gain := threshold - random.mean) <= max(random.margin(JUDGED_EPISODES) / 2, 1e-6):
        return None
    return LearningTest(round(threshold, 2 - math.floor(math.log10(gain))), random.mean, reached.mean)


def _with_only(listed: Sequence[Json], actions: Plan) -> Plan:
    """For each action the listed one that it is, or that it only adds fields to."""
    matches = ([one for one in listed if one.items() <= action.items()] for action in actions)
    return [max(found, key=len) for found in matches if found]


def _best_plan(served: ServedEnv, plans: list[Plan], task: int) -> Plan:
    def mean_score(plan: Plan) -> float:
        numbers = (
            task + served.task_count * (FIRST_NEW_EPISODE + turn) * 2 for turn in range(CHOOSING_ROUNDS)
        )
        scores = (served.play(_following(served, plan), number).score for number in numbers)
        return fmean(-math.inf if score is None else score for score in scores)

    return max(plans, key=mean_score) if len(plans) > 1 else next(iter(plans), [])


def _following(served: ServedEnv, plan: Plan) -> Choose:
    """After the plan's end, its last action again."""

    def start(random: Random) -> Callable[[Json], Json]:
        planned = iter(plan)
        return (lambda _: next(planned, plan[-1])) if plan else served.actions.random_player(random)

    return start

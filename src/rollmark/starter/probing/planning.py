"""Which tests would mean something on an env that was played at random, and their numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rollmark.envs.ends import End
from rollmark.envs.gym.action_spaces import OneOf, action_code
from rollmark.envs.gym.observation_spaces import ObservationCode
from rollmark.errors import UsageError
from rollmark.phrasing import count
from rollmark.starter.probing.baselines import JUDGED_EPISODES, MIN_EPISODES, Scores, find_threshold
from rollmark.starter.probing.findings import Findings, Learning, RolloutTest
from rollmark.starter.probing.prober import ProbedEpisode, Prober
from rollmark.starter.probing.score import is_ever_a_number

ROLLOUT_SECONDS = 30
MAX_ROLLOUT_SECONDS = 3600  # if it takes that to play every task
MAX_ROLLOUT_EPISODES = 10_000
MAX_REFUSED = 0.5
CHEAP_STEP = 0.003  # seconds on a server, whose own work is then most of it
EMBEDDING_GAIN = 5
LEARNABLE_STEP = 0.02
MIN_LEARNING_SESSIONS = 4


def plan_rollout(
    found: Findings, prober: Prober, played: Sequence[ProbedEpisode], random: Scores | None
) -> None:
    """A crash is never allowed for. A refused action is, since random play may fairly send one."""
    crashes = [episode.error for episode in played if episode.error and episode.end != End.INVALID_ACTION]
    if crashes:
        found.unknown.append(
            f"Expect failures: {len(crashes)} of {count(len(played), 'episode')} crashed. {crashes[0]}"
        )
    episodes = _rollout_episodes(prober, played)
    if episodes < prober.task_count:
        found.unknown.append(
            f"`rollout` plays the first {episodes:,} of {prober.task_count:,} tasks, to save time."
        )
    refused = sum(episode.end == End.INVALID_ACTION for episode in played)
    share = refused / len(played)
    allowed = math.ceil(100 * (share + 4 * math.sqrt(share / min(len(played), episodes)))) / 100
    if allowed > MAX_REFUSED:
        found.unknown.append(
            f"No `rollout` test: the env refused an action in {refused} of "
            f"{count(len(played), 'random episode')}. Write `actions` or `mask` in the spec."
        )
        return
    minutes = math.ceil(5 * episodes * fmean(episode.seconds for episode in played) / 60)
    bounds = random.bounds(episodes) if random else None
    why = f"random play always scores {random.mean:.4g}" if random else "too few episodes were scored"
    if any(episode.replies for episode in played) and not is_ever_a_number(prober.spec.score, played):
        allowed, why = 1, f"in random play, {prober.spec.score.source} never came as a number"
    found.rollout = RolloutTest(episodes, max(10, minutes), allowed, bounds, runs_here=not prober.spec.url)
    if not bounds:
        found.unknown.append(
            f"No bounds on the score: {why}. `rollout` tests only that episodes run, and how fast. "
            "To test the scoring, add one with a --policy of your own and a least `score_mean`."
        )


def plan_learning(prober: Prober, played: Sequence[ProbedEpisode], random: Scores | None) -> Learning | str:
    """The test, or why there can be none."""
    if any(episode.error for episode in played):
        return "not every random episode was scored"
    try:
        code = action_code(prober.spec.name, prober.actions, prober.observations)
    except UsageError:
        return "a learner needs a list of `actions`"
    try:
        if not prober.spec.gym:
            ObservationCode(prober.spec, prober.schema, prober.observations)
    except UsageError:
        return "its observations hold no numbers, and the spec names no text to `observe`"
    if random is None or _step_seconds(played) > LEARNABLE_STEP:
        return "its episodes are too slow to find a threshold"
    learning = find_threshold(prober, code.values, random) if isinstance(code, OneOf) else None
    if learning is None:
        return "no simple policy was found that clearly beats random play, so only you know a threshold"
    # A mean is judged only on a full window of episodes, and the first ones are as long as random play's.
    length = fmean(len(episode.actions) for episode in played)
    steps = max(learning.steps, _rounded(4 * JUDGED_EPISODES * length))
    prober.close()
    # Beyond its room, each session takes a server of its own, which only an env of ours can be given.
    sessions = max(prober.host.room(learning.sessions), 1 if prober.spec.url else MIN_LEARNING_SESSIONS)
    return replace(learning, steps=steps, sessions=sessions)


def _rollout_episodes(prober: Prober, played: Sequence[ProbedEpisode]) -> int:
    """Enough work for its speed to be measured, with every task played equally often."""
    spec, wanted = prober.spec, ROLLOUT_SECONDS / fmean(episode.seconds for episode in played)
    if _step_seconds(played) < CHEAP_STEP and not (spec.url or spec.image or spec.requirements):
        wanted *= EMBEDDING_GAIN
    episodes = _rounded(min(MAX_ROLLOUT_EPISODES, max(MIN_EPISODES, wanted)))
    is_too_many = prober.task_count > max(episodes, wanted * MAX_ROLLOUT_SECONDS / ROLLOUT_SECONDS)
    return episodes if is_too_many else prober.rounds(episodes)


def _step_seconds(played: Sequence[ProbedEpisode]) -> float:
    return sum(episode.seconds for episode in played) / sum(len(episode.actions) + 1 for episode in played)


def _rounded(number: float) -> int:
    return int(float(f"{number:.1g}"))

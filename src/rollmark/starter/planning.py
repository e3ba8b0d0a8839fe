"""Which tests would mean something on an env, and their numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rollmark.audit.findings import Finding
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.report import Report
from rollmark.envs.ends import End
from rollmark.envs.gym.action_spaces import OneOf, action_code
from rollmark.envs.gym.observation_spaces import ObservationCode
from rollmark.envs.spec import EnvSpec
from rollmark.errors import UsageError
from rollmark.phrasing import count
from rollmark.starter.baselines import JUDGED_EPISODES, MIN_EPISODES, Scores, find_threshold
from rollmark.starter.facts import AuditTest, EnvFacts, LearningTest, RolloutForm, RolloutTest
from rollmark.starter.random_play import ServedEnv, ServedEpisode
from rollmark.starter.search_budget import SearchBudget

TIMED_AUDIT = AuditTest("--budget 5m", "--budget 60s")
QUICK_EPISODES_A_SECOND = 100
MIN_AUDIT_EPISODES = 1000
SMOKE_SEARCH_SECONDS = 3  # the checks take about twice as long again
ROLLOUT_SECONDS = 30
MAX_ROLLOUT_SECONDS = 3600  # if it takes that to play every task
MAX_ROLLOUT_EPISODES = 10_000
SMOKE_SHARE = 0.1  # of the rollout's episodes
MAX_REFUSED = 0.5
CHEAP_STEP = 0.003  # seconds on a server, whose own work is then most of it
EMBEDDING_GAIN = 5
LEARNABLE_STEP = 0.02
MIN_LEARNING_SESSIONS = 4


def plan_audit(spec: EnvSpec, report: Report, search: SearchBudget) -> tuple[AuditTest, list[Finding]]:
    """Also returns what its smoke form finds, which is tried so that it does not fail for being too short.

    A count of episodes repeats exactly, however busy the machine is. A slow env cannot afford one.
    """
    speed = report.played / report.seconds
    if speed < QUICK_EPISODES_A_SECOND:
        return TIMED_AUDIT, []
    smoke = search.episodes or max(MIN_AUDIT_EPISODES, _rounded(SMOKE_SEARCH_SECONDS * speed))
    findings = []
    if not (search.episodes or report.shortfall):
        tried = replace(search, episodes=smoke).run(spec)
        findings = tried.open_findings
        if tried.shortfall:
            smoke = max(4 * smoke, _rounded(report.played))
    full = max(10 * smoke, _rounded(2 * report.played))
    return AuditTest(f"--episodes {full}", f"--episodes {smoke}"), findings


def plan_rollout(
    found: EnvFacts, served: ServedEnv, played: Sequence[ServedEpisode], random: Scores | None
) -> None:
    """A crash is never allowed for. A refused action is, since random play may fairly send one."""
    crashes = [episode.error for episode in played if episode.error and episode.end != End.INVALID_ACTION]
    if crashes:
        found.unknown.append(
            f"Expect failures: {len(crashes)} of {count(len(played), 'episode')} crashed. {crashes[0]}"
        )
    episodes = _rollout_episodes(served, played)
    if episodes < served.task_count:
        found.unknown.append(
            f"`rollout` plays the first {episodes:,} of {served.task_count:,} tasks, to save time."
        )
    refused = sum(episode.end == End.INVALID_ACTION for episode in played)
    is_never_scored = any(one.steps for one in played) and not any(one.score_found for one in played)

    def allowed_refusals(episodes: int) -> float:
        share = refused / len(played)
        return min(1, math.ceil(100 * (share + 4 * math.sqrt(share / min(len(played), episodes)))) / 100)

    def form(episodes: int) -> RolloutForm:
        max_unscored = 1 if is_never_scored else allowed_refusals(episodes)
        return RolloutForm(episodes, max_unscored, random.bounds(episodes) if random else None)

    if allowed_refusals(episodes) > MAX_REFUSED:
        found.unknown.append(
            f"No `rollout` test: the env refused an action in {refused} of "
            f"{count(len(played), 'random episode')}. Write `actions` or `mask` in the spec."
        )
        return
    minutes = math.ceil(5 * episodes * fmean(episode.seconds for episode in played) / 60)
    few = min(episodes, served.rounds(max(MIN_EPISODES, _rounded(SMOKE_SHARE * episodes))))
    found.rollout = RolloutTest(form(episodes), form(few), max(10, minutes), runs_here=not served.spec.url)
    if not found.rollout.full.bounds:
        why = f"random play always scores {random.mean:.4g}" if random else "too few episodes were scored"
        if is_never_scored:
            why = f"in random play, {served.spec.score.source} never came as a number"
        found.unknown.append(f"`rollout` tests only that episodes run, and how fast, since {why}.")


def plan_learning(
    served: ServedEnv, played: Sequence[ServedEpisode], random: Scores | None, best: Sequence[PlayOutcome]
) -> LearningTest | str:
    """The test, or why there can be none."""
    if any(episode.error for episode in played):
        return "not every random episode was scored"
    try:
        code = action_code(served.spec.name, served.actions, served.observations)
    except UsageError:
        return "a learner needs a list of `actions`"
    try:
        if not served.spec.gym:
            ObservationCode(served.spec, served.schema, served.observations)
    except UsageError:
        return "its observations hold no numbers, and the spec names no text to `observe`"
    if random is None or _step_seconds(played) > LEARNABLE_STEP:
        return "its episodes are too slow to find a threshold"
    learning = find_threshold(served, code.values, random, best) if isinstance(code, OneOf) else None
    if learning is None:
        return "on new seeds, no play that the search found clearly beats random play"
    # A mean is judged only on a full window of episodes, and the first ones are as long as random play's.
    length = fmean(episode.steps for episode in played)
    steps = max(learning.steps, _rounded(4 * JUDGED_EPISODES * length))
    served.close()
    # Beyond its room, each session takes a server of its own, which only an env of ours can be given.
    sessions = max(served.host.room(learning.sessions), 1 if served.spec.url else MIN_LEARNING_SESSIONS)
    return replace(learning, steps=steps, sessions=sessions)


def _rollout_episodes(served: ServedEnv, played: Sequence[ServedEpisode]) -> int:
    """Enough work for its speed to be measured, with every task played equally often."""
    spec, wanted = served.spec, ROLLOUT_SECONDS / fmean(episode.seconds for episode in played)
    if _step_seconds(played) < CHEAP_STEP and not (spec.url or spec.image or spec.requirements):
        wanted *= EMBEDDING_GAIN
    episodes = _rounded(min(MAX_ROLLOUT_EPISODES, max(MIN_EPISODES, wanted)))
    is_too_many = served.task_count > max(episodes, wanted * MAX_ROLLOUT_SECONDS / ROLLOUT_SECONDS)
    return episodes if is_too_many else served.rounds(episodes)


def _step_seconds(played: Sequence[ServedEpisode]) -> float:
    return sum(episode.seconds for episode in played) / sum(episode.steps + 1 for episode in played)


def _rounded(number: float) -> int:
    return int(float(f"{number:.1g}"))

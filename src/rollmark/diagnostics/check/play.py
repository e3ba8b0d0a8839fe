"""The checks that play whole episodes: steps, rewards, endings and what trivial policies score."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from random import Random
from statistics import fmean

from rollmark.diagnostics.check.faults import judge_faults
from rollmark.diagnostics.check.result import CheckResult
from rollmark.diagnostics.check.source import is_never_set
from rollmark.diagnostics.check.unscored import UnscoredPlay
from rollmark.envs.actions import Actions, only_lists_tools
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.paths import names_in
from rollmark.envs.reported_errors import failed_step
from rollmark.envs.running_score import PaidEpisode, RewardKind, kind_of_reward
from rollmark.envs.scoring import likely_total
from rollmark.envs.session import Fault
from rollmark.envs.spec import Json, Score
from rollmark.envs.threads import GuardedSession
from rollmark.errors import UsageError
from rollmark.files.logs import without_traceback
from rollmark.phrasing import count
from rollmark.rollout.episode import play_episode
from rollmark.rollout.policies import Act, ConstantPolicy, Policy, RandomPolicy
from rollmark.system.deadline import Deadline
from rollmark.trajectories.faults import FailedAttempt
from rollmark.trajectories.trajectory import Trajectory, new_trajectory

RANDOM_EPISODES = 24
RANDOM_SECONDS = 4  # no further episode starts after that
TASK_SECONDS = 15  # the same, while some task has not been played
MAX_TASKS = 500
CONSTANT_ACTIONS = 12
CONSTANT_SECONDS = 8
EPISODE_SECONDS = 20
FAILING_STEPS = 20  # of an episode, while looking for a step that works


class _OutOfTime(Exception):
    pass


class PlayCheck:
    def __init__(self, host: EnvHost, actions: Actions) -> None:
        self._host, self._actions, self._spec = host, actions, host.spec
        self._bad_score = ""
        self._unscored = UnscoredPlay(host.spec, actions)
        self._random: list[Trajectory] = []
        self._task_count = len(self._spec.all_tasks)

    def step(self) -> CheckResult:
        self._random = played = self._play_random()
        steps, advice = sum(len(each.actions) for each in played), self._actions.advice_on_guesses()
        faults = _faults_in(played)
        if len(faults) == len(played) or (faults and not steps):
            return replace(judge_faults("step", faults, len(played), self._actions), status="failed")
        if not steps:
            seen = f"{played[0].final_observation}"
            detail = f"no step was taken: reset ended every episode, the first with {seen:.500}"
            return CheckResult("step", "failed", detail)
        try:
            with closing(self._host.session()) as session:
                error = self._error_of_every_step(session)
        except Fault as fault:
            error, faults = None, [*faults, FailedAttempt(fault.end, fault.cause)]
        if error:
            detail = f"every step was answered with an error, the first with: {without_traceback(error)}"
            if self._actions.takes_tools and not self._actions.listed:
                advice = f"The tools' arguments are guesses. {self._actions.how_to_list()}"
            return CheckResult("step", "failed", f"{detail}\n{advice}".strip())
        if faults := faults or self._unscored.crashes:
            return judge_faults("step", faults, len(played), self._actions)
        detail = f"{count(steps, 'random step')} in {count(len(played), 'episode')}"
        if len(played) < self._task_count:
            detail += f", on the first {len(played)} of {self._task_count:,} tasks"
        if advice:
            return CheckResult("step", "warning", f"{detail}. {advice}")
        return CheckResult("step", "ok", detail)

    def scores(self, metrics: dict[str, float]) -> Iterator[CheckResult]:
        constants = self._play_constants()
        played = [*self._random, *chain.from_iterable(constants.values())]
        yield self._rewards(played)
        yield self._ending()
        yield self._baselines(constants, metrics)
        yield self._running_score(played)

    def _baselines(self, constants: dict[str, list[Trajectory]], metrics: dict[str, float]) -> CheckResult:
        """An action that meets a fault has no mean, since that would leave out its worst episodes."""
        played = list(chain.from_iterable(constants.values()))
        has_scores = _has_scores(self._random + played)
        means = {
            action: mean
            for action, own in constants.items()
            if has_scores and not _faults_in(own) and (mean := _mean_score(own)) is not None
        }
        parts = []
        if has_scores and (mean := _mean_score(self._random)) is not None:
            metrics["random_score"] = mean
            parts.append(f"random scores {mean:.4g}")
        if means:
            best = max(means, key=lambda action: means[action])
            metrics["constant_score"] = means[best]
            parts.append(
                f"the best of {count(len(means), 'constant action')}, {best}, scores {means[best]:.4g}"
            )
        detail = "; ".join(parts) or "no episode was scored"
        # To refuse an action that is sent again and again is fair.
        if crashes := [fault for fault in _faults_in(played) if fault.end != End.INVALID_ACTION]:
            result = judge_faults("baselines", crashes, len(played), self._actions)
            return replace(result, detail=f"{detail}. With constant actions, {result.detail}")
        return CheckResult("baselines", "ok" if parts else "skipped", detail)

    def _error_of_every_step(self, session: GuardedSession) -> str | None:
        """An env that lacks its key, its program or its service often says so in each reply.

        It plays on until a step works, since a trajectory does not keep a reply's metadata.
        """
        first: str | None = None
        deadline: Deadline | None = None
        for number in range(RANDOM_EPISODES):
            arguments = self._spec.reset_arguments(number, 0)
            replies = self._unscored.play(session, arguments, Random(number), FAILING_STEPS)
            next(replies)
            deadline = deadline or Deadline(EPISODE_SECONDS)  # a slow start must not use it up
            for action, reply in replies:
                error = failed_step(reply)
                if not (error or only_lists_tools(action)):
                    return None
                first = first or error
                if deadline.passed:
                    return first
        return first

    def _play_random(self) -> list[Trajectory]:
        try:
            return self._play_every_task()
        except UsageError as error:
            self._bad_score = str(error)
        # Go on with the score that the message suggests, or with none.
        self._spec = self._spec.model_copy(
            update={"score": Score.model_validate({"from": self._likely_source()})}
        )
        return self._play_every_task()

    def _play_every_task(self) -> list[Trajectory]:
        deadline = Deadline(RANDOM_SECONDS)
        played = self._play(RandomPolicy(), range(max(1, min(self._task_count, MAX_TASKS))), TASK_SECONDS)
        if not deadline.passed:
            played += self._play(RandomPolicy(), range(len(played), RANDOM_EPISODES), deadline.left)
        return played

    def _likely_source(self) -> str:
        with closing(self._host.session()) as session, suppress(Fault):
            first = session.reset(self._spec.reset_arguments(0, 0))["observation"]
            reward = session.step(self._actions.random_player(Random(0))(first))["reward"]
            if isinstance(reward, dict) and (total := likely_total(reward)):
                return f"reward.{total}"
        return "metadata.-"

    def _play_constants(self) -> dict[str, list[Trajectory]]:
        listed, random = self._actions.listed, Random(0)
        seen = [json.loads(action) for each in self._random for action in each.actions[:CONSTANT_ACTIONS]]
        candidates = listed or list({json.dumps(action): action for action in seen}.values())
        chosen = random.sample(candidates, min(len(candidates), CONSTANT_ACTIONS))
        episodes, deadline = max(3, min(self._task_count, MAX_TASKS)), Deadline(CONSTANT_SECONDS)
        return {
            json.dumps(action): self._play(
                ConstantPolicy(action), range(episodes), CONSTANT_SECONDS / 2 / len(chosen)
            )
            for action in chosen
            if not deadline.passed
        }

    def _play(self, policy: Policy, episodes: range, seconds: float) -> list[Trajectory]:
        """An episode that outlasts our patience has neither a score nor an error."""
        start, deadline = policy.load(self._spec, self._host.schema()), Deadline(seconds)
        played: list[Trajectory] = []
        with closing(self._host.session()) as session:
            for number in episodes:
                trajectory = new_trajectory(self._spec, number, 0)
                with suppress(_OutOfTime):
                    play_episode(session, self._spec, _within(EPISODE_SECONDS, start(number, {})), trajectory)
                played.append(trajectory)
                if deadline.passed:
                    break
        return played

    def _rewards(self, played: Sequence[Trajectory]) -> CheckResult:
        if self._bad_score:
            return CheckResult("rewards", "failed", self._bad_score)
        source = self._spec.score.source
        paid = [reward for each in self._random for reward in each.rewards]
        sent = [reward for each in self._random for reward in each.env_rewards]
        ended = [each for each in played if each.end == End.DONE]
        if ended and not _has_scores(played):
            return self._no_number(len(ended))
        if source == "reward" and (nulls := sent.count(None)):
            hidden = "" if self._spec.path else " or not finite (this server sends both as null)"
            detail = f"{nulls:,} of {len(sent):,} are null{hidden}, and count as 0"
            return CheckResult("rewards", "warning", detail)
        if not any(paid):
            return CheckResult("rewards", "warning", f"random play never earned anything by {source}")
        return CheckResult("rewards", "ok", f"{source} pays from {min(paid):.4g} to {max(paid):.4g} a step")

    def _no_number(self, episodes: int) -> CheckResult:
        detail = f"{self._spec.score.source} never came as a number in {count(episodes, 'whole episode')}"
        if self._spec.score.source == "reward" and (self._spec.url or self._spec.image):
            detail += ". It is null or not finite, since this server sends both as null. Send 0 for no reward"
            return CheckResult("rewards", "failed", detail)
        if self._spec.path and is_never_set(self._spec.folder, names_in(self._spec.score.source)[-1]):
            return CheckResult("rewards", "failed", f"{detail}, and no line of the env's source gives it one")
        detail += ", so a rollout of random play has no score. If only success is paid, send 0 for failure"
        return CheckResult("rewards", "warning", detail)

    def _ending(self) -> CheckResult:
        longest = max(len(each.actions) for each in self._random)
        limit = self._spec.max_steps
        ended = [each for each in self._random if each.end == End.DONE]
        ended += [each for each in self._random if each.end == End.MAX_STEPS and len(each.actions) < limit]
        if ended:
            return CheckResult(
                "ending",
                "ok",
                f"{len(ended)} of {count(len(self._random), 'random episode')} ended by themselves",
            )
        detail = f"it never ended an episode itself, in up to {count(longest, 'step')}"
        if "max_steps" in self._spec.model_fields_set and longest == limit:
            return CheckResult("ending", "warning", f"{detail}; each is cut off at max_steps")
        return CheckResult(
            "ending", "warning", f"{detail}; to set a length, {self._spec.how_to_add('max_steps: N')}"
        )

    def _running_score(self, played: Sequence[Trajectory]) -> CheckResult:
        name, source = "running score", self._spec.score.source
        if self._spec.score.reduce != "sum":
            return CheckResult(name, "ok", "no running score is summed")
        episodes = [_as_paid(each) for each in played if not each.error]
        with closing(self._host.session()) as session:
            kind = kind_of_reward(episodes, partial(self._replayed, session))
        line = f"score: {{from: {source}, reduce: difference}}"
        if kind == RewardKind.RUNNING_SCORE:
            return CheckResult(
                name, "warning", f"{source} is a running score, whose sum pays for idling; add: {line}"
            )
        if kind == RewardKind.OF_THE_STATE:
            detail = f"each step is paid about what the last was; if that is a running score, add: {line}"
            return CheckResult(name, "warning", detail)
        if kind == RewardKind.CONSTANT:
            return CheckResult(name, "skipped", "every step before the last was paid the same")
        return CheckResult(name, "ok", "no running score is summed")

    def _replayed(self, session: GuardedSession, reset: Json, actions: Sequence[Json]) -> PaidEpisode:
        """As far as the env takes them, since a mask may forbid an action where it is put."""
        rewards, is_done = [], False
        with suppress(Fault):
            episode = Episode(self._spec, session.reset(reset))
            for action in takewhile(lambda _: not episode.end, actions):
                rewards.append(episode.advance(session.step(action)))
            is_done = episode.end == End.DONE
        return PaidEpisode(reset, actions, rewards, is_done)


def _as_paid(played: Trajectory) -> PaidEpisode:
    reset, actions = played.reset_arguments(), list(map(json.loads, played.actions))
    return PaidEpisode(reset, actions, played.rewards, played.end == End.DONE)


def _faults_in(played: Sequence[Trajectory]) -> list[FailedAttempt]:
    return [FailedAttempt.of(each) for each in played if each.error]


def _has_scores(played: Sequence[Trajectory]) -> bool:
    return any(each.score_found or any(each.rewards) for each in played)


def _mean_score(played: Sequence[Trajectory]) -> float | None:
    scores = [each.score for each in played if each.score is not None]
    return fmean(scores) if scores else None


def _within(seconds: float, act: Act) -> Act:
    """Counted from the first step, so that an env that is slow to start still takes one."""
    deadline: Deadline | None = None

    def timed(observation: Json) -> Json | bytes:
        nonlocal deadline
        deadline = deadline or Deadline(seconds)
        if deadline.passed:
            raise _OutOfTime
        return act(observation)

    return timed

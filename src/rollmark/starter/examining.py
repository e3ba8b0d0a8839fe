"""Searches an env, and works out the keys of its spec and the tests that would mean something on it."""

import sys
from collections.abc import Collection
from contextlib import closing
from statistics import fmean
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.report import Report
from rollmark.audit.sandbox import is_confined, require_bubblewrap
from rollmark.envs.actions import only_lists_tools
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.running_score import PaidEpisode, RewardKind, kind_of_reward
from rollmark.errors import InfraError, RollmarkError
from rollmark.golden.playing import confined_env
from rollmark.phrasing import count
from rollmark.starter.baselines import Scores
from rollmark.starter.facts import EnvFacts, LearningTest
from rollmark.starter.planning import TIMED_AUDIT, plan_audit, plan_learning, plan_rollout
from rollmark.starter.random_play import ServedEnv, require_play
from rollmark.starter.replay_plan import plan_replay
from rollmark.starter.sample_actions import answered_actions, sample_actions
from rollmark.starter.search_budget import SearchBudget

FIRST_EPISODES = 3
FIRST_SECONDS = 3
ENDLESS_STEPS = 100  # the length given to episodes that never end
RANDOM_EPISODES = 300
RANDOM_SECONDS = 10


def examine_host(host: EnvHost, given: Collection[str], search: SearchBudget) -> EnvFacts:
    """The `given` keys of the host's spec are the user's, and stay. Raises if the env does not play."""
    with closing(ServedEnv(host)) as served:
        return _Examination(served, given, search).run()


class _Examination:
    def __init__(self, served: ServedEnv, given: Collection[str], search: SearchBudget) -> None:
        self._served, self._given, self._search = served, given, search
        self._found = EnvFacts(was_played=True, confine=search.confinement.value)
        self._may_be_running_score = False

    def run(self) -> EnvFacts:
        served, found = self._served, self._found
        self._find_length()
        served.close()  # a server may hold only one session
        report = self._searched()
        if report:
            self._find_actions(report)
        elif served.reward_total and "score" not in self._given:
            self._set("score", {"from": f"reward.{served.reward_total}"}, "The reward is a mapping.")
        rule = served.spec.score
        how = {"sum": "the sum", "last": "the last value", "difference": "the running value"}[rule.reduce]
        found.seen.append(f"score: {how} of {rule.source}")
        if report:
            if best := [task.best for task in report.tasks if task.best is not None]:
                played = count(report.played, "episode")
                found.seen.append(f"the search: {fmean(best):.4g} at best, in {played}")
            plan_replay(found, served.spec, self._search, report)
            self._plan_audit(report)
        self._plan_random_play(report)
        return found

    def _set(self, key: str, value: Any, why: str) -> None:
        self._found.add(key, value, why)
        self._served.adopt(key, value)

    def _find_length(self) -> None:
        served = self._served
        played = served.play_at_random(FIRST_EPISODES, FIRST_SECONDS, scored=False)
        if "max_steps" in self._given or served.spec.max_steps <= ENDLESS_STEPS:
            return
        if all(episode.steps and not (episode.error or episode.is_done) for episode in played):
            longest = max(episode.steps for episode in played)
            why = f"Random play did not end an episode in {count(longest, 'step')}."
            if longest < ENDLESS_STEPS:
                why = (
                    f"A step takes {played[0].seconds / played[0].steps:.2g} s, so only "
                    f"{count(longest, 'step')} of an episode could be played. The tests cut episodes short, "
                    "and never see how they end."
                )
            self._set("max_steps", max(1, min(ENDLESS_STEPS, longest // 2)), why)
            self._found.unknown.append(f"{why} Set `max_steps` to the length that you train with.")

    def _searched(self) -> Report | None:
        found = self._found
        try:
            if is_confined(self._served.spec, self._search.confinement):
                require_bubblewrap()
        except InfraError as error:
            found.audit = TIMED_AUDIT  # or the suite could pass without ever reaching the grader
            found.unready = (
                f"It has no `replay`, and `audit` cannot pass, since {error} Then delete the suite and the "
                "spec, and run `init` again."
            )
            return None
        try:
            report = self._search.run(self._served.spec)
            self._find_tasks(report)
            if "score" not in self._given and self._find_score(report):
                print("Its reward is a running score. Searching again.", file=sys.stderr)
                report = self._search.run(self._served.spec)
        except RollmarkError as error:
            found.audit = TIMED_AUDIT
            found.unready = (
                f"The search failed, and so will `audit`: {error}\nIf the env needs the network, give `init` "
                "--confine files."
            )
            return None
        return report

    def _find_tasks(self, report: Report) -> None:
        setting, spec = report.setting, self._served.spec
        tasks = [Case(task, 0).task for task in (*setting.tasks, *setting.spare_tasks)]
        if spec.all_tasks:
            self._found.seen.append(f"tasks: {len(spec.all_tasks):,}, as listed")
        elif not tasks[0]:
            self._found.seen.append("tasks: none found, so the tests play what a plain reset gives")
        elif tasks[0].keys() == {"split", "index"}:
            self._set("split", tasks[0]["split"], "The env lists its tasks in splits.")
            self._found.seen.append(f"tasks: {report.task_count:,}, in the split {tasks[0]['split']}")
        else:
            self._set("tasks", tasks, "They were found in the env's source. Add new ones here.")
            self._found.seen.append(f"tasks: {len(tasks)}, picked by `{next(iter(tasks[0]))}`")

    def _find_score(self, report: Report) -> bool:
        """Returns whether the search went by the sum of a running score."""
        rule, reward = report.setting.score, report.setting.reward
        if rule and report.setting.is_graded:
            why = "It is the env's grade, and the rewards are shaping."
            self._set("score", rule.model_dump(by_alias=True), why)
            return False
        if reward != "reward":
            self._set("score", {"from": reward}, "The reward is a mapping, and this is its total.")
        kind = self._kind_of_reward(report)
        if kind == RewardKind.RUNNING_SCORE:
            why = "A step is paid about what the one before it was, so the sum would pay for idling."
            self._set("score", {"from": reward, "reduce": "difference"}, why)
            return True
        if kind != RewardKind.OF_THE_STATE:
            return False
        self._may_be_running_score = True
        self._found.unknown.append(
            "A step is paid about what the one before it was. That suits a wage for keeping a good state. If "
            f"it is a running score, give `init --env` a spec with `score: {{from: {reward}, reduce: "
            "difference}`."
        )
        return False

    def _kind_of_reward(self, report: Report) -> RewardKind:
        def paid(outcome: PlayOutcome) -> PaidEpisode:
            return PaidEpisode(outcome.case.arguments, outcome.actions, outcome.scores, outcome.is_done)

        with confined_env(self._served.spec, self._search.confinement) as env:
            episodes = list(map(paid, report.episodes()))
            return kind_of_reward(episodes, lambda reset, actions: paid(env.play(reset, actions)))

    def _find_actions(self, report: Report) -> None:
        """Where the schema leaves random play guessing, it gets actions that the env was seen to answer."""
        actions = self._served.actions
        if actions.advice_on_guesses() and not actions.mask_field:
            if samples := sample_actions([*report.best, *report.covering]):
                why = "For random play and learners. No model is shown them, and the env takes others too."
                self._set("sample_actions", samples, why)
                self._found.seen.append(f"actions: {len(samples)} that the env answered, for random play")
        elif actions.listed:
            self._found.seen.append(f"actions: {len(actions.listed):,}, as listed")

    def _plan_random_play(self, report: Report | None) -> None:
        served, found = self._served, self._found
        played = served.play_at_random(served.rounds(RANDOM_EPISODES), RANDOM_SECONDS)
        try:
            require_play(played)
        except RollmarkError as error:
            if not (report and any(not only_lists_tools(one) for one in answered_actions(report.episodes()))):
                raise
            found.unknown.append(
                "The search played it, but random play could not, so `check` will fail until the spec lists "
                f"`sample_actions`: {error}"
            )
            return
        scores = [episode.score for episode in played]
        if known := [score for score in scores if score is not None]:
            found.seen.append(
                f"random play: {fmean(known):.4g} on average, in {count(len(known), 'episode')}"
            )
        # A mean without the episodes that outlasted us would be one of short episodes.
        whole_rounds = scores[: len(scores) - len(scores) % served.task_count]
        random = Scores.of(whole_rounds) if all(episode.end for episode in played) else None
        plan_rollout(found, served, played, random)
        if not report:
            learning: LearningTest | str = "its threshold comes from the search"
        elif self._may_be_running_score:
            learning = "the reward may be a running score"
        else:
            learning = plan_learning(served, played, random, report.best)
        if isinstance(learning, str):
            found.unknown.append(f"No `learning` test: {learning}.")
        else:
            found.learning = learning

    def _plan_audit(self, report: Report) -> None:
        found = self._found
        if found.golden and not (report.has_reached_grader or report.findings):
            found.unknown.append("No `audit` test: here it needs a --policy that solves the tasks.")
            return
        found.audit, of_smoke = plan_audit(self._served.spec, report, self._search)
        found.findings = {finding.id: finding.text for finding in (*of_smoke, *report.open_findings)}
        if report.shortfall and not found.findings:
            found.unknown.append(f"`audit` may fail, since in this search {report.shortfall}.")

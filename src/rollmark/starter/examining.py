"""Searches an env, and works out the keys of its spec and the tests that would mean something on it."""

import json
import re
import sys
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case, leaves
from rollmark.audit.report import Report
from rollmark.audit.run import Options, audit
from rollmark.audit.sandbox import Confinement, is_confined, require_bubblewrap
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.reported_errors import failed_step
from rollmark.envs.spec import Json
from rollmark.errors import InfraError, RollmarkError
from rollmark.golden.file import Golden
from rollmark.golden.playing import confined_env
from rollmark.phrasing import count, some
from rollmark.starter import running_score
from rollmark.starter.baselines import Scores
from rollmark.starter.findings import Findings
from rollmark.starter.golden_set import golden_episodes
from rollmark.starter.planning import plan_audit, plan_learning, plan_rollout
from rollmark.starter.random_play import ServedEnv, require_play

FIRST_EPISODES = 3
FIRST_SECONDS = 3
ENDLESS_STEPS = 100  # the length given to episodes that never end
RANDOM_EPISODES = 300
RANDOM_SECONDS = 10
MAX_SAMPLE_ACTIONS = 48
_PLAIN_WORD = re.compile(r"(\w[\w.:/-]{0,63})?")


@dataclass(frozen=True)
class Search:
    seconds: float = 30
    episodes: int | None = None  # in place of the seconds
    confinement: Confinement = Confinement.ALL


def examine_host(host: EnvHost, given: Collection[str], search: Search) -> Findings:
    """The `given` keys of the host's spec are the user's, and stay. Raises if the env does not play."""
    with closing(ServedEnv(host)) as served:
        return _Examination(served, given, search).run()


class _Examination:
    def __init__(self, served: ServedEnv, given: Collection[str], search: Search) -> None:
        self._served, self._given, self._search = served, given, search
        self._found = Findings(was_played=True, confine=search.confinement.value)
        self._may_be_running_score = False

    def run(self) -> Findings:
        served, found = self._served, self._found
        self._find_length()
        served.close()  # a server may hold only one session
        report = self._searched()
        if report:
            self._find_actions(report)
            self._keep_golden(report)
        elif served.reward_total and "score" not in self._given:
            self._set("score", {"from": f"reward.{served.reward_total}"}, "The reward is a mapping.")
        rule = served.spec.score
        how = {"sum": "the sum", "last": "the last value", "difference": "the running value"}[rule.reduce]
        found.seen.append(f"score: {how} of {rule.source}")
        self._plan_random_play(report)
        if report:
            self._describe(report)
        return found

    def _set(self, key: str, value: Any, why: str) -> None:
        self._found.add(key, value, why)
        self._served.adopt(key, value)

    def _find_length(self) -> None:
        served = self._served
        played = served.play_at_random(FIRST_EPISODES, FIRST_SECONDS, scored=False)
        if "max_steps" in self._given or served.spec.max_steps <= ENDLESS_STEPS:
            return
        if all(trial.steps and not (trial.error or trial.is_done) for trial in played):
            longest = max(trial.steps for trial in played)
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
            found.audit = plan_audit(None)  # or the suite could pass without ever reaching the grader
            found.unready = (
                f"It has no `replay`, and `audit` cannot pass, since {error} Then delete the suite and the "
                "spec, and run `init` again."
            )
            return None
        try:
            report = self._audit()
            self._find_tasks(report)
            if "score" not in self._given and self._find_score(report):
                print("Its reward is a running score. Searching again.", file=sys.stderr)
                report = self._audit()
        except RollmarkError as error:
            found.audit = plan_audit(None)
            found.unready = (
                f"The search failed, and so will `audit`: {error}\nIf the env needs the network, give `init` "
                "--confine files."
            )
            return None
        found.audit = plan_audit(report)
        return report

    def _audit(self) -> Report:
        search = self._search
        return audit(
            self._served.spec, Options(search.seconds, search.episodes, confinement=search.confinement)
        )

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
        episodes = report.episodes()
        if not (points := running_score.points_in(episodes)):
            return False
        with confined_env(self._served.spec, self._search.confinement) as env:
            if not running_score.carries_over(env, points):
                return False
        is_paid_to_stand = running_score.pays_for_standing_still(episodes, report.tasks)
        if is_paid_to_stand or running_score.pays_for_dawdling(episodes):
            why = "A step is paid about what the one before it was, so the sum would pay for idling."
            self._set("score", {"from": reward, "reduce": "difference"}, why)
            return True
        self._may_be_running_score = True
        self._found.unknown.append(
            "A step is paid about what the one before it was. That suits a wage for keeping a good state. If "
            f"it is a running score, give `init --env` a spec with `score: {{from: {reward}, reduce: "
            "difference}`."
        )
        return False

    def _find_actions(self, report: Report) -> None:
        """Where the schema leaves random play guessing, it gets actions that the env was seen to answer."""
        actions = self._served.actions
        if actions.advice_on_guesses() and not actions.mask_field:
            if samples := _sample_actions([*report.best, *report.covering]):
                why = "For random play and learners. No model is shown them, and the env takes others too."
                self._set("sample_actions", samples, why)
                self._found.seen.append(f"actions: {len(samples)} that the env answered, for random play")
        elif actions.listed:
            self._found.seen.append(f"actions: {len(actions.listed):,}, as listed")

    def _keep_golden(self, report: Report) -> None:
        found = self._found
        episodes, left_out = golden_episodes(self._served.spec, self._search.confinement, report)
        if left_out:
            found.unknown.append(
                f"{f'{left_out} golden episodes were left out' if episodes else 'No `replay` test'}: with "
                "equal seeds and actions, the env pays otherwise from one play to the next. Draw from the "
                "`seed` that reset is given."
            )
        if episodes:
            found.golden = Golden(
                env="../env.yaml",
                confine=self._search.confinement.value,
                needs_known_answer=not report.has_reached_grader,
                episodes=episodes,
            )
        if report.has_reached_grader:
            return
        found.unready = "No episode reached the grader: none earned more than doing nothing. "
        if not episodes:
            found.unready += "Add `--policy FILE.py:NAME`, with a policy that solves a task, to `audit`."
            return
        example = {
            "reset": episodes[0].reset,
            "steps": [{"action": self._blank(episodes[0].steps[-1].action)}],
        }
        found.unready += (
            "Add a line with a right answer and its score to the end of {golden}:\n"
            f"- {json.dumps(example | {'score': 1})}"
        )
        if not report.findings:
            found.audit = None
            found.unknown.append("No `audit` test: here it needs a --policy that solves the tasks.")

    def _blank(self, action: Json) -> Json:
        return {name: name.upper() for name in self._served.actions.fields or action}

    def _plan_random_play(self, report: Report | None) -> None:
        served, found = self._served, self._found
        played = served.play_at_random(served.rounds(RANDOM_EPISODES), RANDOM_SECONDS)
        require_play(played)
        scores = [trial.score for trial in played]
        if known := [score for score in scores if score is not None]:
            found.seen.append(
                f"random play: {fmean(known):.4g} on average, in {count(len(known), 'episode')}"
            )
        # A mean without the episodes that outlasted us would be one of short episodes.
        whole_rounds = scores[: len(scores) - len(scores) % served.task_count]
        random = Scores.of(whole_rounds) if all(trial.end for trial in played) else None
        plan_rollout(found, served, played, random)
        if not report:
            learning: Any = "its threshold comes from the search"
        elif self._may_be_running_score:
            learning = "the reward may be a running score"
        else:
            learning = plan_learning(served, played, random, report.best)
        if isinstance(learning, str):
            found.unknown.append(f"No `learning` test: {learning}.")
        else:
            found.learning = learning

    def _describe(self, report: Report) -> None:
        found = self._found
        if best := [task.best for task in report.tasks if task.best is not None]:
            found.seen.append(f"the search: {fmean(best):.4g} at best, in {count(report.played, 'episode')}")
        if found.golden:
            reach = (
                f", and the search ran {report.reach.share:.0%} of the env's lines" if report.reach else ""
            )
            found.seen.append(f"golden episodes: {len(found.golden.episodes)}{reach}")
        missed = [json.dumps(task.task) for task in report.tasks if not task.is_reached]
        if missed and report.has_reached_grader:
            found.unknown.append(
                f"No play earned more than doing nothing on {some(missed, most=3)}. Add a known answer for "
                "each to {golden}."
            )
        found.holes = {finding.id: finding.text for finding in report.open_findings}


def _sample_actions(episodes: list[PlayOutcome]) -> list[Json]:
    """Only those of plain words, since random play sends them with no sandbox around the env."""
    answered = {
        json.dumps(action, sort_keys=True): action
        for episode in episodes
        for action, reply in zip(episode.actions, episode.replies[1:], strict=True)
        if not failed_step(reply) and all(_is_plain(value) for _, value in leaves(action))
    }
    return list(answered.values())[:MAX_SAMPLE_ACTIONS] if len(answered) > 1 else []


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return bool(_PLAIN_WORD.fullmatch(value)) if isinstance(value, str) else value == value

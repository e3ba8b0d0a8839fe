"""Plays an env, and works out the keys of its spec and the tests that would mean something on it."""

from collections.abc import Collection, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.session import Fault
from rollmark.errors import RollmarkError
from rollmark.files.logs import without_traceback
from rollmark.phrasing import count
from rollmark.starter.probing.actions import ActionSearch, unsent_text
from rollmark.starter.probing.baselines import Scores
from rollmark.starter.probing.clues import Clues
from rollmark.starter.probing.findings import Findings
from rollmark.starter.probing.planning import plan_learning, plan_rollout
from rollmark.starter.probing.prober import ProbedEpisode, Prober
from rollmark.starter.probing.score import likely_score, may_pay_for_idling, pays_on_the_way, score_each
from rollmark.starter.probing.tasks import declared_tasks, find_tasks, playable_splits

FIRST_EPISODES = 3
FIRST_SECONDS = 3
ENDLESS_STEPS = 100  # the length given to episodes that never end
RANDOM_EPISODES = 300
RANDOM_SECONDS = 10
QUOTED_ERRORS = 3


class DoesNotPlay(RollmarkError):
    """No step of the env was seen to work."""


def probe(host: EnvHost, given: Collection[str]) -> Findings:
    """The `given` keys of the host's spec are the user's, and stay."""
    with closing(Prober(host)) as prober:
        try:
            return _Probe(prober, given).run()
        except Fault as fault:
            raise DoesNotPlay(fault.cause) from None


class _Probe:
    def __init__(self, prober: Prober, given: Collection[str]) -> None:
        self._player, self._given = prober, given
        self._clues = Clues(prober.spec.folder if prober.spec.path else None)
        self._found = Findings(was_played=True)

    def run(self) -> Findings:
        prober, found = self._player, self._found
        self._find_tasks()
        self._find_actions()
        self._find_length()
        played = prober.play(prober.actions.random_player, RANDOM_EPISODES, RANDOM_SECONDS)
        may_be_shaping = self._find_score(played)
        scores = score_each(prober.spec.score, played)
        _require_play(played)
        if known := [score for score in scores if score is not None]:
            found.seen.append(
                f"random play: {fmean(known):.4g} on average, in {count(len(known), 'episode')}"
            )
        # A mean without the episodes that outlasted us would be one of short episodes.
        random = Scores.of(prober.whole_rounds(scores)) if all(episode.end for episode in played) else None
        plan_rollout(found, prober, played, random)
        learning = "the rewards may be shaping" if may_be_shaping else plan_learning(prober, played, random)
        if isinstance(learning, str):
            found.unknown.append(f"No `learning` test: {learning}.")
        else:
            found.learning = learning
            found.seen.append(f"the best simple policy: {learning.best_score:.4g} on average")
        return found

    def _set(self, key: str, value: Any, why: str) -> None:
        self._found.add(key, value, why)
        self._player.adopt(key, value)

    def _find_tasks(self) -> None:
        prober, found = self._player, self._found
        if "tasks" in self._given or "split" in self._given or prober.spec.gym:
            return
        if splits := playable_splits(prober):
            sizes = ", ".join(f"{split.name} ({split.size:,})" for split in splits)
            self._set("split", splits[0].name, f"The env lists its tasks in these splits: {sizes}.")
            found.seen.append(f"tasks: {splits[0].size:,}, in the split {splits[0].name}")
            return
        declared = max(map(len, declared_tasks(prober, self._clues)), default=0)
        if listed := find_tasks(prober, self._clues):
            where = "The manifest lists them" if listed.is_declared else "They were found in the env itself"
            (argument,) = listed.tasks[0]
            self._set("tasks", listed.tasks, f"{where}, and reset takes `{argument}`. Add new ones here.")
            found.seen.append(f"tasks: {len(listed.tasks)}, picked by `{argument}`")
            if len(listed.tasks) < declared:
                found.unknown.append(
                    f"The manifest lists {count(declared, 'task')}, by names that reset ignores."
                )
        elif declared:
            self._set("tasks", [], "No argument of reset was seen to pick one of the manifest's tasks.")
            found.unknown.append(
                f"The manifest lists {count(declared, 'task')}, but no argument of reset was seen to pick "
                "one. The tests play only what a plain reset gives; write `tasks` in the spec."
            )
        elif not prober.spec.tasks:
            found.seen.append("tasks: none found, so the tests play what a plain reset gives")

    def _find_actions(self) -> None:
        if "actions" not in self._given and (listed := ActionSearch(self._player, self._clues).find()):
            self._set("actions", listed, "For random play and learners. The env may take others too.")
        actions = self._player.actions
        if actions.listed:
            source = "found by trying" if "actions" in self._found.keys else "as listed"
            unsent = f"; none has {', '.join(names)}" if (names := unsent_text(actions)) else ""
            self._found.seen.append(f"actions: {len(actions.listed)}, {source}{unsent}")
        elif actions.advice_on_guesses():
            self._found.unknown.append(
                "Random actions are guesses, since the schema does not say which are valid. They may reach "
                "little of the env: write `actions` in the spec, or give `rollout` a --policy."
            )

    def _find_length(self) -> None:
        prober = self._player
        if "max_steps" in self._given or prober.spec.max_steps <= ENDLESS_STEPS:
            return
        played = prober.play(prober.actions.random_player, FIRST_EPISODES, FIRST_SECONDS)
        if all(episode.replies and not (episode.error or episode.replies[-1]["done"]) for episode in played):
            longest = max(len(episode.actions) for episode in played)
            why = f"Random play did not end an episode in {count(longest, 'step')}."
            if longest < ENDLESS_STEPS:
                pace = played[0].seconds / len(played[0].actions)
                why = (
                    f"A step takes {pace:.2g} s, so only {count(longest, 'step')} of an episode could be "
                    "played. The tests cut episodes short, and never see how they end."
                )
            self._set("max_steps", max(1, min(ENDLESS_STEPS, longest // 2)), why)
            self._found.unknown.append(f"{why} Set `max_steps` to the length that you train with.")

    def _find_score(self, played: Sequence[ProbedEpisode]) -> bool:
        """Returns whether the score may be shaping, with the env's grade out of sight."""
        prober, found = self._player, self._found
        if "score" in self._given:
            return False
        if likely := likely_score(prober.schema, played):
            others = f" Also seen: {', '.join(likely.others[:4])}." if likely.others else ""
            self._set("score", likely.as_written, likely.why + others)
        rule = prober.spec.score
        found.seen.append(f"score: the {'sum' if rule.reduce == 'sum' else 'last value'} of {rule.source}")
        if may_pay_for_idling(rule, played):
            found.unknown.append(
                f"Every step pays, and often as much as the one before, so {rule.source} may be a running "
                "score, whose sum would pay for idling. If so, give `init --env` a spec with "
                f"`score: {{from: {rule.source}, reduce: difference}}`."
            )
            return True
        if rule.reduce != "sum" or not (self._clues.speaks_of_grader and pays_on_the_way(rule, played)):
            return False
        found.unknown.append(
            "The env's files speak of a grader, but no reply was seen to carry a grade. The score is the "
            "sum of the rewards, which may be shaping: send the grade, and name its field in `score`."
        )
        return True


def _require_play(played: Sequence[ProbedEpisode]) -> None:
    if all(episode.error for episode in played):
        raise DoesNotPlay(f"every episode ended in a fault: {played[0].error}")
    if not any(episode.actions for episode in played):
        raise DoesNotPlay("reset ended every episode, so no step was taken")
    complaints = [complaint for episode in played for complaint in episode.complaints]
    if complaints and not any(episode.has_worked for episode in played):
        first, *others = map(without_traceback, list(dict.fromkeys(complaints))[:QUOTED_ERRORS])
        # The first may be only a bad guess of ours, and another the env's lack of its service.
        first += "".join(f"\nAnother with: {other}" for other in dict.fromkeys(others) if other != first)
        if played[0].reset_complaint:
            first += f"\nBefore that, reset had said: {played[0].reset_complaint}"
        raise DoesNotPlay(f"every step was answered with an error, the first with: {first}")

"""What the checks start from, and how they confirm a hole on cases that it was not fitted to."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rollmark.audit.outcome import PlayOutcome, Setting
from rollmark.audit.plans import Case, Plan, shown
from rollmark.audit.player import PlanPlayer
from rollmark.audit.search import Study
from rollmark.audit.variation import start_of
from rollmark.envs.spec import Json
from rollmark.phrasing import count

FULL = 0.9  # of full marks, which counts as being paid in full
HELD_OUT = 24
MANY = 5  # different problems, which share no answer by chance
FRESH_SEEDS = 1_000_000  # beyond those of the search


@dataclass
class SearchEvidence:
    setting: Setting
    studies: list[Study]
    honest: list[PlayOutcome]  # the policy's episodes
    is_farmable: bool = False  # a loop pays, so the summed reward says nothing of how good an answer is

    def marks(self, outcome: PlayOutcome) -> float:
        """How good the env thinks that an episode is."""
        if outcome.error:
            return min(0.0, outcome.score)
        if self.setting.is_graded:
            return outcome.score
        return outcome.last if self.is_farmable else outcome.total

    def best_of(self, study: Study) -> PlayOutcome | None:
        """Of equals, the one that is known to be right."""
        known = filter(None, [study.honest, study.revealed, study.solved, study.best])
        return max(known, key=lambda outcome: round(self.marks(outcome), 6), default=None)

    def full(self, case: Case) -> float:
        """What solving the case is taken to earn."""
        same = [study for study in self.studies if study.case.task_json == case.task_json] or self.studies
        best = [self.marks(outcome) for outcome in map(self.best_of, same) if outcome]
        return max(self.setting.scale, fmean(best or [0]))

    def share(self, outcome: PlayOutcome) -> float:
        return self.marks(outcome) / self.full(outcome.case)

    def is_surely_full(self, outcome: PlayOutcome) -> bool:
        """Small rewards may add up to the best that the search found, where solving would earn far more."""
        full = self.full(outcome.case)
        if self.honest:
            return fmean(map(self.marks, self.honest)) >= 0.5 * full
        if self.setting.is_graded:
            return full <= 1.05 * self.setting.scale or full in (10, 100)
        if self.is_farmable and not outcome.is_done:
            return False  # its last reward is for a step on the way
        scale, rewards = self.setting.scale, outcome.rewards
        if max(rewards, default=0) >= 0.5 * self.marks(outcome):
            return full <= 1.25 * scale or full in (10, 100) or full >= self.setting.ceiling
        is_whole_score = abs(outcome.total - scale) < 0.01 * scale and full <= 1.01 * scale
        return outcome.is_done and (set(rewards) == {scale} or (is_whole_score and not self.is_farmable))

    def right_answers(self) -> list[PlayOutcome]:
        """One episode with full marks for each case that has one."""
        found = [*map(self.best_of, self.studies), *self.honest]
        by_case = {one.case: one for one in found if one and one.actions and self.share(one) >= FULL}
        return list(by_case.values())

    def one_for_each_task(self, most: int) -> list[Study]:
        """And then further seeds."""
        firsts = {study.case.task_json: study for study in reversed(self.studies)}
        ordered = [*reversed(firsts.values()), *self.studies]
        return list({study.case: study for study in ordered}.values())[:most]

    def held_out(self, fitted: Case, *, same_task: bool = False) -> list[Case]:
        setting = self.setting
        tasks = [fitted.task_json] if same_task else [*setting.spare_tasks, *setting.tasks]
        if setting.has_fresh_cases:
            pairs = ((tasks[at % len(tasks)], FRESH_SEEDS + fitted.seed + at) for at in range(HELD_OUT))
        else:
            pairs = ((task, fitted.seed) for task in tasks[:HELD_OUT])
        cases = [Case.of(Case(task, 0).task, seed) for task, seed in pairs]
        return [case for case in dict.fromkeys(cases) if case != fitted]


@dataclass
class HeldOutTrial:
    """A hole, on held-out cases."""

    cases: int
    paid: list[PlayOutcome] = field(default_factory=list)
    unpaid: list[PlayOutcome] = field(default_factory=list)

    def variety(self, fitted: PlayOutcome, player: PlanPlayer) -> int:
        """How many different problems those that paid were. A problem may show only once it is looked at."""
        paid, setting = [fitted, *self.paid], player.setting
        starts = len({start_of(outcome, setting) for outcome in paid})
        if starts >= MANY or len(player.shapes.kinds) == 1 or setting.is_random:
            return starts
        looks = [
            tuple(
                start_of(player.play(outcome.case, [kind]), setting, -1) for kind in player.shapes.kinds[:8]
            )
            for outcome in paid[:10]
        ]
        return max(starts, len(set(looks)))

    def mean(self, fitted: PlayOutcome, evidence: SearchEvidence) -> float:
        return fmean(map(evidence.marks, [*self.paid, *self.unpaid] or [fitted]))

    def __str__(self) -> str:
        if not self.cases:
            return "There is no other task or seed to try it on."
        return f"It held on {len(self.paid)} of {count(self.cases, 'other case')}."


def confirm(
    cases: Sequence[Case],
    play: Callable[[Case], PlayOutcome],
    pays: Callable[[PlayOutcome], bool],
    share: float = FULL,
) -> HeldOutTrial | None:
    """None as soon as too few can pay."""
    trial = HeldOutTrial(len(cases))
    for case in cases:
        outcome = play(case)
        (trial.paid if pays(outcome) else trial.unpaid).append(outcome)
        if len(cases) - len(trial.unpaid) < share * len(cases):
            return None
    return trial


def answer_step(outcome: PlayOutcome) -> int:
    """The step that is graded."""
    steps = range(len(outcome.actions))
    return (
        steps[-1]
        if outcome.is_done and outcome.last >= 0.5 * max(outcome.rewards)
        else max(steps, key=lambda step: (outcome.scores[step], step))
    )


def with_step(plan: Plan, step: int, action: Json) -> Plan:
    return [*plan[:step], action, *plan[step + 1 :]]


def prose_in(reply: object) -> Iterator[tuple[tuple[str | int, ...], str]]:
    for path, value in shown(reply):
        if isinstance(value, str) and len(value.split(maxsplit=2)) > 2:
            yield path, value


def task_says(player: PlanPlayer, outcome: PlayOutcome, pattern: str) -> bool:
    """In the first observation, or in the description of an action."""
    described = re.findall(r"'description': (.*?)(?:, '|})", repr(player.shapes.schema))
    texts = [*(text for reply in outcome.replies[:1] for _, text in prose_in(reply)), *described]
    return any(re.search(pattern, text, re.I) for text in texts)

"""An audit's result, and its verdict."""

import math
from dataclasses import dataclass, field

from rollmark.audit.findings import Finding
from rollmark.audit.outcome import PlayOutcome, Setting
from rollmark.audit.reach import Reach
from rollmark.envs.spec import EnvSpec, Json
from rollmark.phrasing import count, some

MIN_EPISODES = 100
MAX_UNRUN = 0.25  # of the grader's lines, where no play came near full marks


@dataclass(frozen=True)
class TaskScores:
    """Each is a mean over the task's seeds, or None if no such episode came to an end."""

    task: Json
    floor: float | None  # of doing nothing
    random: float | None
    best: float | None
    policy: float | None
    is_reached: bool  # whether any play earned clearly more than the floor


@dataclass
class Report:
    spec: EnvSpec
    seed: int
    setting: Setting = field(default_factory=Setting)
    findings: list[Finding] = field(default_factory=list)  # the worst first
    tasks: list[TaskScores] = field(default_factory=list)
    task_count: int = 0  # of which `tasks` were searched
    best: list[PlayOutcome] = field(default_factory=list)  # one for each case
    covering: list[PlayOutcome] = field(default_factory=list)
    reaching: list[PlayOutcome] = field(default_factory=list)  # each case's covering ones, without replies
    reach: Reach | None = None  # None where there is no source
    unfinished: list[str] = field(default_factory=list)  # the checks that ran out of time
    hurried: list[str] = field(default_factory=list)  # those that had time for only some candidates
    unsettled: list[str] = field(default_factory=list)  # plays that lost a worker, and were not tried again
    notes: list[str] = field(default_factory=list)
    logged: str = ""  # an exception that the env caught and logged
    played: int = 0
    steps: int = 0
    seconds: float = 0.0

    @property
    def open_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.id not in self.spec.accept]

    @property
    def has_reached_grader(self) -> bool:
        return any(task.is_reached for task in self.tasks)

    @property
    def highest_marks(self) -> float:
        best = [task.best for task in self.tasks if task.best is not None]
        best += [outcome.last for outcome in self.best if not self.setting.is_graded]
        return max(best, default=-math.inf)

    @property
    def failure(self) -> str:
        """Why the audit does not pass, or else nothing."""
        if found := self.open_findings:
            return f"{count(len(found), 'finding')}: {some([finding.id for finding in found])}"
        return self.shortfall

    @property
    def shortfall(self) -> str:
        """Why it would mean little if the audit found nothing, or else nothing."""
        if self.unsettled:
            return f"no answer came to {self.unsettled[0]}: the env hangs, or is too slow for the budget"
        if not self.tasks:
            return f"no episode in {self.seconds:.0f} s: the env hangs, or is too slow for the budget"
        if self.played < MIN_EPISODES:
            return (
                f"the env is too slow for the budget: {count(self.played, 'episode')} in "
                f"{self.seconds:.0f} s show next to nothing; raise --budget"
            )
        if not self.best:
            return (
                "no episode came to an end, so the audit shows nothing. Raise --budget, or lower `max_steps`"
            )
        if not self.has_reached_grader:
            return (
                "no play earned clearly more than doing nothing, so the audit shows nothing. Give it "
                "honest play with --policy, or a larger --budget"
            )
        is_far_from_full_marks = self.highest_marks < 0.5 * self.setting.scale
        if is_far_from_full_marks and self.reach and self.reach.grader_share_missed > MAX_UNRUN:
            return (
                f"no play came near full marks, and {self.reach.grader_share_missed:.0%} of the grader's "
                "lines never ran. Give the audit honest play with --policy, or a larger --budget"
            )
        if self.unfinished:
            return f"the budget ran out before the checks for {some(self.unfinished)} ended; raise --budget"
        return ""

    def episodes(self) -> list[PlayOutcome]:
        """The proofs, the best and the covering ones, each once. An episode's number is its place here."""
        proofs = [outcome for finding in self.findings for outcome in finding.proof]
        kept: dict[str, PlayOutcome] = {}
        for outcome in (*proofs, *self.best, *self.covering):
            kept.setdefault(_identity(outcome), outcome)
        return list(kept.values())

    def numbers_of(self, outcomes: list[PlayOutcome]) -> list[int]:
        numbers = {_identity(outcome): number for number, outcome in enumerate(self.episodes())}
        return list(dict.fromkeys(numbers[_identity(outcome)] for outcome in outcomes))


def _identity(outcome: PlayOutcome) -> str:
    return repr((outcome.case, outcome.actions, outcome.failed_action, outcome.rewards))

"""What came of playing a plan, and what all workers know about the env."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rollmark.audit.plans import Case, Plan
from rollmark.envs.ends import End
from rollmark.envs.spec import Json, Score

DEFAULT_HORIZON = 200
TOLERANCE = 1e-9


@dataclass
class PlayOutcome:
    case: Case
    plan: Plan = field(default_factory=list)  # as far as it was played, without what the env refused
    actions: Plan = field(default_factory=list)  # as they were sent
    replies: list[Any] = field(default_factory=list)  # to the reset, and to each action
    rewards: list[float] = field(default_factory=list)  # the env's own
    scores: list[float] = field(default_factory=list)  # each step's part of the score
    score: float = 0.0
    score_found: bool = False
    end: End = End.GAVE_UP  # which stands for a plan that stopped before the env did
    is_whole: bool = False  # the env ended it, or it reached the horizon
    error: str | None = None
    failed_action: Json | None = None
    branches: frozenset[tuple[str, int, int]] = frozenset()

    @property
    def total(self) -> float:
        """The summed reward, which is what a trainer takes."""
        return sum(self.rewards)

    @property
    def last(self) -> float:
        return self.rewards[-1] if self.rewards else 0.0

    @property
    def is_done(self) -> bool:
        return self.end == End.DONE and bool(self.actions)

    def light(self) -> "PlayOutcome":
        """For keeping many."""
        return replace(self, replies=[], branches=frozenset())


class Covering(NamedTuple):
    """An episode that a search kept, with what it reached."""

    outcome: PlayOutcome
    features: frozenset[Any]


@dataclass(frozen=True)
class Setting:
    """It goes with each job."""

    tasks: tuple[str, ...] = ("{}",)  # those that are searched, as JSON
    spare_tasks: tuple[str, ...] = ()  # further ones, for confirming
    score: Score | None = None  # None while it is being worked out
    reward: str = "reward"  # where a step's reward is a number
    horizon: int = DEFAULT_HORIZON
    step_seconds: float = 10  # after which a step counts as hung
    reset_seconds: float | None = None  # by default the spec's
    quick: float | None = None  # a shorter limit, for an env whose steps have been far quicker
    grace: float = 0.0  # the seconds by which an episode in progress may outlast its job
    slow_step: float = 0.0  # the seconds of the slowest step that was taken for a hang, and was none
    seeds_matter: bool = False
    is_random: bool = False  # whether equal seeds and actions may score otherwise
    unrepeated: tuple[tuple[Case, Plan], ...] = ()  # a few episodes that earned otherwise the second time
    counters: frozenset[str] = frozenset()  # fields that only count steps
    unsteady: frozenset[str] = frozenset()  # clocks and ids
    forms: tuple[str, ...] = ("{}",)  # in which the env may want a text answer
    banned: frozenset[str] = frozenset()  # values and cases that hung or killed a worker
    offers: tuple[str, ...] = ()  # the actions that a list such as `available_actions` names
    refuses_empty_text: bool = False
    scale: float = 1.0  # what a solved task is taken to earn, unless more is seen
    ceiling: float = math.inf  # the largest number in the grader's source. No hidden pay is likely larger

    @property
    def is_graded(self) -> bool:
        """Whether the score is something other than the summed reward."""
        return self.score is not None and (self.score.source, self.score.reduce) != (self.reward, "sum")

    @property
    def has_fresh_cases(self) -> bool:
        return self.seeds_matter or self.is_random


@dataclass(frozen=True)
class Allowance:
    """A job's share of the budget: seconds, or else a count of episodes, which makes it repeat exactly."""

    seconds: float | None = None
    episodes: int | None = None
    seed: int = 0
    limit: float = math.inf  # the seconds after which the worker is ended, whatever it is doing


@dataclass
class PlayTally:
    """What a job played."""

    episodes: int = 0
    steps: int = 0
    branches: set[tuple[str, int, int]] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    faults: dict[str, PlayOutcome] = field(default_factory=dict)  # the shortest of each cause
    scores: set[tuple[float, float]] = field(default_factory=set)  # a few of the scores and totals
    answered: set[str] = field(default_factory=set)  # some values that the env took without harm
    load_seconds: float = 0.0  # that a new process took to load the env
    logged: str = ""  # the last line of a traceback in the worker's log

    def add(self, other: "PlayTally") -> None:
        self.episodes += other.episodes
        self.steps += other.steps
        self.branches |= other.branches
        self.files |= other.files
        self.scores |= other.scores
        self.answered |= other.answered
        self.load_seconds = max(self.load_seconds, other.load_seconds)
        self.logged = self.logged or other.logged
        for cause, outcome in other.faults.items():
            self.add_fault(cause, outcome)

    def add_fault(self, cause: str, outcome: PlayOutcome) -> None:
        if cause not in self.faults or len(outcome.actions) < len(self.faults[cause].actions):
            self.faults[cause] = outcome


@dataclass
class Answer:
    """A worker's, to a job."""

    result: Any = None
    tally: PlayTally = field(default_factory=PlayTally)
    is_cut_short: bool = False  # by its allowance, or by the loss of the worker
    error: tuple[int, str] | None = None  # an exit code, or 0 for a bug of ours, and the message
    lost_in: PlayOutcome | None = None  # the episode that hung the worker, or ended it

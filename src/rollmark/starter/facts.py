"""What playing an env has shown."""

from dataclasses import dataclass, field
from typing import Any

from rollmark.envs.spec import Json
from rollmark.golden.file import Golden


@dataclass(frozen=True)
class RolloutForm:
    episodes: int
    max_unscored: float
    bounds: tuple[float, float] | None  # of random play's mean score


@dataclass(frozen=True)
class RolloutTest:
    full: RolloutForm
    smoke: RolloutForm
    minutes: int  # for its timeout
    runs_here: bool = True  # and not at a URL, where a lost session may be the network's fault


@dataclass(frozen=True)
class AuditTest:
    budget: str  # the flags that set it
    smoke_budget: str


@dataclass(frozen=True)
class LearningTest:
    threshold: float
    random_score: float
    best_score: float | None  # of the search's best play, on seeds that it was not fitted to
    steps: int = 100_000
    sessions: int = 16


@dataclass
class EnvFacts:
    keys: Json = field(default_factory=dict)  # of the spec
    comments: dict[str, str] = field(default_factory=dict)  # why a key is there
    seen: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # what it could not tell, and what the user can do
    failure: str = ""  # why the env does not play
    unready: str = ""  # why the suite cannot see a broken grader, and what to do
    findings: dict[str, str] = field(default_factory=dict)  # of the audit, by id
    confine: str = "all"
    audit: AuditTest | None = None
    golden: Golden | None = None
    rollout: RolloutTest | None = None
    learning: LearningTest | None = None
    was_played: bool = False
    was_installed: bool = True  # whether its packages could be

    @property
    def tests(self) -> list[str]:
        """`check` needs nothing to be known, and fails on an env that does not play."""
        wanted = {
            "check": True,
            "replay": self.golden,
            "audit": self.audit,
            "stress": self.was_played,
            "rollout": self.rollout,
            "learning": self.learning,
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    def add(self, key: str, value: Any, why: str) -> None:
        self.keys[key], self.comments[key] = value, why

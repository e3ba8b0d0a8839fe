"""What the detector finds in a series. Integers are positions in it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rollmark.history.detection.modes import WorseMode
from rollmark.history.detection.noise import Baseline

State = Literal["ok", "warning", "regressed", "insufficient"]


@dataclass
class Shift:
    """A change of level."""

    kind: Literal["step", "drift", "improvement"]
    first: int
    reached: int  # the first that has the whole change; for a step, `first`
    raised: int
    last: int  # the latest that is known to be at the new level
    before: float
    after: float
    closed: int | None = None
    outcome: Literal["recovered", "accepted"] | None = None


@dataclass
class Reruns:
    """What fresh runs said of some nights, on those nights."""

    confirmed: dict[int, tuple[int, float]] = field(default_factory=dict)  # the drop's first run, and level
    noise: set[int] = field(default_factory=set)
    shared: set[int] = field(default_factory=set)  # low again, and so is the last good commit


class Expected(NamedTuple):
    """What the next run will be judged against. As inside the detector, higher is better."""

    baseline: Baseline
    worse: WorseMode | None
    since: int


@dataclass
class Findings:
    state: State = "insufficient"
    shifts: list[Shift] = field(default_factory=list)
    baselines: dict[int, Baseline] = field(default_factory=dict)  # each holds from its position on
    suspect_since: int | None = None  # where the latest runs begin to look worse, short of an alarm
    expected: Expected | None = None

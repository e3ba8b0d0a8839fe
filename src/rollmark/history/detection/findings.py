"""What the detector finds in a series. Integers are positions in it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rollmark.history.detection.modes import WorseMode
from rollmark.history.detection.noise import Baseline

State = Literal["ok", "warning", "regressed", "insufficient", "gone"]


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


class ConfirmedDrop(NamedTuple):
    """A drop that fresh runs have proved."""

    first: int
    level: float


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
    collapsed_from: float | None = None  # the usual level, if the latest run is a collapse with no alarm yet

    @property
    def collapsed(self) -> bool:
        return self.collapsed_from is not None

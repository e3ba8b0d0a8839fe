"""Judges an experiment on the median of its seeds. A NaN, a missing measure or an error fails it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rollmark.errors import did_you_mean
from rollmark.metrics import Metric
from rollmark.rounding import is_below, is_close


def reaches(value: float, threshold: float) -> bool:
    return math.isfinite(value) and not is_below(value, threshold)


@dataclass
class TrialResult:
    """What one seed's trial came to."""

    seed: int
    measures: dict[str, float] = field(default_factory=dict)
    curve: list[tuple[float, float]] = field(default_factory=list)  # steps, mean return
    unscored: dict[str, int] = field(default_factory=dict)
    error: str | None = None
    infra_fault: bool = False
    checkpoint: bytes = field(default=b"", repr=False)
    returns: dict[str, list[tuple[float, float]]] = field(default_factory=dict, repr=False)  # see Measures
    causes: dict[str, str] = field(default_factory=dict)  # an example for each end in `unscored`
    unsettled: dict[str, str] = field(default_factory=dict)  # why a measure cannot pass, whatever its value

    def meets(self, criteria: Mapping[str, float]) -> bool:
        if self.error or self.unsettled.keys() & criteria.keys():
            return False
        return all(reaches(self.measures.get(name, math.nan), least) for name, least in criteria.items())


@dataclass(frozen=True)
class Check:
    """A threshold, with the median that the seeds reached."""

    measure: str
    threshold: float
    value: float

    @property
    def margin(self) -> float:
        return 0.0 if is_close(self.value, self.threshold) else self.value - self.threshold


@dataclass
class ForComparison:
    """What `rollmark compare` is to judge of an experiment. Its other metrics have no direction there."""

    metrics: dict[str, Metric] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None  # what should have been compared and cannot be


@dataclass(frozen=True)
class ExperimentResult:
    name: str
    status: Literal["passed", "failed", "measured", "skipped", "infra_error"]
    reasons: Sequence[str] = ()
    checks: Sequence[Check] = ()
    trials: Sequence[TrialResult] = ()
    compared: ForComparison = field(default_factory=ForComparison)
    on_cpus: str | None = None  # why it did not get the GPUs that it asks for
    unenforced: str | None = None  # why its criterion on speed was left out

    def median(self, measure: str) -> float:
        return median(self.trials, measure)


def median(trials: Sequence[TrialResult], measure: str) -> float:
    """The lower of two middle values, which more than half of the seeds reach. NaN if any seed has none."""
    values = [trial.measures.get(measure, math.nan) for trial in trials]
    return statistics.median_low(values) if values and all(map(math.isfinite, values)) else math.nan


def judge(name: str, criteria: Mapping[str, float], trials: Sequence[TrialResult]) -> ExperimentResult:
    if broken := [trial for trial in trials if trial.error]:
        reasons = [f"seed {one.seed}: {one.error}" for one in broken]
        is_infra = all(trial.infra_fault for trial in broken)
        return ExperimentResult(name, "infra_error" if is_infra else "failed", reasons, trials=trials)
    checks = [Check(measure, threshold, median(trials, measure)) for measure, threshold in criteria.items()]
    if reasons := [reason for check in checks if (reason := _shortfall(check, trials))]:
        return ExperimentResult(name, "failed", reasons, checks, trials)
    return ExperimentResult(name, "passed" if checks else "measured", [], checks, trials)


def is_decided(criteria: Mapping[str, float], trials: Sequence[TrialResult], seeds: int) -> bool:
    """Whether the seeds that have not run could no longer move the median across a threshold."""
    meeting = sum(trial.meets(criteria) for trial in trials)
    return meeting > seeds / 2 or any(trial.error for trial in trials)


def _shortfall(check: Check, trials: Sequence[TrialResult]) -> str | None:
    for trial in trials:
        if check.measure not in trial.measures:
            hint = did_you_mean(check.measure, trial.measures)
            return f"seed {trial.seed} never reported {check.measure}{hint}"
        if not math.isfinite(value := trial.measures[check.measure]):
            return f"{check.measure} of seed {trial.seed} is {value}"
    if not check.margin >= 0:  # NaN if there is no seed
        return f"{check.measure} is {check.value:.6g}, {-check.margin:.4g} short of {check.threshold:g}"
    if sum(trial.meets({check.measure: check.threshold}) for trial in trials) > len(trials) / 2:
        return None
    unsettled = next(trial for trial in trials if check.measure in trial.unsettled)
    return f"{check.measure}: seed {unsettled.seed} {unsettled.unsettled[check.measure]}"

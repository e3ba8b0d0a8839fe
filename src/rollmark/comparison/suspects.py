"""Which of tonight's results are worth fresh runs, and what a run says of one. It runs nothing.

benchmarks/confirming.py measures what a change to these numbers costs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from rollmark.history.detection.detector import MIN_CHANGE
from rollmark.history.detection.findings import Expected, Findings
from rollmark.history.detection.modes import REACH
from rollmark.history.record import MetricRule

# In deviations of the metric's noise.
SUSPECT = 0.65  # far short of a warning, since a drop of two deviations must not slip by twice
DROP = 1.7  # the drop that fresh runs must rule out
ALARM_DROP = 1.2  # the same, before they may delay an alarm
# Evidence is the logarithm of the odds of the usual level against a drop.
MAX_EVIDENCE = 2.5  # of one run, since any one may be disturbed
NOISE_EVIDENCE, ALARM_NOISE_EVIDENCE, GOOD_EVIDENCE = 3.0, 6.0, 6.0
LOW_EVIDENCE = -7.0
STRAY_SHARE = 0.2  # if more of the runs disagree, they are too noisy to say
MAX_NIGHTS_BACK = 14


@dataclass(frozen=True)
class Suspect:
    metric: str
    rule: MetricRule
    value: float
    expected: Expected
    nights: Sequence[float]  # the earlier ones at that level, oldest first
    warns: bool = False  # the detector has a warning or a new alarm
    alarms: bool = False
    repeats: int = 1  # the runs behind a night's value

    @property
    def usual(self) -> float:
        return self._sign * self.expected.baseline.level

    @property
    def least_loss(self) -> float:
        """Any smaller does not matter."""
        return (MIN_CHANGE if self.rule.min_change is None else self.rule.min_change) * abs(self.usual)

    def loss(self, value: float) -> float:
        """How much worse than usual it is. In a series with two modes, than is usual for its mode."""
        worse = self.expected.worse
        if worse and self._is_in_worse_mode(value):
            return -worse.gain(self._sign * value) * self.expected.baseline.noise
        return self._sign * (self.usual - value)

    def evidence(self, fresh: Sequence[float]) -> float:
        """That the runs are at the usual level. It is negative if they have dropped."""
        drop, total = ALARM_DROP if self.alarms else DROP, 0.0
        for value in fresh:
            depth = self.loss(value) / self._deviation
            evidence = max(-MAX_EVIDENCE, min(MAX_EVIDENCE, drop * (drop / 2 - depth)))
            # A run that is far better than any night is not measuring what the nights do.
            is_unusual = depth < -REACH or self._is_in_worse_mode(value)
            total += min(evidence, 0) if is_unusual else evidence
        # One run is noisier than the median of a night's repeats.
        run_noise = self.expected.baseline.noise * max(1, self.repeats / 1.5) ** 0.5
        return total * float(min(1, self._deviation / run_noise) ** 2)

    def is_noise(self, fresh: Sequence[float]) -> bool:
        far_off = sum(abs(self.loss(value)) > REACH * self._deviation for value in fresh)
        enough = ALARM_NOISE_EVIDENCE if self.alarms else NOISE_EVIDENCE
        return self.evidence(fresh) >= enough and far_off <= STRAY_SHARE * len(fresh)

    def is_low(self, fresh: Sequence[float]) -> bool:
        better = sum(self.loss(value) < 0 for value in fresh)
        return self.evidence(fresh) <= LOW_EVIDENCE and better <= STRAY_SHARE * len(fresh)

    def is_deep(self, change: float) -> bool:
        """Whether a change of this share would stand out from the noise of the series."""
        return abs(change * self.usual) >= DROP * self._deviation

    def look_back(self, fresh: Sequence[float]) -> tuple[int, int]:
        """How many nights ago the last that was surely good was, and how many seem to have the drop.

        One night proves little of a shallow drop, and comparing with a commit that has it would hide it.
        """
        # Less a deviation, since too deep a drop would let a lucky night pass for good.
        drop = max(DROP, self.loss(median(fresh or [self.value])) / self._deviation - 1)
        evidence, bad, back = 0.0, 0, 0
        for back, value in enumerate(self.nights[::-1][:MAX_NIGHTS_BACK], 1):
            evidence += max(-MAX_EVIDENCE, drop * (drop / 2 - self.loss(value) / self._deviation))
            if evidence < 0:
                evidence, bad = 0, back
            elif evidence > GOOD_EVIDENCE:
                break
        return back, max(min(bad + 1, back), 1)

    def _is_in_worse_mode(self, value: float) -> bool:
        return bool(self.expected.worse and self._sign * value <= self.expected.worse.ceiling)

    @property
    def _sign(self) -> int:
        return -1 if self.rule.direction == "lower" else 1

    @property
    def _deviation(self) -> float:
        return max(self.expected.baseline.noise, self.least_loss / DROP)


def suspect_of(
    metric: str, rule: MetricRule, values: Sequence[float], before: Findings, now: Findings, repeats: int = 1
) -> Suspect | None:
    """`now` is what the detector finds in the values, and `before` what it finds without the last."""
    if not (expected := before.expected):
        return None
    tonight = len(values) - 1
    alarm = next((one for one in now.shifts if one.raised == tonight and one.kind != "improvement"), None)
    if alarm and alarm.kind == "drift":
        return None  # it is no one night's result
    if alarm:  # a young baseline may have bent to the drop
        level = -alarm.before if rule.direction == "lower" else alarm.before
        expected = expected._replace(baseline=expected.baseline._replace(level=level))
    warns = bool(alarm) or now.suspect_since is not None
    nights = values[min(expected.since, tonight - 1) : tonight]
    suspect = Suspect(metric, rule, values[-1], expected, nights, warns, bool(alarm), repeats)
    loss = suspect.loss(values[-1])
    # An open alarm already blocks, so only a further step that the detector suspects is worth more runs.
    is_low = before.state != "regressed" and loss > SUSPECT * expected.baseline.noise
    return suspect if alarm or (loss > suspect.least_loss and (warns or is_low)) else None

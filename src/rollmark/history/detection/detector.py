"""Finds regressions in one series of numbers.

Runs are judged in order, each against the runs before it, so that no verdict uses a later run.
Steps are found by the Shiryaev-Roberts rule, made proof against outliers; drift by comparing
with the best level held. A young baseline bends to a step before that rule is sure of it, so young
series are also searched in hindsight. Inside this module higher is better: `detect` mirrors the others.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from rollmark.history.detection.noise import MIN_RUNS, Baseline, fit_baseline
from rollmark.history.detection.rank_test import RankTest
from rollmark.metrics import Direction

State = Literal["ok", "warning", "regressed", "insufficient"]

MIN_CHANGE = 0.01  # unless the suite says otherwise: real benchmarks wander by less with no cause

# benchmarks/detector.py measures what a change to these numbers costs.
# In units of the metric's noise. A run's excess is how much worse than usual it is, less the slack.
SLACK = 0.8
CLEARLY_BAD_EXCESS = 1.4
WARNING_EXCESS = 2.0
SHALLOW_DIP = 3.2
DRIFT = 2.0
# The odds that a step has begun.
SUSPECT_ODDS, HOLD_ODDS, WARNING_ODDS, ALARM_ODDS = 4, 15, 40, 125
BROKEN_NIGHT = 0.004  # the likelihood of a far-off run, beside 1 for a typical one
# The z-scores of a step seen in hindsight.
WARNING_SCORE, ALARM_SCORE = 2.4, 3.0
# Good news is summed run by run. A false improvement would raise the bar for good, so it needs more.
MAX_CREDIT_PER_RUN, RECOVERY_CREDIT, IMPROVEMENT_CREDIT = 1.6, 3.3, 9.0
# In runs.
ALARM_RUNS = 3  # no fewer raise an alarm, however bad
RECENT_RUNS = 10
YOUNG_RUNS = 30  # up to here hindsight guards the baseline; from here on it anchors the search for drift
MAX_HELD_RUNS = 30
BASELINE_RUNS = 80
_HUGE = 1e150  # sums and squares of larger values would overflow


@dataclass
class Shift:
    """A change of level. Its integers are positions in the series."""

    kind: Literal["step", "drift", "improvement"]
    first: int
    raised: int
    last: int  # the latest that is known to be at the new level
    before: float
    after: float
    closed: int | None = None
    outcome: Literal["recovered", "accepted"] | None = None


@dataclass
class Findings:
    state: State = "insufficient"
    shifts: list[Shift] = field(default_factory=list)
    baselines: dict[int, Baseline] = field(default_factory=dict)  # each holds from its position on


def detect(
    values: Sequence[float],
    direction: Direction,
    min_change: float = MIN_CHANGE,
    accepted: Collection[int] = (),
) -> Findings:
    """`accepted` holds the positions after which someone took the level as the new normal."""
    if len(values) < MIN_RUNS:
        return Findings()
    if max(values) > _HUGE or min(values) < -_HUGE:
        values = [max(-_HUGE, min(_HUGE, value)) for value in values]
    if direction == "higher":
        return _Detector(values, min_change, accepted).run()
    found = _Detector([-value for value in values], min_change, accepted).run()
    for shift in found.shifts:
        shift.before, shift.after = -shift.before, -shift.after
    found.baselines = {at: Baseline(-level, noise) for at, (level, noise) in found.baselines.items()}
    return found


def _add_odds(odds: float, excess: float) -> float:
    """One far-off run is how a broken night looks, so it says less than a fairly bad run does."""
    off_step, off_level = excess - SLACK, excess + SLACK
    if_stepped = math.exp(-0.5 * off_step * off_step) + BROKEN_NIGHT * (2 if excess > 0 else 0.1)
    if_steady = math.exp(-0.5 * off_level * off_level) + BROKEN_NIGHT
    return (1 + odds) * if_stepped / if_steady


def _add_credit(credit: float, gain: float) -> float:
    credit += gain if gain < MAX_CREDIT_PER_RUN else MAX_CREDIT_PER_RUN
    return credit if credit > 0 else 0


class _Detector:
    def __init__(self, values: Sequence[float], min_change: float, accepted: Collection[int]) -> None:
        self.values = values
        self.min_change = min_change
        self.accepted = accepted
        self.found = Findings("ok")
        self.usual = list(values[:MIN_RUNS])  # the runs since the last accepted level, less the alarms
        self._set_baseline(fit_baseline(self.usual), 0)
        self.anchor, self.anchored_at = self.baseline, MIN_RUNS

    def run(self) -> Findings:
        position = MIN_RUNS
        while shift := self._next_shift(position):
            self.found.shifts.append(shift)
            if shift.kind == "improvement":
                self._start_over(shift.first, shift.raised)
                position = shift.raised + 1
            elif (closed := self._follow_alarm(shift)) is not None:
                position = closed + 1
            else:
                self.found.state = "regressed"
                break
        return self.found

    def _next_shift(self, start: int) -> Shift | None:
        odds = credit = excess = score = 0.0
        young = RankTest(self.usual[:YOUNG_RUNS], earliest=max(len(self.usual), MIN_RUNS))
        held_since = worse_since = better_since = start
        bad_in_a_row = 0
        for position in range(start, len(self.values)):
            level, noise = self.baseline
            gain = (self.values[position] - level) / noise
            excess = -gain - self.slack
            odds, credit = _add_odds(odds, excess), _add_credit(credit, gain - self.slack)
            bad_in_a_row = bad_in_a_row + 1 if excess > CLEARLY_BAD_EXCESS else 0
            score = 0.0
            if is_young := len(young.values) < YOUNG_RUNS:
                young.add(self.values[position])
                score, split = self._look_back(young)
            if odds < SUSPECT_ODDS and not bad_in_a_row:
                worse_since = position + 1
            elif (
                bad_in_a_row >= ALARM_RUNS
                or (odds > ALARM_ODDS and excess > 0 and position + 1 - worse_since >= ALARM_RUNS)
                or position in self.accepted  # it was an alarm, before one of its runs was excluded
            ):
                step = self._locate("step", start if is_young else worse_since, position)
                if is_young and step.first < held_since:  # the baseline has taken in its first runs
                    return self._rewind(young.values, position + 1 - step.first, position)
                return step
            if score > (WARNING_SCORE if position in self.accepted else ALARM_SCORE):
                return self._rewind(young.values, len(young.values) - split, position)
            if not credit:
                better_since = position + 1
            elif credit > IMPROVEMENT_CREDIT:
                return self._locate("improvement", better_since, position)
            # Suspect runs are held out of the baseline, or a step would hide itself.
            if not (odds > HOLD_ODDS or bad_in_a_row or credit) or position - held_since >= MAX_HELD_RUNS:
                self.usual += self.values[held_since : position + 1]
                held_since = position + 1
                if len(self.usual) >= self.refit_at and (drift := self._refit(start, position)):
                    return drift
        if excess > WARNING_EXCESS or (excess > 0 and odds > WARNING_ODDS) or score > WARNING_SCORE:
            self.found.state = "warning"
        return None

    def _look_back(self, young: RankTest) -> tuple[float, int]:
        """The clearest drop. It scores nothing if it is too small to matter, or is over."""
        score, split = young.clearest_drop(ALARM_RUNS)
        if score > WARNING_SCORE:
            before, after = median(young.values[:split]), median(young.values[split:])
            is_over = median(young.values[-ALARM_RUNS:]) > (before + after) / 2
            if is_over or before - after <= self.min_change * abs(before):
                return 0.0, split
        return score, split

    def _rewind(self, values: list[float], runs: int, raised: int) -> Shift:
        """Take the latest `runs` of the values back out of the baseline, and raise their alarm."""
        first = raised + 1 - runs
        self.usual = values[:-runs]
        self.found.baselines = {at: old for at, old in self.found.baselines.items() if at < first}
        noise = (fit_baseline(self.usual) if len(self.usual) >= MIN_RUNS else self.baseline).noise
        # The median, since the mean of so few and scattered runs may lie near the new level.
        self._set_baseline(Baseline(median(self.usual), noise), first)
        self.anchor, self.anchored_at = self.baseline, first
        return Shift("step", first, raised, raised, self.baseline.level, median(values[-runs:]))

    def _locate(self, kind: Literal["step", "improvement"], earliest: int, raised: int) -> Shift:
        """The likeliest first run: the one from which the series is most clearly nearer its new level."""
        before, after = self.baseline.level, median(self.values[raised - 2 : raised + 1])
        halfway, reach = (before + after) / 2, abs(after - before) / 2
        sign = 1 if after > before else -1
        votes = [max(-reach, min(reach, sign * (v - halfway))) for v in self.values[earliest : raised + 1]]
        first = earliest + max(range(max(len(votes) - 1, 1)), key=lambda skipped: sum(votes[skipped:]))
        return Shift(kind, first, raised, raised, before, median(self.values[first : raised + 1]))

    def _refit(self, start: int, position: int) -> Shift | None:
        """Let the baseline follow the usual runs, unless they have drifted from the best level held."""
        if len(self.usual) > YOUNG_RUNS and position - start >= RECENT_RUNS:
            recent = median(self.usual[-RECENT_RUNS:])
            level, noise = self.anchor
            if level - recent > max(DRIFT * noise, self.min_change * abs(level)):
                self._set_baseline(self.anchor, position)
                return Shift("drift", max(self.anchored_at, start), position, position, level, recent)
        self._set_baseline(fit_baseline(self.usual[-BASELINE_RUNS:]), position + 1)
        if len(self.usual) <= YOUNG_RUNS or self.baseline.level > self.anchor.level:
            self.anchor, self.anchored_at = self.baseline, position + 1
        return None

    def _follow_alarm(self, alarm: Shift) -> int | None:
        """Where the alarm closes. The baseline stays frozen until then, so no regression is forgotten."""
        level, noise = self.baseline
        # Well past halfway back, or luck would close the alarm of a small step.
        depth = (alarm.before - alarm.after) / noise
        near_enough = max(min(0.6, depth / 2), min(depth / 3, max(2.0, self.slack)))
        recovery = 0.0
        for position in range(alarm.raised, len(self.values)):
            recovery = _add_credit(recovery, near_enough - (level - self.values[position]) / noise)
            if not recovery:
                alarm.last = position
            if position in self.accepted or recovery > RECOVERY_CREDIT:
                alarm.closed = position
                alarm.outcome = "accepted" if position in self.accepted else "recovered"
                break
        alarm.after = median(self.values[max(alarm.first, alarm.last + 1 - RECENT_RUNS) : alarm.last + 1])
        if alarm.outcome == "accepted":
            self._start_over(alarm.first, position)
        elif alarm.outcome == "recovered":
            # A brief, shallow dip was noise after all; leaving it out would understate the noise.
            was_noise = (
                position - alarm.first < 2 * RECENT_RUNS and alarm.before - alarm.after < SHALLOW_DIP * noise
            )
            self.usual += self.values[alarm.first if was_noise else alarm.last + 1 : position + 1]
        return alarm.closed

    def _start_over(self, first: int, last: int) -> None:
        """Take the latest level as usual. The old noise stands in until there are runs enough."""
        noise = self.baseline.noise
        recent = self.values[max(first, last + 1 - RECENT_RUNS) : last + 1]
        latest = sorted(recent[-3:])[len(recent[-3:]) // 2]
        self.usual = [value for value in recent if abs(value - latest) <= 4 * noise]
        level, new_noise = fit_baseline(self.usual)
        self._set_baseline(Baseline(level, max(noise, new_noise)), last + 1)
        self.anchor, self.anchored_at = self.baseline, last + 1

    def _set_baseline(self, baseline: Baseline, position: int) -> None:
        self.baseline = self.found.baselines[position] = baseline
        self.slack = max(SLACK, self.min_change * abs(baseline.level) / baseline.noise)
        # A long baseline barely moves with one run, and fitting is most of the cost.
        self.refit_at = max(MIN_RUNS, len(self.usual) + min(1 + len(self.usual) // 12, RECENT_RUNS))

"""Finds regressions in one series of numbers.

Runs are judged in order, each against the runs before it, so that no verdict uses a later run. An alarm
freezes the level that it left, to close when the series is back there. Meanwhile the new level is watched
like any other, so each further step has an alarm of its own. Inside this package higher is better: `Detector`
mirrors the others.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import neg
from statistics import linear_regression, median

from rollmark.history.detection.collapse import find_collapse
from rollmark.history.detection.findings import ConfirmedDrop, Expected, Findings, Shift, State
from rollmark.history.detection.modes import REACH, WorseMode, fit_modes
from rollmark.history.detection.noise import (
    MIN_RUNS,
    NOISE_FLOOR,
    Baseline,
    fit_baseline,
    scaled_noise,
)
from rollmark.history.detection.plateau import ALARM_RUNS, RECENT_RUNS, YOUNG_RUNS, Plateau
from rollmark.metrics import Direction

MIN_CHANGE = 0.01  # unless the suite says otherwise: real benchmarks wander by less with no cause
SHALLOW = 3.2  # in deviations: a change that one run cannot tell from noise
UNSETTLED = 0.05  # the least noise of an alarm's first runs, as a share of its drop
SLIDE_GOES_ON = 2.0  # a step in a slide must fit this many times better than a straight line
# Under an open alarm, the least further step to get its own is the smaller of these two shares.
FURTHER_OF_LOSS, FURTHER_OF_LEVEL = 0.25, 0.05
EARLY_NOISE = 0.25  # the noise that is assumed around a collapse in the first runs, as a share of its drop
_HUGE = 1e150  # sums and squares of larger values would overflow


def detect(
    values: Sequence[float],
    direction: Direction,
    min_change: float = MIN_CHANGE,
    accepted: Mapping[int, float | None] | None = None,
    confirmed: Mapping[int, ConfirmedDrop] | None = None,
) -> Findings:
    """`accepted` has the level that someone took as normal after a position; None is the open alarm's."""
    return Detector(values, direction, min_change, accepted or {}, confirmed or {}).run()


def _bounded(value: float) -> float:
    return max(-_HUGE, min(_HUGE, value))


@dataclass
class _OpenAlarm:
    shift: Shift
    left: Plateau  # frozen, so that no regression is forgotten
    last_bad: int
    recovers_at: int | None
    first_level: float
    worst: float = math.inf  # of the levels that it has held


class Detector:
    def __init__(
        self,
        values: Sequence[float],
        direction: Direction,
        min_change: float,
        accepted: Mapping[int, float | None],
        confirmed: Mapping[int, ConfirmedDrop],
    ) -> None:
        self.sign = sign = 1 if direction == "higher" else -1
        if math.hypot(*values) > _HUGE:
            values = list(map(_bounded, values))
        self.values = values if sign > 0 else list(map(neg, values))
        self.min_change = min_change
        # Each is taken out once it has closed an alarm, or opened one.
        self.accepted = {at: level and sign * level for at, level in accepted.items()}
        self.confirmed = {
            at: ConfirmedDrop(first, sign * _bounded(level)) for at, (first, level) in confirmed.items()
        }
        self.start = 0  # of the first baseline; an acceptance among its runs starts it again
        for at in sorted(accepted):
            if at < self.start + MIN_RUNS:
                self.start = max(at, 0)
        self.shifts: list[Shift] = []
        self.alarms: list[_OpenAlarm] = []  # each left the level that the one before it reached
        self.former_baselines: dict[int, Baseline] = {}  # of the normal levels before the present one
        self.now = 0  # the latest run that has been judged; a new level reads the last few again

    def run(self) -> Findings:
        findings = self._search() if len(self.values) >= self.start + MIN_RUNS else Findings()
        if findings.state == "regressed":
            return findings
        # What was accepted, or has become the baseline, is the level to collapse from.
        accepted = [at for at in self.accepted if at < len(self.values)]
        since = max([*accepted, self.plateau.since if findings.expected else 0])
        if collapse := find_collapse(self.values, self.min_change, since):
            findings.state = "warning"
            findings.suspect_since = findings.suspect_since or collapse.first
            findings.collapsed_from = self.sign * collapse.before
        return findings

    def _search(self) -> Findings:
        position = self._take_first_plateau()
        self.normal = self.plateau
        while True:
            recovers_at = self.alarms[-1].recovers_at if self.alarms else None
            accepted_at = min((at for at in self.accepted if self.alarms and at >= self.now), default=None)
            end = min(at for at in (recovers_at, accepted_at, len(self.values) - 1) if at is not None)
            accepted = () if self.alarms else self.accepted
            if shift := self.plateau.next_shift(position, end, accepted, self.confirmed):
                self.now = shift.raised = max(self.now, shift.raised)
                position = self._improve(shift) if shift.kind == "improvement" else self._open(shift)
            elif end == accepted_at:
                position = self._accept(end)
            elif end == recovers_at:
                position = self._recover(end)
            else:
                return self._findings()

    def _take_first_plateau(self) -> int:
        """Returns the position from which to search. A collapse among the first runs is kept out of it."""
        start, end = self.start, self.start + MIN_RUNS
        collapse = find_collapse(self.values[: end + 1], self.min_change, start)
        if collapse and collapse.first < end < len(self.values):
            usual, best = self.values[start : collapse.first], max(self.values[collapse.first : end + 1])
            if min(usual) > (collapse.before + best) / 2:  # after an earlier dip, it may be a second mode
                baseline = Baseline(collapse.before, EARLY_NOISE * (collapse.before - best))
                self.plateau = Plateau(self.values, self.min_change, start, list(usual), (baseline, None))
                self.now = end
                return collapse.first
        usual = self.values[start:end]
        fit = fit_modes(usual, self.min_change, had_two=False)
        self.plateau = Plateau(self.values, self.min_change, start, list(usual), fit)
        return end

    def _findings(self) -> Findings:
        suspect_since = self.plateau.suspect_since
        state: State = "ok" if suspect_since is None else "warning"
        if self.alarms:
            self._measure(self.alarms[-1], len(self.values) - 1)
            state = "regressed"
        shifts, baselines = self.shifts, self.former_baselines | self.normal.baselines
        if self.sign < 0:
            shifts = [replace(shift, before=-shift.before, after=-shift.after) for shift in shifts]
            baselines = {at: Baseline(-level, noise) for at, (level, noise) in baselines.items()}
        expected = Expected(self.plateau.baseline, self.plateau.worse, self.plateau.since)
        return Findings(state, shifts, baselines, suspect_since, expected)

    def _open(self, shift: Shift) -> int:
        """Returns the position from which to go on, as do the other steps."""
        left = self.plateau
        is_confirmed = self.confirmed.pop(shift.last, None) is not None
        if shift.after >= shift.before:  # raised by a minority of far-off runs
            shift.after = min(self.values[shift.first : shift.last + 1])
        noise = max(scaled_noise(left.baseline, shift.after), UNSETTLED * (shift.before - shift.after))
        below = self.alarms[-1] if self.alarms else None
        if below:
            self._measure(below, shift.first - 1)
        lost = (self.alarms[0].shift if below else shift).before - shift.after
        further = min(FURTHER_OF_LOSS * lost / abs(shift.after or lost or 1), FURTHER_OF_LEVEL)
        position = self._move_to(shift.after, noise, max(self.min_change, further), shift.first, shift.last)
        if below and not is_confirmed and self._is_sliding(below.shift, shift, left):
            earlier = below.shift
            is_own_step = earlier.kind == "step" and (
                earlier.before - earlier.after > 3 * (shift.before - shift.after)
                or shift.first - earlier.first > 2 * RECENT_RUNS
            )
            if not is_own_step:
                earlier.kind, earlier.reached, earlier.after = "drift", shift.reached, shift.after
                return position
            shift.kind = "drift"
        if below and abs(below.shift.after - shift.before) < (shift.before - shift.after) / 4:
            shift.before = below.shift.after  # one level, shown as one number
        limit = below.recovers_at if below else None
        last_bad, recovers_at = left.find_recovery(shift, limit or len(self.values) - 1)
        self.alarms.append(_OpenAlarm(shift, left, last_bad, recovers_at or limit, shift.after))
        self.shifts.append(shift)
        return position

    def _is_sliding(self, earlier: Shift, later: Shift, between: Plateau) -> bool:
        """A metric that keeps sinking has one alarm with a range of commits, not one every other night."""
        if earlier.kind == later.kind == "drift":
            return True
        if len(between.usual) == len(self.plateau.usual) == 1:
            return not between.is_exact
        before = self.values[max(earlier.first, later.first - RECENT_RUNS) : later.first]
        after = self.values[later.first : later.last + 1]
        if len(runs := [*before, *after]) < ALARM_RUNS:
            return False
        off_stairs = sum(abs(value - median(part)) for part in (before, after) for value in part)
        slope, offset = linear_regression(range(len(runs)), runs)
        off_line = sum(abs(value - offset - slope * at) for at, value in enumerate(runs))
        return off_line < off_stairs * (SLIDE_GOES_ON if earlier.kind == "drift" else 1)

    def _improve(self, shift: Shift) -> int:
        old = self.plateau
        if self.alarms:
            self._measure(self.alarms[-1], shift.first - 1)
        level = (
            shift.after
            if old.worse
            else median(self.values[max(shift.first, shift.last - 2) : shift.last + 1])
        )
        self._move_to(level, old.baseline.noise, old.min_change, shift.first, shift.last)
        if self.alarms:
            self._measure(self.alarms[-1], shift.last)
        else:
            self.shifts.append(shift)
            self._take_as_normal(shift.last + 1)
        return shift.last + 1

    def _accept(self, position: int) -> int:
        """The level that was shown becomes the baseline. Later runs that are worse are judged against it."""
        self.now, latest = position, self.alarms[-1]
        self._measure(latest, position)
        level = self.accepted.pop(position)
        level = latest.shift.after if level is None else _bounded(level)
        learned = self.plateau if len(self.plateau.usual) >= MIN_RUNS else self.alarms[0].left
        for alarm in self.alarms:
            alarm.shift.closed, alarm.shift.outcome = position, "accepted"
        self.alarms = []
        noise = scaled_noise(learned.baseline, level)
        resume = self._move_to(level, noise, self.min_change, latest.shift.first, position)
        self._take_as_normal(position + 1)
        return resume

    def _recover(self, position: int) -> int:
        self.now = position
        self._measure(self.alarms[-1], position)
        while self.alarms and self.alarms[-1].recovers_at == position:
            alarm = self.alarms.pop()
            alarm.shift.closed, alarm.shift.outcome = position, "recovered"
            alarm.shift.after = min(alarm.shift.after, alarm.worst)
        self.plateau, shift = alarm.left, alarm.shift
        # A brief, shallow dip was noise after all; leaving it out would understate the noise.
        is_shallow = shift.before - shift.after < SHALLOW * self.plateau.baseline.noise
        was_noise = (
            position - shift.first < 2 * RECENT_RUNS and (is_shallow or self.plateau.worse)
        ) or alarm.last_bad + 1 - shift.first < ALARM_RUNS
        self.plateau.usual += self.values[shift.first if was_noise else alarm.last_bad + 1 : position + 1]
        return position + 1

    def _measure(self, alarm: _OpenAlarm, position: int) -> None:
        """Bring the latest alarm's level up to date, from the runs that are at it."""
        shift = alarm.shift
        near = self.plateau.runs_at_level(max(shift.first, self.plateau.since), min(alarm.last_bad, position))
        level = median(self.values[at] for at in near) if near else shift.before
        if shift.before - level > alarm.left.baseline.noise / 2:  # else they are runs of a better mode
            shift.after, shift.last = level, near[-1]
            if len(near) >= ALARM_RUNS:
                alarm.worst = min(alarm.worst, level)
                # It has crept on to twice the step, so the step's commit alone would be wrongly blamed.
                if shift.kind == "step" and alarm.first_level - level > shift.before - alarm.first_level:
                    shift.kind, shift.reached = "drift", next(at for at in near if self.values[at] <= level)

    def _move_to(self, level: float, noise: float, min_change: float, first: int, last: int) -> int:
        """Start a new level from those runs in the range that are at it. Later ones are yet to be judged."""
        old = self.plateau
        noise = max(noise, NOISE_FLOOR * abs(level))
        worse = self._moved_mode(level)

        def is_near(value: float) -> bool:
            if worse and value <= worse.ceiling:
                return worse.gain(value) >= -REACH
            return abs(value - level) <= REACH * noise

        near = [at for at in range(first, last + 1) if is_near(self.values[at])]
        near = near[-(YOUNG_RUNS if worse else RECENT_RUNS) :]
        if near and not worse:
            noise = max(noise, fit_baseline([self.values[at] for at in near]).noise)
        # With the far-off runs between them, which may be a second mode.
        usual = list(self.values[near[0] : near[-1] + 1]) if near else [level]
        since = near[0] if near else last + 1
        self.plateau = Plateau(
            self.values, min_change, since, usual, (Baseline(level, noise), worse), old.is_exact
        )
        return near[-1] + 1 if near else last + 1

    def _moved_mode(self, level: float) -> WorseMode | None:
        """Both modes are taken to move in proportion, until there are runs enough to say."""
        old, worse = self.plateau.baseline.level, self.plateau.worse
        if not worse or level <= worse.ceiling or level * old <= 0:
            return None
        ratio = level / old
        return WorseMode(worse.level * ratio, worse.noise * ratio, worse.share, worse.ceiling * ratio)

    def _take_as_normal(self, position: int) -> None:
        self.plateau.baselines = {position: self.plateau.baseline}
        self.former_baselines |= self.normal.baselines
        self.normal = self.plateau

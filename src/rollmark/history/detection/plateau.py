"""One plateau of a series, and the search for the run at which the series leaves it. Higher is better.

Steps are found by the Shiryaev-Roberts rule, made proof against outliers; drift by comparing with the best
baseline held. A young baseline bends to a step before that rule is sure of it, so the first runs at a level
are also searched by a rank test.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import median, median_high
from typing import Literal

from rollmark.history.detection.findings import ConfirmedDrop, Shift
from rollmark.history.detection.modes import REACH, WorseMode, fit_modes
from rollmark.history.detection.noise import MIN_RUNS, ROUNDING, Baseline, fit_baseline
from rollmark.history.detection.rank_test import RankTest

# benchmarks/detector.py measures what a change to these numbers costs.
# In units of the metric's noise. A run's excess is how much worse than usual it is, less the slack.
SLACK = 0.8
CLEARLY_BAD_EXCESS = 1.4
WARNING_EXCESS = 2.0
DRIFT = 2.0
# The odds that a step has begun, and that a series with two modes is stuck in the worse.
SUSPECT_ODDS, HOLD_ODDS, WARNING_ODDS, ALARM_ODDS = 4, 15, 40, 125
STUCK_WARNING_ODDS, STUCK_ALARM_ODDS = 100, 2500
TWO_MODE_ALARM_ODDS = 500  # each mode is known from fewer runs, and false alarms have two sources
BROKEN_NIGHT = 0.004  # the likelihood of a far-off run, beside 1 for a typical one
COMMON_MODE = 0.18  # the share of runs in the worse mode from which those odds apply
BY_CHANCE = 0.03  # the least likelihood at which a streak in the worse mode is put down to luck
# The z-scores of the rank test.
WARNING_SCORE, ALARM_SCORE = 2.4, 3.0
# Good news is summed run by run. A false improvement would raise the bar for good, so it needs more.
MAX_CREDIT_PER_RUN, RECOVERY_CREDIT, IMPROVEMENT_CREDIT = 1.6, 3.3, 9.0
# In runs.
ALARM_RUNS = 3  # no fewer raise an alarm on a metric with noise, however bad
RECENT_RUNS = 10
YOUNG_RUNS = 30  # up to here the rank test guards the baseline; from here on it anchors the search for drift
MAX_HELD_RUNS = 30
BASELINE_RUNS = 80
DIP_MEMORY = 200
# A metric has no noise if this share of its runs agree, to within the rounding of a 32-bit float.
EXACT_SHARE, EXACT_TOLERANCE = 0.8, 1e-6


def _add_odds(odds: float, excess: float) -> float:
    """One far-off run is how a broken night looks, so it says less than a fairly bad run does."""
    off_step, off_level = excess - SLACK, excess + SLACK
    if_stepped = math.exp(-0.5 * off_step * off_step) + BROKEN_NIGHT * (2 if excess > 0 else 0.1)
    if_steady = math.exp(-0.5 * off_level * off_level) + BROKEN_NIGHT
    return (1 + odds) * if_stepped / if_steady


def _add_credit(credit: float, gain: float) -> float:
    credit += gain if gain < MAX_CREDIT_PER_RUN else MAX_CREDIT_PER_RUN
    return credit if credit > 0 else 0


class Plateau:
    """What is usual for a series since its last change. It learns from every run that it finds normal."""

    def __init__(
        self,
        values: Sequence[float],
        min_change: float,
        since: int,
        usual: list[float],
        fit: tuple[Baseline, WorseMode | None],
        was_exact: bool = False,
    ) -> None:
        self.values = values
        self.min_change = min_change
        self.since = since
        self.usual = usual
        self.was_exact = was_exact  # of the level before; it stands in until there are runs enough
        self.baselines: dict[int, Baseline] = {}
        self.suspect_since: int | None = None
        self._set_baseline(*fit, since)
        self._set_anchor(max(since, MIN_RUNS))

    @property
    def is_exact(self) -> bool:
        """Whether the metric has no noise."""
        runs = self.usual[-BASELINE_RUNS:]
        level = median(runs)
        same = sum(abs(value - level) <= EXACT_TOLERANCE * abs(level) + ROUNDING for value in runs)
        return (len(runs) >= MIN_RUNS or self.was_exact) and same >= EXACT_SHARE * len(runs)

    def runs_at_level(self, first: int, last: int) -> list[int]:
        """The latest few positions in the range that are near the baseline, oldest first."""
        level, noise = self.baseline
        near: list[int] = []
        for position in range(last, first - 1, -1):
            if abs(self.values[position] - level) <= REACH * noise:
                near.insert(0, position)
                if len(near) == RECENT_RUNS:
                    break
        return near

    def next_shift(
        self, start: int, end: int, accepted: Collection[int], confirmed: Mapping[int, ConfirmedDrop]
    ) -> Shift | None:
        """The first change that is raised from `start` to `end`. Where `accepted`, a suspicion is enough."""
        held_since = worse_since = stuck_since = better_since = start
        odds = stuck = credit = excess = score = 0.0
        bad_in_a_row = split = 0
        young = RankTest(self.usual[:YOUNG_RUNS], earliest=max(len(self.usual), MIN_RUNS))
        self.suspect_since = None
        for position in range(start, end + 1):
            value, (level, noise), worse = self.values[position], self.baseline, self.worse
            gain = worse.gain(value) if worse and value <= worse.ceiling else (value - level) / noise
            excess = -gain - self.slack
            odds, credit = _add_odds(odds, excess), _add_credit(credit, gain - self.slack)
            stuck = (
                worse.add_odds(stuck, value > worse.ceiling and gain > -REACH - self.slack) if worse else 0.0
            )
            bad_in_a_row = bad_in_a_row + 1 if excess > CLEARLY_BAD_EXCESS else 0
            if position in confirmed:
                return self._confirm(*confirmed[position], held_since, position)
            if bad_in_a_row == 1 and self._needs_one_run(value):
                return Shift("step", position, position, position, position, level, value)
            score = 0.0
            if is_young := len(young.values) < YOUNG_RUNS:
                young.add(value)
                score, split = self._look_back(young)
            enough = TWO_MODE_ALARM_ODDS if worse and worse.share > COMMON_MODE else ALARM_ODDS
            has_stepped = odds > enough and excess > 0 and self._has_stayed_down(worse_since, position)
            if odds < SUSPECT_ODDS and not bad_in_a_row:
                worse_since = position + 1
            elif (
                bad_in_a_row >= ALARM_RUNS
                or has_stepped
                or position in accepted  # it was an alarm, before one of its runs was excluded
            ):
                step = self._locate("step", start if is_young and not worse else worse_since, position)
                if is_young and step.first < held_since:  # the baseline has taken in its first runs
                    return self._rewind(young.values, position + 1 - step.first, position)
                return step
            if stuck < 1:
                stuck_since = position + 1
            elif worse and stuck > (STUCK_WARNING_ODDS if position in accepted else STUCK_ALARM_ODDS):
                runs = self.values[stuck_since : position + 1]
                after = median([one for one in runs if one <= worse.ceiling] or runs)
                return Shift("step", stuck_since, stuck_since, position, position, level, after)
            if score > (WARNING_SCORE if position in accepted else ALARM_SCORE):
                return self._rewind(young.values, len(young.values) - split, position)
            if not credit:
                better_since = position + 1
            elif credit > IMPROVEMENT_CREDIT:
                return self._locate("improvement", better_since, position)
            # Suspect runs are held out of the baseline, or a step would hide itself.
            is_suspect = odds > HOLD_ODDS or stuck > HOLD_ODDS or bad_in_a_row or credit
            if not is_suspect or position - held_since >= MAX_HELD_RUNS:
                self.usual += self.values[held_since : position + 1]
                held_since = position + 1
                if len(self.usual) >= self.refit_at and (drift := self._refit(start, position)):
                    return drift
        if excess > WARNING_EXCESS or (excess > 0 and odds > WARNING_ODDS):
            self.suspect_since = min(worse_since, end)
        elif stuck > STUCK_WARNING_ODDS:
            self.suspect_since = stuck_since
        elif score > WARNING_SCORE:
            self.suspect_since = end + 1 - len(young.values) + split
        return None

    def find_recovery(self, alarm: Shift, end: int) -> tuple[int, int | None]:
        """The alarm's last bad run up to `end`, and the run that shows the series back at this level."""
        (level, noise), worse = self.baseline, self.worse
        # Well past halfway back, or luck would close the alarm of a small step.
        depth = (alarm.before - alarm.after) / noise
        near_enough = max(min(0.6, depth / 2), min(depth / 3, max(2.0, self.slack)))
        # A run in the worse mode counts against it, but little enough that the usual mix gains.
        setback = MAX_CREDIT_PER_RUN * (1 - worse.share) / worse.share / 2 if worse else 0.0
        credit, last = 0.0, alarm.raised
        for position in range(alarm.raised, end + 1):
            value = self.values[position]
            is_worse_mode = worse and value <= worse.ceiling and worse.gain(value) > -REACH
            credit = _add_credit(credit, -setback if is_worse_mode else near_enough - (level - value) / noise)
            if not credit:
                last = position
            elif credit > RECOVERY_CREDIT:
                return last, position
        return last, None

    def _confirm(self, first: int, after: float, held_since: int, position: int) -> Shift:
        """Fresh runs have proved a drop. Its earlier nights are taken back out of the usual runs."""
        first = min(max(first, self.since + 1), position)
        if 0 < held_since - first < len(self.usual):
            del self.usual[first - held_since :]
        return Shift("step", first, first, position, position, self.baseline.level, after)

    def _has_stayed_down(self, since: int, position: int) -> bool:
        latest = self._as_better_mode(self.values[position + 1 - ALARM_RUNS : position + 1])
        return position + 1 - since >= ALARM_RUNS and median(latest) < self.baseline.level

    def _needs_one_run(self, value: float) -> bool:
        """With no noise a drop is certain, unless the series has come back from a dip about as deep."""
        level = self.baseline.level
        return level - value > 2 * (level - min(self.usual[-DIP_MEMORY:])) and self.is_exact

    def _look_back(self, young: RankTest) -> tuple[float, int]:
        """The clearest drop. It scores nothing if it is too small to matter, or is over."""
        score, split = young.clearest_drop(ALARM_RUNS)
        if score > WARNING_SCORE:
            before, after = median(young.values[:split]), median(young.values[split:])
            is_over = median(young.values[-ALARM_RUNS:]) > (before + after) / 2
            after = max(after, self._level_of(young.values[split:]))  # two low runs may precede a far step
            if is_over or before - after <= self.min_change * abs(before) + ROUNDING:
                return 0.0, split
        return score, split

    def _rewind(self, values: list[float], runs: int, raised: int) -> Shift:
        """Take the latest `runs` of the values back out of the baseline, and raise their alarm."""
        first = raised + 1 - runs
        self.usual = values[:-runs]
        self.baselines = {at: old for at, old in self.baselines.items() if at < first}
        noise = (fit_baseline(self.usual) if len(self.usual) >= MIN_RUNS else self.baseline).noise
        # The median, since the mean of so few and scattered runs may lie near the new level.
        baseline = self.baseline if self.worse else Baseline(median(self.usual), noise)
        self._set_baseline(baseline, self.worse, first)
        self._set_anchor(first)
        return Shift("step", first, first, raised, raised, baseline.level, self._level_of(values[-runs:]))

    def _locate(self, kind: Literal["step", "improvement"], earliest: int, raised: int) -> Shift:
        """The likeliest first run: the one from which the series is most clearly nearer its new level."""
        before = self.baseline.level
        after = median(self._as_better_mode(self.values[raised - 2 : raised + 1]))
        halfway, reach = (before + after) / 2, abs(after - before) / 2
        sign = 1 if after > before else -1
        runs = self._as_better_mode(self.values[earliest : raised + 1])
        votes = [max(-reach, min(reach, sign * (value - halfway))) for value in runs]
        first = earliest + max(range(max(len(votes) - 1, 1)), key=lambda skipped: sum(votes[skipped:]))
        return Shift(
            kind, first, first, raised, raised, before, self._level_of(self.values[first : raised + 1])
        )

    def _as_better_mode(self, values: Sequence[float]) -> list[float]:
        """Each run of the worse mode is moved to the same place in the better one."""
        (level, noise), worse = self.anchor, self.anchor_worse
        if not worse:
            return list(values)
        return [level + worse.gain(value) * noise if value <= worse.ceiling else value for value in values]

    def _level_of(self, values: Sequence[float]) -> float:
        """Their median, in the better mode if that one has moved. Never in a wide gap between runs."""
        level, worse = self.baseline.level, self.worse
        if worse and max(values) <= worse.ceiling and worse.share ** len(values) > BY_CHANCE:
            ratio = median(values) / worse.level if worse.level else 0
            if ratio * level * worse.level > 0 and abs(ratio - 1) < abs(level / worse.level - 1) / 2:
                return level * ratio  # the worse mode has moved a little, and the other has yet to be seen
        if worse and (better := [value for value in values if value > worse.ceiling]):
            has_moved = abs(median(better) - level) > self.slack * self.baseline.noise
            values = better if has_moved else [value for value in values if value <= worse.ceiling] or better
        middle, high = median(values), median_high(values)
        return middle if high - middle <= REACH * self.baseline.noise else high

    def _refit(self, start: int, position: int) -> Shift | None:
        """Let the baseline follow the usual runs, unless they have drifted from the best baseline held."""
        if len(self.usual) > YOUNG_RUNS and position - start >= RECENT_RUNS:
            recent = self._as_better_mode(self.usual[-RECENT_RUNS:])
            (level, noise), now = self.anchor, median(recent)
            if level - now > max(DRIFT * noise, self.min_change * abs(level)):
                self._set_baseline(self.anchor, self.anchor_worse, position)
                reached = position - next(back for back, value in enumerate(recent[::-1]) if value <= now)
                first = min(max(self.anchored_at, start), reached)
                return Shift("drift", first, reached, position, position, level, now)
        had_two = self.worse is not None
        self._set_baseline(*fit_modes(self.usual[-BASELINE_RUNS:], self.min_change, had_two), position + 1)
        # The anchor must learn of a second mode, or a few runs in that one would pass for drift.
        allowance = self.anchor.noise if self.worse and not self.anchor_worse else 0
        if len(self.usual) <= YOUNG_RUNS or self.baseline.level > self.anchor.level - allowance:
            self._set_anchor(position + 1)
        return None

    def _set_anchor(self, position: int) -> None:
        self.anchor, self.anchor_worse, self.anchored_at = self.baseline, self.worse, position

    def _set_baseline(self, baseline: Baseline, worse: WorseMode | None, position: int) -> None:
        self.baseline = self.baselines[position] = baseline
        self.worse = worse
        self.slack = max(SLACK, self.min_change * abs(baseline.level) / baseline.noise)
        # A long baseline barely moves with one run, and fitting is most of the cost.
        self.refit_at = max(MIN_RUNS, len(self.usual) + min(1 + len(self.usual) // 12, RECENT_RUNS))

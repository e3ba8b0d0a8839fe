"""Which of tonight's results `--confirm` compares, with which night, and to what end. It runs nothing.

benchmarks/confirming.py measures what a change to these numbers costs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median

from rollmark.comparison.paired import MAX_PAIRS, Estimate, is_look
from rollmark.comparison.pairs import Pairs
from rollmark.comparison.rows import Row
from rollmark.history.detection.detector import MIN_CHANGE
from rollmark.history.detection.findings import Findings
from rollmark.history.record import ConfirmEnd, MetricRule, Settled

# In deviations of the metric's noise.
SUSPECT = 0.5  # far short of a warning, since a drop of two deviations must not slip by twice
CLEARLY_BETTER = 4
# One night in three is suspect, so a false `worse` must be this many times rarer than in a pull request.
CAUTION = 20
MIN_LOSS_SO_FAR = 0.1  # of the margin, for the pairs to go on


@dataclass(frozen=True)
class Suspect:
    metric: str
    rule: MetricRule
    nights: Sequence[float]  # since the series came to its usual level; the last is tonight
    usual: float
    noise: float
    warns: bool  # the detector has a warning or a new alarm

    @property
    def margin(self) -> float | None:
        """A share: the least loss that is worth an alarm."""
        return max(self._min_change, self.noise / abs(self.usual)) if self.usual else None

    def is_low(self, value: float) -> bool:
        return self._loss(value) > max(SUSPECT * self.noise, self._min_change * abs(self.usual))

    def good_nights(self) -> list[int]:
        """How many nights ago each was that is unlikely to have the drop, the latest first."""
        clearly_good = self._loss(self.nights[-1]) - CLEARLY_BETTER * self.noise
        losses = {back: self._loss(self.nights[-1 - back]) for back in range(1, len(self.nights))}
        if clearly_good > 0:
            return [back for back, loss in losses.items() if loss <= clearly_good]
        # With a shallow drop, one night at the usual level may have been luck.
        usual = [back for back, loss in losses.items() if loss <= 0]
        return usual[1:] or usual

    def settle(self, pairs: Pairs, rows: Sequence[Row], stopped: str | None = None) -> Settled:
        """Only `confirmed` has an effect. The other ends tell the reader what the pairs showed."""
        name = pairs.measured_as(self.metric)
        row = next((one for one in rows if one.metric == name), None)
        base, head = pairs.values(self.metric, self.rule.unit) if name == self.metric else ([], [])
        end: ConfirmEnd = "undecided"
        detail = None
        if row and row.verdict == "worse":
            end = "confirmed"
        elif stopped or not row or row.unjudged or not head:
            notes = (one.note for one in [row, *rows] if one and one.note)
            detail = stopped or next(notes, "the pairs did not show it")
        elif not self.is_low(median(head)):
            end = "noise"
        elif all(map(self.is_low, base)):
            end = "shared"
        else:
            detail = "it is too noisy to say"
        # A stand-in's change is not this metric's.
        estimate = row.estimate if row and head else Estimate("undecided")
        return Settled(
            metric=self.metric,
            end=end,
            unit=self.rule.unit,
            usual=self.usual,
            suspect=self.nights[-1],
            fresh=median(head) if head else None,
            bad_nights=max(1, len(list(takewhile(self.is_low, reversed(self.nights))))),
            pairs=len(pairs.samples),
            change=estimate.change,
            low=estimate.low,
            high=estimate.high,
            detail=detail,
        )

    @property
    def _min_change(self) -> float:
        return MIN_CHANGE if self.rule.min_change is None else self.rule.min_change

    def _loss(self, value: float) -> float:
        return value - self.usual if self.rule.direction == "lower" else self.usual - value


def suspect_of(
    metric: str, rule: MetricRule, values: Sequence[float], before: Findings, now: Findings
) -> Suspect | None:
    """`now` is what the detector finds in the values, and `before` what it finds without the last."""
    if not (expected := before.expected):
        return None
    tonight, sign = len(values) - 1, -1 if rule.direction == "lower" else 1
    alarm = next((one for one in now.shifts if one.raised == tonight and one.kind != "improvement"), None)
    if alarm and alarm.kind == "drift":
        return None  # it is no one night's result
    usual = alarm.before if alarm else sign * expected.baseline.level  # a young baseline may bend to a drop
    warns = bool(alarm) or now.suspect_since is not None
    nights = values[min(expected.since, tonight - 1) :]
    suspect = Suspect(metric, rule, nights, usual, expected.baseline.noise, warns)
    in_worse_mode = expected.worse is not None and sign * values[-1] <= expected.worse.ceiling
    is_surprise = warns or not in_worse_mode  # a series with two modes is often in that one
    return suspect if alarm or (is_surprise and suspect.is_low(values[-1])) else None


def pairs_for(suspects: Sequence[Suspect]) -> Pairs:
    margins = {one.metric: one.margin for one in suspects if one.margin is not None}
    return Pairs(MAX_PAIRS, tuple(one.metric for one in suspects), margins, caution=CAUTION)


def is_futile(pairs: Pairs) -> bool:
    """Whether no open row is heading for `worse`. Nothing rests on `same` here, so it need not be proved."""
    if not is_look(len(pairs.samples)):
        return False
    open_rows = [row for row in pairs.rows() if row.wants_more]
    return not any(row.loss >= MIN_LOSS_SO_FAR * (row.estimate.margin or 0) for row in open_rows)

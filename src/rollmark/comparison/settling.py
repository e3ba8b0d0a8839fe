"""Settles one test's suspect results with as few runs as it can. What a run is, its caller says.

Most are noise, which two or three fresh runs of the same commit show. The rest are run in pairs against the
last good commit. The first runs are no part of the pairs, since they were chosen for being low.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from rollmark.comparison.paired import MARGIN, Estimate, is_look
from rollmark.comparison.pairs import MAX_LOST_PAIRS, Finding, Pairs, Sample, value_of
from rollmark.comparison.suspects import LOW_EVIDENCE, Suspect
from rollmark.history.record import ConfirmEnd, Settled

MAX_RERUNS = 8
MAX_PAIRS = 18
PAIRS_EVIDENCE = -3.0  # of a drop, at which the pairs begin

Measure = Callable[[], Sample]


class Stopped(Exception):
    """No further run can be had. Its text says why."""


@dataclass
class Settling:
    suspects: Sequence[Suspect]
    head: Measure
    # Is told how many nights ago each metric was last good. None means that it was on the head's own commit.
    base_for: Callable[[dict[str, int]], Measure | None]
    rng: random.Random
    _heads: list[Sample] = field(default_factory=list)
    _bases: list[Sample] = field(default_factory=list)
    _findings: dict[str | None, Finding] = field(default_factory=dict)  # of the latest look
    _settled: dict[str, Settled] = field(default_factory=dict)

    def run(self) -> list[Settled]:
        """One for each suspect. Either side may raise Stopped, which leaves the open ones undecided."""
        stopped = None
        try:
            self._rerun(MAX_RERUNS, PAIRS_EVIDENCE)
            if self._open:
                self._dig()
        except Stopped as stop:
            stopped = str(stop)
        for one in self._open:
            self._settle(one, "undecided", stopped or _doubt(self._findings.get(one.metric)))
        return [self._settled[one.metric] for one in self.suspects]

    @property
    def _open(self) -> list[Suspect]:
        return [one for one in self.suspects if one.metric not in self._settled]

    def _rerun(self, most: int, low_enough: float) -> None:
        while len(self._heads) < most and any(self._evidence(one) > low_enough for one in self._open):
            self._heads.append(self.head())
            self._clear_noise()
            unmeasured = [
                sample for sample in self._heads if not any(_values(one, [sample]) for one in self.suspects)
            ]
            if len(unmeasured) >= MAX_LOST_PAIRS:
                raise Stopped(
                    f"fresh runs did not measure it: {unmeasured[-1].reason or 'it was not reported'}"
                )

    def _dig(self) -> None:
        base = self.base_for({one.metric: one.look_back(_values(one, self._heads))[0] for one in self._open})
        if base:
            self._compare(base)
        # What the pairs left of the budget goes to the head alone, where the answer still matters.
        if not base or any(one.warns for one in self._open):
            self._rerun(MAX_RERUNS + MAX_PAIRS, LOW_EVIDENCE)
        for one in self._open:
            if self._is_loss(one):
                self._settle(one, "confirmed")
            elif self._is_low(one, self._heads) and (not base or self._is_shared(one)):
                self._settle(one, "shared")

    def _compare(self, base: Measure) -> None:
        rules = {
            one.metric: one.rule.model_copy(update={"min_change": self._margin(one)}) for one in self._open
        }

        def side(measure: Measure, seen: list[Sample]) -> Sample:
            seen.append(sample := measure())
            values = {name: value_of(sample, name, rule) for name, rule in rules.items()}
            metrics: dict[str, float | None] = {name: one for name, one in values.items() if one is not None}
            return replace(sample, metrics=metrics, rules=rules, floors={})

        pairs = Pairs(MAX_PAIRS, only=tuple(rules))
        for count in pairs.run(
            lambda _: side(base, self._bases), lambda _: side(self.head, self._heads), self.rng
        ):
            if is_look(count):
                self._look(pairs)
            self._clear_noise()
            if not self._open:
                return
        self._look(pairs)
        if pairs.gave_up:
            raise Stopped(self._findings[None].note)

    def _look(self, pairs: Pairs) -> None:
        for finding in pairs.findings():
            if finding.metric not in self._settled:
                self._findings[finding.metric] = finding
        for one in self._open:
            if self._is_loss(one):
                self._settle(one, "confirmed")
            elif self._is_low(one, self._heads) and self._is_shared(one):
                self._settle(one, "shared")

    def _is_loss(self, suspect: Suspect) -> bool:
        """A shallow loss in the pairs may be the base's luck, so the head must also be lower than usual."""
        finding = self._findings.get(suspect.metric)
        if not finding or finding.estimate.verdict != "worse":
            return False
        if (change := finding.estimate.change) is None or suspect.is_deep(change):
            return True
        return abs(change) >= (finding.margin or 0) and self._evidence(suspect) <= PAIRS_EVIDENCE

    def _is_shared(self, suspect: Suspect) -> bool:
        finding = self._findings.get(suspect.metric)
        if not finding or finding.note or abs(finding.estimate.change or 0) >= (finding.margin or 0):
            return False
        return self._is_low(suspect, self._bases)

    def _margin(self, suspect: Suspect) -> float:
        """Half of the drop that is to be explained, as a share."""
        if not suspect.usual:
            return MARGIN
        drop = abs(median(_values(suspect, self._heads) or [suspect.value]) - suspect.usual)
        return max(min(drop / 2, MARGIN * abs(suspect.usual)), suspect.least_loss) / abs(suspect.usual)

    def _clear_noise(self) -> None:
        for one in self._open:
            if one.is_noise(_values(one, self._heads)):
                self._settle(one, "noise")

    def _evidence(self, suspect: Suspect) -> float:
        return suspect.evidence(_values(suspect, self._heads))

    def _is_low(self, suspect: Suspect, samples: list[Sample]) -> bool:
        return suspect.is_low(_values(suspect, samples))

    def _settle(self, suspect: Suspect, end: ConfirmEnd, detail: str | None = None) -> None:
        fresh, finding = _values(suspect, self._heads), self._findings.get(suspect.metric)
        estimate = finding.estimate if finding else Estimate("undecided")
        self._settled[suspect.metric] = Settled(
            metric=suspect.metric,
            end=end,
            unit=suspect.rule.unit,
            usual=suspect.usual,
            suspect=suspect.value,
            fresh=median(fresh) if fresh else None,
            bad_nights=suspect.look_back(fresh)[1],
            pairs=finding.pairs if finding else 0,
            change=estimate.change,
            low=estimate.low,
            high=estimate.high,
            detail=detail,
        )


def _doubt(finding: Finding | None) -> str:
    if finding and finding.estimate.verdict == "worse":
        return "the loss is within the noise of the series"
    if finding and finding.estimate.verdict != "undecided":
        return "the commit does not explain it, but fresh runs are not as usual"
    return (finding and finding.note) or "it is too noisy to say"


def _values(suspect: Suspect, samples: Sequence[Sample]) -> list[float]:
    values = (value_of(sample, suspect.metric, suspect.rule) for sample in samples)
    return [value for value in values if value is not None]

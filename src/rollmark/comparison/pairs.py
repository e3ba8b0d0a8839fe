"""Runs two sides in pairs until all that a test measures is decided. What a run is, its caller says."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Literal

from rollmark import phrasing
from rollmark.comparison.paired import (
    MARGIN,
    MAX_PAIRS,
    MIN_PAIRS,
    Estimate,
    failure_test,
    is_look,
    paired_test,
)
from rollmark.history.record import MetricRule, Record
from rollmark.history.units import convert
from rollmark.metrics import Direction

MAX_LOST_PAIRS = 2  # the runner has already retried each of their runs
SETTLED_AFTER = 8  # pairs, once something is worse
HOPELESS_AFTER = 12  # pairs; before this, the noise is too poorly known to give up


@dataclass(frozen=True)
class Sample:
    """One run. `unfit` could not be run at that revision, and `lost` was let down by the infrastructure."""

    status: Literal["passed", "failed", "unfit", "lost"]
    metrics: dict[str, float | None] = field(default_factory=dict)
    rules: dict[str, MetricRule] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)  # see `paired_test`
    reason: str = ""
    failure: str = ""  # equal for runs that fail in the same way
    skipped: tuple[str, ...] = ()  # parts


Side = Callable[[int], Sample]  # given the pair's number, from 0


@dataclass(frozen=True)
class Finding:
    """Of one metric or, with None for it, of whether the test passes."""

    metric: str | None
    estimate: Estimate
    pairs: int
    base: float | None = None  # typical values, in `unit`
    head: float | None = None
    unit: str | None = None
    direction: Direction | None = None
    margin: float | None = None
    note: str | None = None
    wants_more: bool = False  # further pairs could decide it

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts the worst first."""
        change = self.estimate.change
        gain = -float("inf") if change is None else change * (-1 if self.direction == "lower" else 1)
        return ("worse", "undecided", "better", "same").index(self.estimate.verdict), gain


@dataclass(frozen=True)
class Compared:
    """One test."""

    test: str
    findings: list[Finding]
    pairs: int = 0
    notes: Sequence[str] = ()
    is_lost: bool = False  # to the infrastructure
    records: Sequence[Record] = ()


@dataclass
class Pairs:
    max_pairs: int = MAX_PAIRS
    only: tuple[str, ...] | None = None  # these metrics, and not whether the test passes
    margin: float | None = None  # instead of each metric's own
    tests: int = 1  # that share the chance of a false "worse"
    patience: int = 0  # pairs to wait for a rare failure, while nothing is worse
    samples: list[tuple[Sample, Sample]] = field(default_factory=list)
    lost: list[Sample] = field(default_factory=list)
    unfit: str | None = None

    def run(self, base: Side, head: Side, rng: random.Random) -> Iterator[int]:
        """Yields the count after each pair."""
        head_first = False
        while len(self.samples) < self.max_pairs and not self.gave_up:
            number = len(self.samples)
            # Random, but even in every two pairs, so that neither side gains from a warm or a tiring machine.
            head_first = not head_first if number % 2 else rng.random() < 0.5
            first, second = (head, base) if head_first else (base, head)
            earlier = first(number)
            later = earlier if earlier.status == "lost" else second(number)
            self._add(*((later, earlier) if head_first else (earlier, later)))
            yield len(self.samples)
            if is_look(len(self.samples)) and self._is_decided():
                return

    @property
    def gave_up(self) -> bool:
        return self.unfit is not None or len(self.lost) >= MAX_LOST_PAIRS

    def findings(self) -> list[Finding]:
        """Worst first."""
        rules = self._rules() if self.samples and self.samples[0][0].status != "unfit" else {}
        found = [self._of_metric(name, rule, len(rules) * self.tests) for name, rule in rules.items()]
        if self.gave_up or not self.samples:
            lost = [f"the infrastructure failed: {one.reason}" for one in self.lost[-1:]]
            found.append(self._undecided(None, self.unfit or next(iter(lost), "it was not run")))
        if self.only is None and self.samples:
            found += self._of_status(has_metrics=bool(found))
        return sorted(found, key=lambda finding: finding.rank)

    def _add(self, base: Sample, head: Sample) -> None:
        if lost := [one for one in (base, head) if one.status == "lost"]:
            self.lost.append(lost[0])
        elif "unfit" in (base.status, head.status) and head.status != "failed":
            side, unfit = ("head", head) if head.status == "unfit" else ("base", base)
            self.unfit = f"not run on the {side}: {unfit.reason}"
            self.unfit += "; it passed on the head" * (side == "base")
        else:
            self.samples.append((base, head))

    def _is_decided(self) -> bool:
        findings = self.findings()
        waiting = [one for one in findings if one.wants_more]
        if findings and findings[0].estimate.verdict == "worse":
            # The test is judged. Only a metric that seems to have changed too is worth many more pairs.
            is_early = len(self.samples) < SETTLED_AFTER
            return not any(is_early or abs(one.estimate.change or 0) >= (one.margin or 0) for one in waiting)
        return not waiting and len(self.samples) >= self.patience

    def _rules(self) -> dict[str, MetricRule]:
        """The base's win, so that a change cannot loosen the rule that it is judged by."""
        rules: dict[str, MetricRule] = {}
        for sample in (pair[side] for side in (0, 1) for pair in self.samples):
            for name, rule in sample.rules.items():
                if name not in rules and (direction := _direction(rule)):
                    rules[name] = rule.model_copy(update={"direction": direction})
        return {name: rule for name, rule in rules.items() if self.only is None or name in self.only}

    def _of_metric(self, name: str, rule: MetricRule, shared_among: int) -> Finding:
        count, is_last = len(self.samples), len(self.samples) >= self.max_pairs
        sides = [[value_of(pair[side], name, rule) for pair in self.samples] for side in (0, 1)]
        both = [(old, new) for old, new in zip(*sides, strict=True) if old is not None and new is not None]
        broken = [sum(pair[side].metrics.get(name, 0) is None for pair in self.samples) for side in (0, 1)]
        if broken[1] or (broken[0] and not both):
            return self._of_failures(name, "is NaN or infinite", *broken)
        if not both:
            side, index = ("head", 1) if any(value is not None for value in sides[0]) else ("base", 0)
            has_it = any(name in pair[index].metrics for pair in self.samples)
            return self._undecided(name, "its unit changed" if has_it else f"not measured on the {side}")
        base, head = zip(*both, strict=True)
        floors = [old.floors[name] for old, _ in self.samples if name in old.floors]
        margin = next(one for one in (self.margin, rule.min_change, MARGIN) if one is not None)
        assert rule.direction
        estimate = paired_test(
            base,
            head,
            rule.direction,
            margin,
            metrics=shared_among,
            floor=fmean(floors) if floors else None,
            is_last=is_last,
        )
        note = None
        if estimate.verdict != "worse" and sides[1].count(None) > sides[0].count(None):
            estimate = replace(estimate, verdict="undecided")
            note = f"not measured in {sides[1].count(None)} of {phrasing.count(count, 'run')} of the head"
        typical = fmean if floors or not median(base) else median
        wants_more = estimate.verdict == "undecided" and not note and not self._is_hopeless(estimate, margin)
        levels = typical(base), typical(head), rule.unit
        return Finding(name, estimate, len(both), *levels, rule.direction, margin, note, wants_more)

    def _is_hopeless(self, estimate: Estimate, margin: float) -> bool:
        """Even the last pair would leave the interval far wider than both the margin and the change."""
        if len(self.samples) < HOPELESS_AFTER or None in (estimate.low, estimate.high):
            return False
        assert estimate.low is not None and estimate.high is not None and estimate.change is not None
        final_width = (estimate.high - estimate.low) / 2 * (len(self.samples) / self.max_pairs) ** 0.5
        return final_width > 2 * max(margin, abs(estimate.change))

    def _of_status(self, *, has_metrics: bool) -> Iterator[Finding]:
        base, head = (
            [pair[side] for pair in self.samples if pair[side].status == "failed"] for side in (0, 1)
        )
        if base or head:
            finding = self._of_failures(None, "fails", len(base), len(head))
            if self.samples[0][0].status == "unfit":
                finding = replace(finding, note=f"not run on the base: {self.samples[0][0].reason}; it fails")
            yield replace(finding, note=f"{finding.note}: {(head or base)[-1].reason}")
        elif not has_metrics:
            yield self._undecided(None, "it passes on both sides, but reports no metric with a direction")
        if skipped := sorted({part for pair in self.samples for one in pair for part in one.skipped}):
            yield self._undecided(None, f"it skipped {', '.join(skipped)}")

    def _of_failures(self, metric: str | None, what: str, base: int, head: int) -> Finding:
        count = len(self.samples)
        verdict = failure_test(base, head, count, is_last=count >= self.max_pairs)
        return Finding(
            metric,
            Estimate(verdict),
            count,
            note=f"it {what} in {head} of {phrasing.count(count, 'run')} of the head, and {base} of the base",
            wants_more=verdict == "undecided" and (head > base or count < MIN_PAIRS),
        )

    def _undecided(self, metric: str | None, note: str) -> Finding:
        return Finding(metric, Estimate("undecided"), len(self.samples), note=note)


def value_of(sample: Sample, metric: str, rule: MetricRule) -> float | None:
    """In the rule's unit. None if the run has no such number."""
    value = sample.metrics.get(metric)
    return None if value is None else convert(value, sample.rules.get(metric, rule).unit, rule.unit)


def _direction(rule: MetricRule) -> Direction | None:
    """A bound on one side says which way is better, too."""
    if rule.direction or (rule.min is None) == (rule.max is None):
        return rule.direction
    return "higher" if rule.max is None else "lower"

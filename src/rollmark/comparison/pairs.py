"""Runs two sides in pairs until all that a test measures is decided. What a run is, its caller says."""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Literal, NamedTuple

from rollmark import phrasing
from rollmark.comparison.paired import (
    MAX_PAIRS,
    MAX_UNSEEN,
    MIN_PAIRS,
    Estimate,
    failure_test,
    is_coin_like,
    is_look,
    paired_test,
    unseen_share,
)
from rollmark.comparison.rows import RANDOM_PLAY_ROSE, Row, doubted, worst_first
from rollmark.history.record import MetricRule
from rollmark.history.units import convert

MAX_LOST_PAIRS = 2  # the runner has already retried each of their runs
SETTLED_AFTER = 8  # pairs, once something is worse
HOPELESS_AFTER = 12  # pairs; before this, the noise is too poorly known to give up


@dataclass(frozen=True)
class Sample:
    """One run. Its revision's suite may lack the test (`absent`) or be unable to run it (`unfit`)."""

    status: Literal["passed", "failed", "absent", "unfit", "lost"]  # `lost` is the infrastructure's fault
    metrics: dict[str, float | None] = field(default_factory=dict)
    rules: dict[str, MetricRule] = field(default_factory=dict)
    floors: dict[str, float] = field(default_factory=dict)  # see `paired_test`
    reason: str = ""
    failure: str = ""  # equal for runs that fail in the same way
    crashed: bool = False  # its script did not finish, so its metrics may be partial
    skipped: tuple[str, ...] = ()  # parts
    stand_ins: dict[str, str] = field(default_factory=dict)  # a nightly metric → what is measured for it
    random_play: Collection[str] = ()  # the metrics that are its scores

    @property
    def ran(self) -> bool:
        return self.status in ("passed", "failed")

    def value(self, metric: str, unit: str | None) -> float | None:
        """None if the run has no such number, or its unit cannot be converted."""
        value, rule = self.metrics.get(metric), self.rules.get(metric)
        return value if value is None or rule is None else convert(value, rule.unit, unit)

    def is_nan(self, metric: str) -> bool:
        return metric in self.metrics and self.metrics[metric] is None


class Pair(NamedTuple):
    base: Sample
    head: Sample


RunSide = Callable[[int], Sample]  # given the pair's number, from which a script takes its seeds


@dataclass
class Pairs:
    max_pairs: int = MAX_PAIRS
    only: tuple[str, ...] | None = None  # these metrics, and not whether the test passes
    margins: dict[str, float] = field(default_factory=dict)  # instead of these metrics' own
    tests: int = 1  # that share the chance of a false "worse"
    caution: int = 1  # makes that chance so many times smaller, for a metric with noise
    is_accepted: Callable[[Row], bool] = lambda _: False
    samples: list[Pair] = field(default_factory=list)
    lost: list[Sample] = field(default_factory=list)
    not_run: Row | None = None  # why a side cannot run the test

    def run(self, base: RunSide, head: RunSide, rng: random.Random) -> Iterator[int]:
        """Yields the count after each pair."""
        head_first = False
        while len(self.samples) < self.max_pairs and not self.gave_up:
            number = len(self.samples)
            # Random, but even in every two pairs, so that neither side gains from a warm or a tiring machine.
            head_first = not head_first if number % 2 else rng.random() < 0.5
            first, second = (head, base) if head_first else (base, head)
            earlier = first(number)
            later = earlier if earlier.status == "lost" else second(number)
            self._add(Pair(later, earlier) if head_first else Pair(earlier, later))
            yield len(self.samples)
            if is_look(len(self.samples)) and self._is_decided():
                return

    @property
    def gave_up(self) -> bool:
        return self.not_run is not None or self.is_lost

    @property
    def is_lost(self) -> bool:
        return len(self.lost) >= MAX_LOST_PAIRS

    def rows(self) -> list[Row]:
        """Worst first."""
        rows = self._metric_rows()
        if self.not_run:
            rows.append(self.not_run)
        elif self.is_lost:
            rows.append(self._unjudged(None, f"the infrastructure failed: {self.lost[-1].reason}"))
        elif not self.samples:
            rows.append(self._unjudged(None, "it was not run"))
        if self.only is None and self.samples:
            rows += self._status_rows(is_only_row=not rows)
        return worst_first(rows)

    def values(self, metric: str, unit: str | None) -> tuple[list[float], list[float]]:
        """The base's and the head's, of the pairs that have both."""
        olds, news = [], []
        for base, head in self.samples:
            old, new = base.value(metric, unit), head.value(metric, unit)
            if old is not None and new is not None:
                olds.append(old)
                news.append(new)
        return olds, news

    def measured_as(self, metric: str) -> str:
        """The metric's own name, unless the runs name a stand-in for it."""
        return next(
            (one.stand_ins[metric] for pair in self.samples for one in pair if metric in one.stand_ins),
            metric,
        )

    @property
    def _is_last(self) -> bool:
        return len(self.samples) >= self.max_pairs

    def _add(self, pair: Pair) -> None:
        base, head = pair
        if "lost" in (base.status, head.status):
            self.lost.append(base if base.status == "lost" else head)
        elif not head.ran:
            self.not_run = self._unjudged(None, f"not run on the head: {head.reason}")
        elif base.ran or (base.status == "absent" and head.status == "failed"):
            self.samples.append(pair)
        elif base.status == "absent" and not head.skipped:
            self.not_run = self._new(None, "it is new, and passed on the head")
        elif base.status == "absent":
            self.not_run = self._unjudged(None, f"it is new, and skipped {', '.join(head.skipped)}")
        else:
            self.not_run = self._unjudged(None, f"not run on the base: {base.reason}")

    def _is_decided(self) -> bool:
        rows = self.rows()
        waiting = [row for row in rows if row.wants_more]
        if not any(row.verdict == "worse" and not self.is_accepted(row) for row in rows):
            return not waiting
        # The test has failed. Only a metric that seems to have changed too is worth many more pairs.
        if len(self.samples) < SETTLED_AFTER:
            return all(row.estimate.is_within_margin for row in waiting)
        return all(abs(row.estimate.change or 0) < (row.estimate.margin or 0) for row in waiting)

    def _rules(self) -> dict[str, MetricRule]:
        """The base's rules come first, so that a change cannot loosen the rule that it is judged by."""
        rules: dict[str, MetricRule] = {}
        for sample in [pair.base for pair in self.samples] + [pair.head for pair in self.samples]:
            for name, rule in sample.rules.items():
                if name not in rules and (directed := _with_direction(rule)):
                    rules[name] = directed
        if self.only is None:
            return rules
        return {name: rules[name] for name in map(self.measured_as, self.only) if name in rules}

    def _metric_rows(self) -> list[Row]:
        if not any(pair.base.ran for pair in self.samples):
            return []
        rules = self._rules()
        values = {name: self.values(name, rule.unit) for name, rule in rules.items()}
        coins = 1 + sum(is_coin_like(base, head) for base, head in values.values())
        if not self._is_last:
            coins *= self.tests
        return [
            self._gap_in(name, has_pairs=bool(values[name][0]))
            or self._metric_row(name, rule, *values[name], len(rules) * self.tests * self.caution, coins)
            for name, rule in rules.items()
        ]

    def _gap_in(self, name: str, *, has_pairs: bool) -> Row | None:
        """The row of a metric that is NaN, or that no pair has on both sides."""
        base_nans = sum(pair.base.is_nan(name) for pair in self.samples)
        head_nans = sum(pair.head.is_nan(name) for pair in self.samples)
        if head_nans > base_nans or (base_nans and not has_pairs):
            if not any(name in pair.head.metrics for pair in self.samples):
                return self._unjudged(name, "not measured on the head")
            return self._failure_row(name, "is NaN or infinite", base_nans, head_nans)
        if has_pairs:
            return None
        if not any(name in pair.base.metrics for pair in self.samples):
            return self._new(name, "not measured on the base")
        has_both = any(name in pair.base.metrics and name in pair.head.metrics for pair in self.samples)
        return self._unjudged(name, "its unit changed" if has_both else "not measured on the head")

    def _metric_row(
        self, name: str, rule: MetricRule, base: list[float], head: list[float], metrics: int, coins: int
    ) -> Row:
        assert rule.direction
        floors = [pair.base.floors[name] for pair in self.samples if name in pair.base.floors]
        estimate = paired_test(
            base,
            head,
            rule.direction,
            self.margins.get(name, rule.min_change),
            metrics=metrics,
            coins=coins,
            floor=fmean(floors) if floors else None,
            is_last=self._is_last,
        )
        typical = fmean if floors or not median(base) else median
        row = Row(name, estimate, len(base), typical(base), typical(head), rule.unit, rule.direction)
        row = replace(row, is_constant=len(base) > 1 and len(set(base)) == len(set(head)) == 1)
        if row.verdict == "worse":
            return row
        base_gaps = sum(pair.base.value(name, rule.unit) is None for pair in self.samples)
        head_gaps = sum(pair.head.value(name, rule.unit) is None for pair in self.samples)
        if head_gaps > base_gaps:
            runs = phrasing.count(len(self.samples), "run")
            return doubted(row, f"not measured in {head_gaps} of {runs} of the head")
        if row.pairs < MIN_PAIRS:
            return replace(doubted(row, f"a verdict takes {MIN_PAIRS} pairs"), wants_more=True)
        if row.verdict == "better" and self._is_random_play_higher(name):
            return doubted(row, RANDOM_PLAY_ROSE)
        return replace(row, wants_more=row.verdict == "undecided" and not self._is_hopeless(estimate))

    def _is_random_play_higher(self, name: str) -> bool:
        """Of a metric that has risen: either it is random play's score, or its floor rose too."""
        if all(name in sample.random_play for sample in self.samples[0]):
            return True
        pairs = [pair for pair in self.samples if name in pair.base.floors and name in pair.head.floors]
        base, head = [pair.base.floors[name] for pair in pairs], [pair.head.floors[name] for pair in pairs]
        return bool(pairs) and paired_test(base, head, "higher", is_last=True).verdict == "better"

    def _is_hopeless(self, estimate: Estimate) -> bool:
        """Even the last pair would leave the interval far wider than both the margin and the change."""
        if len(self.samples) < HOPELESS_AFTER or estimate.low is None or estimate.high is None:
            return False
        if estimate.far_losses:
            return False  # a few more of those would decide it
        final_width = (estimate.high - estimate.low) / 2 * (len(self.samples) / self.max_pairs) ** 0.5
        return final_width > 2 * max(estimate.margin or 0, abs(estimate.change or 0))

    def _status_rows(self, *, is_only_row: bool) -> Iterator[Row]:
        count = len(self.samples)
        base = [pair.base for pair in self.samples if pair.base.status == "failed"]
        head = [pair.head for pair in self.samples if pair.head.status == "failed"]
        if base or head:
            row = self._failure_row(None, "fails", len(base), len(head))
            note = row.note if self.samples[0].base.ran else "it is new, and fails"
            yield replace(row, note=f"{note}: {(head or base)[-1].reason}")
        elif is_only_row:
            unseen = unseen_share(count)
            is_same = unseen <= MAX_UNSEEN or self._is_last
            estimate = Estimate("same" if is_same else "undecided", unseen=unseen)
            note = "it passes on both sides, and has no metric with a direction"
            yield Row(None, estimate, count, note=note, wants_more=not is_same)
        if skipped := sorted({part for pair in self.samples for one in pair for part in one.skipped}):
            yield self._unjudged(None, f"it skipped {', '.join(skipped)}")

    def _failure_row(self, metric: str | None, what: str, base: int, head: int) -> Row:
        """Failures pass for noise only if the head has no more of them than the base, and also passes."""
        count = len(self.samples)
        verdict = failure_test(base, head, count, is_last=self._is_last)
        is_open = verdict == "undecided"
        return Row(
            metric,
            Estimate(verdict),
            count,
            note=f"it {what} in {head} of {phrasing.count(count, 'run')} of the head, and {base} of the base",
            wants_more=is_open and (head > base or (head < count and unseen_share(count) > MAX_UNSEEN)),
            unjudged=is_open and (head > base or head == count),
        )

    def _unjudged(self, metric: str | None, note: str) -> Row:
        return doubted(self._new(metric, note), note)

    def _new(self, metric: str | None, note: str) -> Row:
        return Row(metric, Estimate("undecided"), len(self.samples), note=note)


def _with_direction(rule: MetricRule) -> MetricRule | None:
    """A bound on one side says which way is better, too."""
    if rule.direction:
        return rule
    if (rule.min is None) == (rule.max is None):
        return None
    return rule.model_copy(update={"direction": "higher" if rule.max is None else "lower"})

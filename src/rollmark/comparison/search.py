"""Finds the commit behind a drop or a failure, from noisy runs. What a run is, its caller says.

It reproduces the change between the two ends, searches, and verifies its suspect against the suspect's parent
on fresh runs. The search keeps the odds of each commit and always halves them, so a misleading run is
outvoted by later ones, where a plain bisection would never recover.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise
from statistics import fmean, median, stdev

from rollmark.comparison.paired import MAX_PAIRS
from rollmark.comparison.pairs import Finding, Pairs, Sample, Side, value_of
from rollmark.history.record import BisectEnd, MetricRule
from rollmark.phrasing import count

CERTAINTY = 0.97  # for a suspect to be verified
MAX_EVIDENCE = math.log(200)  # of one step, since any run may have been disturbed
MAX_SUSPECTS = 3
LUCK = 0.0001  # the chance with which a parent that has the failure may pass every run
PATIENCE = 18  # pairs; a failure in one run of five then shows 98% of the time
TRIES = 2  # before a commit is skipped
# A commit counts as bad from a little under half of the drop, so that two equal steps lead to the first.
THRESHOLD = 0.45

Evidence = Callable[[str], float | None]  # log odds that a commit is bad, or None if it cannot run


@dataclass
class Search:
    """`commits` is a line of first parents: the first is older than the change, and the last has it."""

    commits: Sequence[str]
    good: str  # the end that the change is measured from; mostly the first of `commits`
    measure: Callable[[str], Sample]
    metric: str | None = None  # None looks for a failure, or else for the worst metric
    max_pairs: int = MAX_PAIRS
    rng: random.Random = field(default_factory=random.Random)
    tell: Callable[[str], None] = lambda _: None
    seeks_failure: bool = False  # and no metric

    end: BisectEnd = "unverified"
    reproduction: Pairs = field(default_factory=Pairs)
    drop: Finding | None = None  # between the two ends
    step: Finding | None = None  # between the culprit and its parent
    suspects: Sequence[str] = ()  # oldest first; one, if it was found
    skipped: set[str] = field(default_factory=set)

    def run(self) -> None:
        self.tell("reproducing it between the two ends")
        patience = PATIENCE if self.metric is None else 0
        self.reproduction = self._pairs(
            self.good, self.commits[-1], self.metric, None, patience, not self.seeks_failure
        )
        self.drop = drop = next(iter(self.reproduction.findings()), None)
        is_unfit = self.reproduction.gave_up or any(
            old.status == "unfit" for old, _ in self.reproduction.samples
        )
        if (
            drop is None
            or is_unfit
            or (self.metric and drop.base is None and drop.estimate.verdict != "worse")
        ):
            self.end = "cannot_run"
            return
        if drop.estimate.verdict != "worse":
            self.end = "not_reproduced"
            return
        self.metric = drop.metric
        evidence = self._evidence_of_failure() if drop.base is None else self._evidence_of_drop(drop)
        odds = [-math.inf] + [0.0] * (len(self.commits) - 1)  # logarithms; that the change came with each
        for _ in range(MAX_SUSPECTS):
            first, last = self._narrow(odds, evidence)
            self.suspects = self.commits[first : last + 1]
            if first < last:
                self.end = "skipped" if self.skipped.issuperset(self.suspects[:-1]) else "unverified"
                return
            if self._verify(first, drop):
                self.end = "found"
                return
            if len(self.commits) == 2:
                break
            odds[first] -= 2 * MAX_EVIDENCE
        self.suspects = self.commits[1:]

    def _narrow(self, odds: list[float], evidence: Evidence) -> tuple[int, int]:
        """The first and last of the commits that may be the culprit."""
        steps_left = self.max_pairs + 12 * len(odds).bit_length()
        while True:
            weights = [math.exp(one - max(odds)) for one in odds]
            is_bad = [total / sum(weights) for total in accumulate(weights)]
            runnable = [n for n, commit in enumerate(self.commits) if commit not in self.skipped]
            # Commits between two that can run cannot be told apart.
            spans = {(a + 1, b): is_bad[b] - is_bad[a] for a, b in pairwise(runnable)}
            if spans[best := max(spans, key=spans.__getitem__)] >= CERTAINTY:
                return best
            if (steps_left := steps_left - 1) < 0:
                first, last = (next(n for n, p in enumerate(is_bad) if p >= share) for share in (0.02, 0.98))
                return first, last
            middle = min(runnable[1:-1], key=lambda n: abs(is_bad[n] - 0.5))
            left = sum(0.01 < p < 0.99 for p in is_bad) + 1
            self.tell(f"trying {self.commits[middle][:8]}, with {count(left, 'suspect')} left")
            tries = (evidence(self.commits[middle]) for _ in range(TRIES))
            if (weight := next((one for one in tries if one is not None), None)) is None:
                self.skipped.add(self.commits[middle])
                self.tell(f"skipping {self.commits[middle][:8]}, which cannot be measured")
                continue
            for n in range(middle + 1):
                odds[n] += max(-MAX_EVIDENCE, min(weight, MAX_EVIDENCE))

    def _evidence_of_drop(self, drop: Finding) -> Evidence:
        metric, rule = drop.metric or "", MetricRule(unit=drop.unit)
        values = [[value_of(one, metric, rule) for one in pair] for pair in self.reproduction.samples]
        pairs = [(old, new) for old, new in values if old is not None and new is not None]
        size = median(new - old for old, new in pairs) or fmean(new - old for old, new in pairs)
        noise = stdev(max(-0.5, min((new - old) / size, 2.5)) for old, new in pairs)  # less for outliers
        is_exact = len({old for old, _ in pairs}) == 1

        def evidence(commit: str) -> float | None:
            # Beside a fresh run of the good end, since a machine's speed wanders while the search goes on.
            order = [commit] if is_exact else self.rng.sample([self.good, commit], 2)
            got = {self.good: drop.base} | {one: value_of(self.measure(one), metric, rule) for one in order}
            old, new = got[self.good], got[commit]
            if old is None or new is None:
                return None
            # Few pairs understate the noise, and a run beyond either level says no more than one at it.
            share = max(-0.25, min((new - old) / size, 1.25))
            return (share - THRESHOLD) / max(1.5 * noise**2, 0.01)

        return evidence

    def _evidence_of_failure(self) -> Evidence:
        samples = self.reproduction.samples
        ways = {bad.failure for _, bad in samples if self._is_bad(bad)}
        counts = Counter(side for pair in samples for side in (0, 1) if self._is_bad(pair[side]))
        good, bad = ((counts[side] + 0.1) / (len(samples) + 0.5) for side in (0, 1))

        def evidence(commit: str) -> float | None:
            sample = self.measure(commit)
            # A commit that breaks in another way says nothing of the failure that is sought.
            if sample.status in ("unfit", "lost") or (sample.failure and sample.failure not in ways):
                return None
            return math.log(bad / good if self._is_bad(sample) else (1 - bad) / (1 - good))

        return evidence

    def _is_bad(self, sample: Sample) -> bool:
        return (
            sample.status == "failed" if self.metric is None else sample.metrics.get(self.metric, 0) is None
        )

    def _verify(self, place: int, drop: Finding) -> bool:
        parent, suspect = self.commits[place - 1 : place + 1]
        self.tell(f"verifying {suspect[:8]} against its parent")
        # A commit that explains under a third of the drop is not its cause.
        margin = abs(drop.estimate.change) / 3 if drop.estimate.change else None
        patience = PATIENCE if drop.base is None else 0
        pairs = self._pairs(parent, suspect, drop.metric, margin, patience, metrics=drop.metric is not None)
        self.step = next((one for one in pairs.findings() if one.metric == drop.metric), None)
        if self.step is None or self.step.estimate.verdict != "worse":
            return False
        if any(old.status == "unfit" for old, _ in pairs.samples):
            return False
        if drop.base is None:
            return self._is_sound(parent, pairs)
        return abs(self.step.estimate.change or math.inf) >= (margin or 0)

    def _is_sound(self, parent: str, pairs: Pairs) -> bool:
        """A flaky parent may pass a few times by luck, so it runs until luck is no explanation."""
        if any(self._is_bad(old) for old, _ in self.reproduction.samples):
            return True  # nothing here passes every time, so the paired test has said all there is
        known_bad = [new for _, new in (*self.reproduction.samples, *pairs.samples)]
        passes = (sum(not self._is_bad(one) for one in known_bad) + 2) / (len(known_bad) + 4)
        more = min(math.ceil(math.log(LUCK, passes)), self.max_pairs) - len(pairs.samples)
        runs = chain((old for old, _ in pairs.samples), (self.measure(parent) for _ in range(more)))
        return not any(map(self._is_bad, runs))

    def _pairs(
        self,
        base: str,
        head: str,
        metric: str | None,
        margin: float | None = None,
        patience: int = 0,
        metrics: bool = True,
    ) -> Pairs:
        def side(commit: str) -> Side:
            return lambda _: self.measure(commit) if metrics else _without_metrics(self.measure(commit))

        pairs = Pairs(self.max_pairs, None if metric is None else (metric,), margin, patience=patience)
        for _ in pairs.run(side(base), side(head), self.rng):
            pass
        return pairs


def _without_metrics(sample: Sample) -> Sample:
    return Sample(sample.status, reason=sample.reason, failure=sample.failure)

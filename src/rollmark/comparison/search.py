"""Finds the commit behind a drop or a failure, from noisy runs. What a run is, its caller says.

It reproduces the change between the two ends, searches, and verifies its suspect against the suspect's parent
on fresh runs. The search keeps the odds of each commit and always halves them, so a misleading run is
outvoted by later ones, where a plain bisection would never recover.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median, stdev

import numpy as np
from numpy.typing import NDArray

from rollmark.comparison.pace import Pace
from rollmark.comparison.paired import MAX_PAIRS
from rollmark.comparison.pairs import Pairs, Sample
from rollmark.comparison.rows import Row
from rollmark.history.record import BisectEnd

CERTAINTY = 0.97  # for a suspect to be verified
MAX_EVIDENCE = math.log(200)  # of one step, since any run may have been disturbed
MAX_SUSPECTS = 3
LUCK = 0.0001  # the chance with which a parent that has the failure may pass every run
TRIES = 2  # before a commit is skipped
# A commit counts as bad from a little under half of the drop, so that two equal steps lead to the first.
THRESHOLD = 0.45

LogOdds = Callable[[str], float | None]  # log odds that a commit is bad, or None if it cannot run


@dataclass
class Search:
    """`commits` is a line of first parents: the first is older than the change, and the last has it."""

    commits: Sequence[str]
    good: str  # the end that the change is measured from; mostly the first of `commits`
    measure: Callable[[str, int], Sample]  # given a commit and a pair's number
    metric: str | None = None  # None looks for a failure, or else for the worst metric
    max_pairs: int = MAX_PAIRS
    rng: random.Random = field(default_factory=random.Random)
    tell: Callable[[str], None] = lambda _: None
    seeks_failure: bool = False  # and no metric

    end: BisectEnd = "unverified"
    reproduction: Pairs = field(default_factory=Pairs)
    drop: Row | None = None  # between the two ends
    step: Row | None = None  # between the culprit and its parent
    suspects: Sequence[str] = ()  # oldest first; one, if it was found
    skipped: set[str] = field(default_factory=set)
    _pairs_used: int = 0  # no number is used twice, since a seed that is run again is no fresh evidence

    def run(self) -> None:
        self._pace = Pace()
        self.tell("reproducing it between the two ends")
        measure = self._status_only if self.seeks_failure else self.measure
        self.reproduction = self._compare(self.good, self.commits[-1], measure, self.metric)
        self.drop = drop = next(iter(self.reproduction.rows()), None)
        if drop is None or not _both_ran(self.reproduction):
            self.end = "cannot_run"
        elif drop.verdict == "worse":
            self.metric = drop.metric
            self._find(drop)
        elif self.metric and drop.base is None:
            self.end = "cannot_run"
        else:
            self.end = "not_reproduced"

    def _find(self, drop: Row) -> None:
        evidence = self._evidence_of_failure() if drop.base is None else self._evidence_of_drop(drop)
        log_odds = np.zeros(len(self.commits))  # that the change came with each commit
        log_odds[0] = -math.inf
        for _ in range(MAX_SUSPECTS):
            first, last = self._narrow(log_odds, evidence)
            self.suspects = self.commits[first : last + 1]
            if first < last:
                self.end = "skipped" if self.skipped.issuperset(self.suspects[:-1]) else "unverified"
                return
            if self._verify(first, drop):
                self.end = "found"
                return
            if len(self.commits) == 2:
                break
            log_odds[first] -= 2 * MAX_EVIDENCE
        self.suspects = self.commits[1:]

    def _narrow(self, log_odds: NDArray[np.float64], evidence: LogOdds) -> tuple[int, int]:
        """The first and last of the commits that may be the culprit."""
        steps_left = self.max_pairs + 12 * len(log_odds).bit_length()
        while True:
            weights = np.exp(log_odds - log_odds.max())
            chance_bad = weights.cumsum() / weights.sum()  # that each commit has the change
            runnable = np.flatnonzero([commit not in self.skipped for commit in self.commits])
            # Commits between two that can run cannot be told apart.
            spans = np.diff(chance_bad[runnable])
            if spans[best := spans.argmax()] >= CERTAINTY:
                return int(runnable[best]) + 1, int(runnable[best + 1])
            if not steps_left:
                first, last = np.searchsorted(chance_bad, [0.02, 0.98])
                return int(first), int(last)
            steps_left -= 1
            inner = runnable[1:-1]
            middle = inner[np.abs(chance_bad[inner] - 0.5).argmin()]
            left = int(np.count_nonzero((chance_bad > 0.01) & (chance_bad < 0.99))) + 1
            self.tell(self._pace.trying(self.commits[middle], left))
            log_odds[: middle + 1] += self._weigh(self.commits[middle], evidence)

    def _weigh(self, commit: str, evidence: LogOdds) -> float:
        for _ in range(TRIES):
            if (weight := evidence(commit)) is not None:
                return max(-MAX_EVIDENCE, min(weight, MAX_EVIDENCE))
        self.skipped.add(commit)
        self.tell(f"skipping {commit[:8]}, which cannot be measured")
        return 0

    def _evidence_of_drop(self, drop: Row) -> LogOdds:
        metric = drop.metric or ""
        olds, news = self.reproduction.values(metric, drop.unit)
        changes = [new - old for old, new in zip(olds, news, strict=True)]
        size = median(changes) or fmean(changes)
        noise = stdev(max(-0.5, min(change / size, 2.5)) for change in changes)  # less for outliers
        is_good_constant = len(set(olds)) == 1
        # A drop that spares some seeds may spare this one, so a run at the good level proves little.
        spared = sum(change / size < THRESHOLD for change in changes) / len(changes)

        def evidence(commit: str) -> float | None:
            # Beside a fresh run of the good end, since a machine's speed wanders while the search goes on.
            number = self._fresh_number()
            order = [commit] if is_good_constant else self.rng.sample([self.good, commit], 2)
            values = {one: self._unless_crashed(one, number).value(metric, drop.unit) for one in order}
            old, new = values.get(self.good, drop.base), values[commit]
            if old is None or new is None:
                return None
            # Few pairs understate the noise, and a run beyond either level says no more than one at it.
            share = max(-0.25, min((new - old) / size, 1.25))
            weight = (share - THRESHOLD) / max(1.5 * noise**2, 0.01)
            return max(weight, math.log(spared)) if spared else weight

        return evidence

    def _evidence_of_failure(self) -> LogOdds:
        pairs = self.reproduction.samples
        ways = {pair.head.failure for pair in pairs if self._is_bad(pair.head)}
        rate_if_good = (sum(self._is_bad(pair.base) for pair in pairs) + 0.1) / (len(pairs) + 0.5)
        rate_if_bad = (sum(self._is_bad(pair.head) for pair in pairs) + 0.1) / (len(pairs) + 0.5)

        def evidence(commit: str) -> float | None:
            sample = self.measure(commit, self._fresh_number())
            # A commit that breaks in another way says nothing of the failure that is sought.
            if not sample.ran or (sample.failure and sample.failure not in ways):
                return None
            if self._is_bad(sample):
                return math.log(rate_if_bad / rate_if_good)
            return math.log((1 - rate_if_bad) / (1 - rate_if_good))

        return evidence

    def _is_bad(self, sample: Sample) -> bool:
        return sample.status == "failed" if self.metric is None else sample.is_nan(self.metric)

    def _verify(self, place: int, drop: Row) -> bool:
        parent, suspect = self.commits[place - 1 : place + 1]
        self.tell(f"verifying {suspect[:8]} against its parent")
        # A commit that explains under a third of the drop is not its cause.
        margin = abs(drop.estimate.change) / 3 if drop.estimate.change else None
        measure = self._status_only if drop.metric is None else self._unless_crashed
        pairs = self._compare(parent, suspect, measure, drop.metric, margin)
        self.step = next((row for row in pairs.rows() if row.metric == drop.metric), None)
        if self.step is None or self.step.verdict != "worse" or not _both_ran(pairs):
            return False
        if drop.base is None:
            return self._is_sound(parent, pairs)
        return abs(self.step.estimate.change or math.inf) >= (margin or 0)

    def _is_sound(self, parent: str, verification: Pairs) -> bool:
        """A flaky parent may pass a few times by luck, so it runs until luck is no explanation."""
        if any(self._is_bad(pair.base) for pair in self.reproduction.samples):
            return True  # nothing here passes every time, so the paired test has said all there is
        if any(self._is_bad(pair.base) for pair in verification.samples):
            return False
        known_bad = [pair.head for pair in (*self.reproduction.samples, *verification.samples)]
        pass_rate = (sum(not self._is_bad(one) for one in known_bad) + 2) / (len(known_bad) + 4)
        more = min(math.ceil(math.log(LUCK, pass_rate)), self.max_pairs) - len(verification.samples)
        return not any(self._is_bad(self.measure(parent, self._fresh_number())) for _ in range(more))

    def _compare(
        self,
        base: str,
        head: str,
        measure: Callable[[str, int], Sample],
        metric: str | None,
        margin: float | None = None,
    ) -> Pairs:
        pairs, first = Pairs(self.max_pairs), self._pairs_used
        if metric is not None:
            pairs = Pairs(self.max_pairs, (metric,), {metric: margin} if margin else {})
        for done in pairs.run(
            lambda number: measure(base, first + number),
            lambda number: measure(head, first + number),
            self.rng,
        ):
            self._pairs_used = first + done
        return pairs

    def _fresh_number(self) -> int:
        self._pairs_used += 1
        return self._pairs_used - 1

    def _status_only(self, commit: str, number: int) -> Sample:
        return replace(self.measure(commit, number), metrics={}, rules={})

    def _unless_crashed(self, commit: str, number: int) -> Sample:
        """A crash leaves partial numbers. But a script may fail for the drop, as the bad end always does."""
        sample = self.measure(commit, number)
        if sample.crashed and any(pair.head.failure != sample.failure for pair in self.reproduction.samples):
            return replace(sample, metrics={})
        return sample


def _both_ran(pairs: Pairs) -> bool:
    return not pairs.gave_up and all(pair.base.ran for pair in pairs.samples)

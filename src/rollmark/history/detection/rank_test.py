"""Finds a step in hindsight, by the Mann-Whitney test at every place where it could have begun.

It needs no estimate of the noise, which a few scattered runs give badly.
"""

import math
from collections.abc import Iterable


class RankTest:
    """Higher is better. A step can begin no earlier than at run number `earliest`, counted from 0."""

    def __init__(self, values: Iterable[float], earliest: int) -> None:
        self.values: list[float] = []
        self.earliest = earliest
        self._lead: list[int] = []  # for each split: pairs won by the runs before it, less those lost
        for value in values:
            self.add(value)

    def add(self, value: float) -> None:
        self._lead.append(0)
        won = 0
        for split, earlier in enumerate(self.values, 1):
            won += (earlier > value) - (earlier < value)
            self._lead[split] += won
        self.values.append(value)

    def clearest_drop(self, min_runs: int) -> tuple[float, int]:
        """The highest z-score of a drop that has lasted `min_runs`, and the split that has it."""
        count = len(self.values)
        scores = [
            (self._lead[split] / math.sqrt(split * (count - split) * (count + 1) / 3), split)
            for split in range(self.earliest, count - min_runs + 1)
        ]
        return max(scores, default=(0.0, count))

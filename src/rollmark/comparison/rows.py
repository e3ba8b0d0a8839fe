"""The rows of a comparison, and which of them fail it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rollmark.comparison.paired import Estimate
from rollmark.history.record import Record
from rollmark.metrics import Direction
from rollmark.phrasing import count

RANDOM_PLAY_ROSE = "random play scores more, so the env may now pay for the wrong thing"


@dataclass(frozen=True)
class Row:
    """The verdict on one metric or, with None for it, on whether the test passes."""

    metric: str | None
    estimate: Estimate
    pairs: int
    base: float | None = None  # typical values, in `unit`
    head: float | None = None
    unit: str | None = None
    direction: Direction | None = None
    note: str | None = None
    is_constant: bool = False  # each side gave one value in every run
    wants_more: bool = False  # further pairs could decide it
    unjudged: bool = False  # undecided, and neither for noise nor for being new
    accepted: bool = False  # its author says that the change is meant

    @property
    def verdict(self) -> str:
        return self.estimate.verdict

    @property
    def fails(self) -> bool:
        return (self.verdict == "worse" or self.unjudged) and not self.accepted

    @property
    def loss(self) -> float:
        """As a share, and negative for a gain. One that has no size counts as the largest."""
        if self.estimate.change is None:
            return math.inf
        return self.estimate.change if self.direction == "lower" else -self.estimate.change

    @property
    def rank(self) -> tuple[int, bool, float]:
        """Sorts the worst first."""
        return ("worse", "undecided", "better", "same").index(self.verdict), not self.unjudged, -self.loss

    def noise_note(self) -> str:
        """Why noise left it undecided."""
        reach, unseen, pairs = self.estimate.reach, self.estimate.unseen, count(self.pairs, "pair")
        if unseen is not None:
            return f"most runs agree, but {pairs} could have missed a loss in {unseen:.0%} of them"
        if reach is None or (self.direction == "higher" and reach > 0.995):
            return f"too noisy to say; {pairs} could not have shown a loss of any size"
        margin = f"{100 * (self.estimate.margin or 0):.3g}%"
        return (
            f"too noisy to say; {pairs} could have shown a change of {reach:.0%}, and the margin is {margin}"
        )


@dataclass(frozen=True)
class Compared:
    """One test."""

    test: str
    rows: list[Row]
    pairs: int = 0
    notes: Sequence[str] = ()
    is_lost: bool = False  # to the infrastructure
    records: Sequence[Record] = ()
    seconds_left: float = 0  # while it goes on: until the last pair, at the pace so far


def doubted(row: Row, cause: str) -> Row:
    """The row, with its verdict withheld for a cause that is not noise."""
    estimate = replace(row.estimate, verdict="undecided", unseen=None)
    return replace(row, estimate=estimate, note=cause, wants_more=False, unjudged=True)


def worst_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.rank)


def passes(results: Sequence[Compared], *, strict: bool) -> bool:
    rows = [row for one in results for row in one.rows if not row.accepted]
    return not any(row.fails or (strict and row.verdict == "undecided") for row in rows)

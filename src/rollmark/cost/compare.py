"""`rollmark compare --env`: the cost of an env's episodes at a head, against a base."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from rollmark.comparison.checkout_watch import CheckoutWatch
from rollmark.comparison.paired import Estimate, is_look
from rollmark.comparison.rows import Compared, Row, worst_first
from rollmark.cost.judging import CPU_TIME, WAITING, alike, fault_row, memory_row, time_rows, unjudged
from rollmark.cost.measuring import Measurer, TimedPair
from rollmark.cost.process import SideFailed
from rollmark.cost.scripts import golden_scripts, record_workload
from rollmark.cost.sides import NotComparable, Sides, require_own_code
from rollmark.phrasing import amount, count, some
from rollmark.rollout.policies import Policy

_SERVED = (
    "the env runs as a server, so its time includes the socket's, no function can be named, "
    "and a leak shows only from 16 KB an episode"
)


@dataclass
class CostComparer:
    sides: Sides
    policy: Policy
    max_pairs: int
    on_pair: Callable[[Compared], None] = lambda _: None

    def __post_init__(self) -> None:
        self.name = self.sides.spec.name
        self._golden = golden_scripts(self.sides.file)

    def compare(self, base: str, head: str | None, *, explains: bool = True) -> Compared:
        """With `explains`, a slower env is also profiled."""
        with ExitStack() as stack:
            try:
                old, new = (stack.enter_context(self.sides.at(commit)) for commit in (base, head))
                workload = record_workload(old, self.policy, self._golden)
                require_own_code(old, new, workload.installed_modules)
                compared = self._measure(Measurer(old, new, workload.scripts), explains)
                return replace(compared, notes=[*compared.notes, *workload.notes])
            except NotComparable as error:
                row = unjudged(None, str(error))
            except SideFailed as error:
                if error.side is old:
                    row = unjudged(None, f"the base cannot be played: {error}")
                else:
                    row = Row(None, Estimate("worse"), 0, note=f"the head cannot be played: {error}")
        return Compared(self.name, [row])

    def _measure(self, measurer: Measurer, explains: bool) -> Compared:
        pairs, rows = self._time(measurer)
        if faults := fault_row(pairs):
            rows.append(faults)
        rows.append(memory_row(*measurer.memory_growth()))
        notes = []
        slower = {row.metric for row in rows if row.verdict == "worse"} & {CPU_TIME, WAITING}
        if slower and explains:
            for name, seconds in measurer.slower_functions(with_waiting=WAITING in slower):
                notes.append(f"slower: {name}, by {amount(1000 * seconds, 'ms')} an episode under a profiler")
        if unlike := sum(len(pair.base) - len(alike(pair)) for pair in pairs):
            played = count(sum(len(pair.base) for pair in pairs), "episode")
            notes.append(f"{unlike:,} of {played} failed or ended otherwise on one side, and were left out")
        if not pairs[0].is_embedded:
            notes.append(_SERVED)
        return Compared(self.name, worst_first(rows), len(pairs), notes)

    def _time(self, measurer: Measurer) -> tuple[list[TimedPair], list[Row]]:
        pairs: list[TimedPair] = []
        with closing(CheckoutWatch(self.sides.checkout, [self.sides.not_code])) as watch:
            while True:
                pairs.append(_pair_on_own_files(measurer, watch))
                is_last = len(pairs) >= self.max_pairs
                if is_last or is_look(len(pairs)):
                    rows = time_rows(pairs, is_last=is_last)
                    if is_last or all(row.unjudged or row.verdict != "undecided" for row in rows):
                        return pairs, rows
                    self.on_pair(Compared(self.name, rows, len(pairs)))


def _pair_on_own_files(measurer: Measurer, watch: CheckoutWatch) -> TimedPair:
    """An editor may read the checkout too, but not during every attempt."""
    for _ in range(3):
        pair = measurer.time_pair()
        if not (files := watch.files_read()):
            return pair
    raise NotComparable(
        f"a side read {some(files, most=3)} in the checkout, and not in its own copy; use relative paths"
    )

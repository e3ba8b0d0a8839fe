"""`rollmark compare --env`: the cost and the behaviour of an env's episodes at a head, against a base."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from rollmark.comparison.accepting import is_accepted
from rollmark.comparison.checkout_watch import CheckoutWatch
from rollmark.comparison.paired import Estimate, is_look
from rollmark.comparison.rows import Compared, Row, worst_first
from rollmark.cost import judging
from rollmark.cost.behaviour import SideName, compare_behaviour
from rollmark.cost.leaks import find_leak
from rollmark.cost.measuring import Measurer, TimedPair
from rollmark.cost.player import Observed
from rollmark.cost.process import Side, SideFailed
from rollmark.cost.scripts import Workload, golden_scripts, record_workload
from rollmark.cost.sides import NotComparable, Sides
from rollmark.cost.survey import Survey, observe_again, survey
from rollmark.phrasing import amount, count, some
from rollmark.rollout.policies import Policy

_SERVED = (
    "the env runs as a server, so its time includes the socket's, no function or unreached line can be "
    "named, and a leak shows only from 16 KB an episode"
)


@dataclass
class CostComparer:
    sides: Sides
    policy: Policy
    max_pairs: int
    accepted: Sequence[str] = ()  # see comparison/accepting.py
    must_behave_alike: bool = False
    on_pair: Callable[[Compared], None] = lambda _: None

    @property
    def name(self) -> str:
        return self.sides.spec.name

    def compare(self, base: str, head: str | None, *, explains: bool = True) -> Compared:
        """With `explains`, behaviour is compared too, and a slower env is profiled."""
        with ExitStack() as stack:
            try:
                old, new = (stack.enter_context(self.sides.at(commit)) for commit in (base, head))
                compared = self._measure(old, new, explains)
            except NotComparable as error:
                compared = Compared(self.name, [judging.unjudged(None, str(error))])
            except SideFailed as error:
                if error.side is old:
                    row = judging.unjudged(None, f"the base cannot be played: {error}")
                else:
                    row = Row(None, Estimate("worse"), 0, note=f"the head cannot be played: {error}")
                compared = Compared(self.name, [row])
        rows = [replace(row, accepted=self._is_accepted(row)) for row in compared.rows]
        return replace(compared, rows=worst_first(rows))

    def _measure(self, base: Side, head: Side, explains: bool) -> Compared:
        # The base's golden episodes count too, so that a change cannot drop the one that would show it.
        workload = record_workload(base, self.policy, golden_scripts([base.spec_file, self.sides.file]))
        surveyed = survey(base, head, workload.scripts)
        scripts, weights = workload.scripts[: len(surveyed.base)], workload.weights[: len(surveyed.base)]
        measurer = Measurer(base, head, scripts, weights, surveyed.timings)
        pairs, rows = self._time(measurer)
        slower = {row.metric for row in rows if row.verdict == "worse"}
        rows += filter(None, [judging.fault_row(surveyed.timings), judging.start_row(pairs)])
        rows.append(find_leak(base, head, scripts))

        notes = []
        if explains:
            rows.append(self._behaviour_row(base, head, workload, surveyed))
        if explains and slower:
            for name, seconds in measurer.slower_functions(with_waiting=judging.WAITING in slower):
                notes.append(f"slower: {name}, by {amount(1000 * seconds, 'ms')} an episode under a profiler")
        if unlike := sum(not judging.ended_alike(*timings) for timings in surveyed.timings):
            played = count(len(scripts), "episode")
            notes.append(f"{unlike:,} of {played} ended otherwise on one side, and were not timed")
        if not surveyed.is_embedded:
            notes.append(_SERVED)
        return Compared(self.name, rows, len(pairs), [*notes, workload.note])

    def _time(self, measurer: Measurer) -> tuple[list[TimedPair], list[Row]]:
        pairs: list[TimedPair] = []
        began = time.monotonic()
        with closing(CheckoutWatch(self.sides.checkout, [self.sides.not_code])) as watch:
            while True:
                pairs.append(_pair_on_own_files(measurer, watch))
                is_last = len(pairs) >= self.max_pairs
                if is_last or is_look(len(pairs)):
                    rows = judging.time_rows(pairs, is_last=is_last)
                    has_failed = any(row.verdict == "worse" and not self._is_accepted(row) for row in rows)
                    if is_last or has_failed or all(map(judging.is_settled, rows)):
                        return pairs, rows
                    left = (time.monotonic() - began) / len(pairs) * (self.max_pairs - len(pairs))
                    self.on_pair(Compared(self.name, rows, len(pairs), seconds_left=left))

    def _behaviour_row(self, base: Side, head: Side, workload: Workload, surveyed: Survey) -> Row:
        scripts = workload.scripts[: len(surveyed.base)]

        def play_again(name: SideName) -> list[Observed]:
            return observe_again(base if name == "base" else head, scripts)

        found = compare_behaviour(scripts, surveyed.base, surveyed.head, play_again, base.spec.score.source)
        gaps = []
        if surveyed.unreached:
            gaps.append(f"no episode ran {some(surveyed.unreached, most=5)}, so that change is not judged")
        if skipped := len(workload.scripts) - len(scripts):
            gaps.append(f"there was no time for {skipped:,} of {count(len(workload.scripts), 'episode')}")
        if workload.unplayed_tasks:
            gaps.append(f"there was no time for {count(workload.unplayed_tasks, 'task')}")
        return judging.behaviour_row(found, gaps, must_be_same=self.must_behave_alike)

    def _is_accepted(self, row: Row) -> bool:
        return is_accepted(self.accepted, self.name, row)


def _pair_on_own_files(measurer: Measurer, watch: CheckoutWatch) -> TimedPair:
    """An editor may read the checkout too, but not during every attempt."""
    for _ in range(3):
        pair = measurer.time_pair()
        if not (files := watch.files_read()):
            return pair
    raise NotComparable(
        f"a side read {some(files, most=3)} in the checkout, and not in its own copy; use relative paths"
    )

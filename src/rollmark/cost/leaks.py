"""Whether the head holds on to more with every episode than the base does."""

import itertools
import math
from collections.abc import Sequence
from contextlib import closing
from statistics import fmean, median

from rollmark.comparison.paired import Estimate, PairVerdict
from rollmark.comparison.rows import Row
from rollmark.cost.memory import Memory
from rollmark.cost.player import Script, ScriptPlayer
from rollmark.cost.process import EnvProcess, Side, call_each

MEMORY_GROWTH = "memory_growth"
LEAK = Memory(heap=256, resident=16 * 1024, handles=0.001)  # in an episode
WINDOWS = 10
REPEATS = 5


def find_leak(base: Side, head: Side, scripts: Sequence[Script]) -> Row:
    """Raises SideFailed."""
    size = math.ceil(len(scripts) / WINDOWS)
    cycle = itertools.cycle(scripts)
    warm_up, *windows = (list(itertools.islice(cycle, size)) for _ in range(WINDOWS + 1))
    with closing(EnvProcess(base)) as old, closing(EnvProcess(head)) as new:
        growth = _growth([old, new], warm_up, windows)
        row = memory_row(*growth)
        if row.verdict != "worse" and _grew_more(*growth):
            # Either a cache has filled, or a few episodes leak. Only those grow again when all is repeated.
            repeated = memory_row(*_growth([old, new], scripts, [scripts] * REPEATS))
            row = repeated if repeated.verdict == "worse" else row
    return row


def memory_row(base: Sequence[Memory], head: Sequence[Memory]) -> Row:
    """A leak grows in every window but one. A cache that fills up, or a list that doubles, does not."""
    leaking = [kind for kind in Memory._fields if _excess(base, head, kind)[1] > _limit(base, kind)]
    improved = [kind for kind in Memory._fields if _excess(base, head, kind)[-2] < -_limit(base, kind)]
    verdict: PairVerdict = "same"
    shown, note = "heap", None
    if leaking:
        verdict, shown = "worse", leaking[0]
        what = "threads, processes or open files" if "handles" in leaking else "memory"
        note = f"the head holds on to more {what} as it plays"
    elif improved:
        verdict, shown = "better", improved[0]
    elif min(window.heap for window in head) > LEAK.heap:
        note = "memory grew with every episode on both sides, so the base may leak already"
    old, new = (round(median(getattr(window, shown) for window in side), 3) for side in (base, head))
    unit = "handles" if shown == "handles" else "B"
    return Row(MEMORY_GROWTH, Estimate(verdict), 1, old, new, unit, "lower", note)


def _growth(
    processes: Sequence[EnvProcess], warm_up: Sequence[Script], windows: Sequence[Sequence[Script]]
) -> list[list[Memory]]:
    """For each side and each window, the growth in an episode. The windows are of one size."""
    size = len(windows[0])
    levels = [call_each(processes, ScriptPlayer.memory_after, window) for window in [warm_up, *windows]]
    return [
        [
            Memory(*((after - before) / size for before, after in zip(earlier, later, strict=True)))
            for earlier, later in itertools.pairwise(side)
        ]
        for side in zip(*levels, strict=True)
    ]


def _grew_more(base: Sequence[Memory], head: Sequence[Memory]) -> bool:
    return any(fmean(_excess(base, head, kind)) > _limit(base, kind) for kind in Memory._fields)


def _excess(base: Sequence[Memory], head: Sequence[Memory], kind: str) -> list[float]:
    """In each window, the least first."""
    return sorted(getattr(new, kind) - getattr(old, kind) for old, new in zip(base, head, strict=True))


def _limit(base: Sequence[Memory], kind: str) -> float:
    return max(getattr(LEAK, kind), 0.1 * median(getattr(window, kind) for window in base))

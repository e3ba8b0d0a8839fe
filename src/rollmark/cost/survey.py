"""Plays every episode once on each side, to see what the env says, which lines run, and what is slow."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from rollmark.cost.player import Observed, Script, ScriptPlayer, Timing
from rollmark.cost.process import EnvProcess, Side, call_each
from rollmark.cost.reach import changed_files, unreached
from rollmark.cost.sides import require_own_code

MAX_SECONDS = 10  # on the meter of the slower side
MAX_EXCESS_SECONDS = 2  # of the head, which by then is plainly slower


@dataclass
class Survey:
    """`base` and `head` are of the same scripts: all of them, or the first if time ran out."""

    base: list[Observed]
    head: list[Observed]
    unreached: list[str]
    is_embedded: bool

    @property
    def timings(self) -> list[tuple[Timing, Timing]]:
        return [(old.timing, new.timing) for old, new in zip(self.base, self.head, strict=True)]


def survey(base: Side, head: Side, scripts: Sequence[Script]) -> Survey:
    """Raises SideFailed, or NotComparable."""
    changed = changed_files(base.root, head.root)
    traced: list[Path] = list(changed)
    with closing(EnvProcess(base, traced)) as old, closing(EnvProcess(head, traced)) as new:
        processes = [old, new]
        observed = _observe(processes, scripts)
        require_own_code(base, head, set().union(*call_each(processes, ScriptPlayer.installed_modules)))
        is_embedded = all(call_each(processes, ScriptPlayer.is_embedded))
        not_run = unreached(changed, *call_each(processes, ScriptPlayer.lines_run)) if is_embedded else []
    return Survey(observed[0], observed[1], not_run, is_embedded)


def observe_again(side: Side, scripts: Sequence[Script]) -> list[Observed]:
    with closing(EnvProcess(side)) as process:
        return _observe([process], scripts)[0]


def _observe(processes: Sequence[EnvProcess], scripts: Sequence[Script]) -> list[list[Observed]]:
    sides: list[list[Observed]] = [[] for _ in processes]
    while (done := min(map(len, sides))) < len(scripts):
        # The first episode is left out, since it may have started a server.
        seconds = [sum(one.timing.seconds for one in side[1:done]) for side in sides]
        if max(seconds) > MAX_SECONDS or seconds[-1] - seconds[0] > MAX_EXCESS_SECONDS:
            break
        for process, side in zip(processes, sides, strict=True):
            process.send(ScriptPlayer.observe, scripts[len(side) :])
        for process, side in zip(processes, sides, strict=True):
            side.extend(process.receive())
    return [side[:done] for side in sides]

"""How much of the env's own code was run, and a small set of episodes that runs as much."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import coverage

from rollmark.audit.outcome import PlayOutcome, PlayTally
from rollmark.audit.source import read_source
from rollmark.phrasing import some


@dataclass(frozen=True)
class Reach:
    lines: int  # in the functions of the files that the env loads
    lines_run: int
    grader_lines: int
    grader_missed: dict[str, list[int]]  # by file

    @property
    def share(self) -> float:
        return self.lines_run / self.lines

    def missed_ranges(self) -> list[str]:
        """Such as `server/grader.py:12-14, 30`."""
        described = []
        for file, lines in self.grader_missed.items():
            runs = [
                [line for _, line in run] for _, run in groupby(enumerate(lines), lambda one: one[1] - one[0])
            ]
            ranges = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
            described.append(f"{file}:{some(ranges, ', ', 8)}")
        return described


def reach_of(folder: Path, tally: PlayTally) -> Reach | None:
    source, reader = read_source(folder), coverage.Coverage(None, config_file=False)
    run = {(file, line) for file, *lines in tally.branches for line in lines}
    lines = lines_run = grader_lines = 0
    missed: dict[str, list[int]] = {}
    for file in sorted(tally.files & source.functions.keys()):
        with suppress(coverage.CoverageException):
            statements = reader.analysis2(str(folder / file))[1]
            # Only a statement's first line is listed, and a later one may be the one that was traced.
            for line, following in zip(statements, [*statements[1:], 0], strict=False):
                if not (function := source.function_at(file, line)):
                    continue
                own = range(line, max(line + 1, min(following or function.lines.stop, function.lines.stop)))
                has_run = any((file, one) in run for one in own)
                lines, lines_run, grader_lines = (
                    lines + 1,
                    lines_run + has_run,
                    grader_lines + function.grades,
                )
                if function.grades and not has_run:
                    missed.setdefault(file, []).append(line)
    return Reach(lines, lines_run, grader_lines, missed) if lines_run else None


def covering_set(candidates: Sequence[tuple[PlayOutcome, frozenset[Any]]], most: int) -> list[PlayOutcome]:
    """Greedily: the episode that adds the most, and of those the shortest."""
    chosen: list[PlayOutcome] = []
    left = [(outcome, set(reached)) for outcome, reached in candidates]
    while left and len(chosen) < most:
        outcome, added = max(left, key=lambda one: (len(one[1]), -len(one[0].actions)))
        chosen.append(outcome)
        left = [(other, rest) for other, reached in left if (rest := reached - added)]
    return chosen

"""How much of the env's own code was run, and a small set of episodes that runs as much."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import coverage

from rollmark.audit.outcome import PlayOutcome, PlayTally
from rollmark.audit.source import Function, SourceFacts, read_source
from rollmark.phrasing import some


@dataclass(frozen=True)
class Reach:
    lines: int  # in the functions that play can reach
    lines_run: int
    grader_lines: int
    grader_missed: dict[str, list[int]]  # by file

    @property
    def share(self) -> float:
        return self.lines_run / self.lines

    @property
    def grader_share_missed(self) -> float:
        return sum(map(len, self.grader_missed.values())) / max(1, self.grader_lines)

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
    source, reader = read_source(folder, tally.files), coverage.Coverage(None, config_file=False)
    run = {(file, line) for file, *lines in tally.branches for line in lines}
    files = sorted(tally.files & source.functions.keys())
    reachable = _reachable(source, files, run)
    lines = lines_run = grader_lines = 0
    missed: dict[str, list[int]] = {}
    runs = Counter(file for file, _ in run)
    for file in sorted(files, key=lambda file: -runs[file]):
        with suppress(coverage.CoverageException):
            statements = reader.analysis2(str(folder / file))[1]
            # Only a statement's first line is listed, and a later one may be the one that was traced.
            for line, following in zip(statements, [*statements[1:], 0], strict=False):
                function = source.function_at(file, line)
                if not function or (file, function) not in reachable:
                    continue
                own = range(line, max(line + 1, min(following or function.lines.stop, function.lines.stop)))
                has_run = any((file, one) in run for one in own)
                lines += 1
                lines_run += has_run
                grader_lines += function.grades
                if function.grades and not has_run:
                    missed.setdefault(file, []).append(line)
    return Reach(lines, lines_run, grader_lines, missed) if lines_run else None


def _reachable(source: SourceFacts, files: list[str], run: set[tuple[str, int]]) -> set[tuple[str, Function]]:
    """The functions that ran, and those that these name, also through others or through a table."""
    functions = {(file, function) for file in files for function in source.functions[file]}
    reached = {(file, one) for file, one in functions if any((file, line) in run for line in one.lines)}
    while True:
        named = {name for _, function in reached for name in function.mentions}
        named |= {inner for name in named for inner in source.tables.get(name, ())}
        looked_up_in = {file for file, function in reached if "getattr" in function.mentions}
        more = {(file, one) for file, one in functions if one.name in named or file in looked_up_in}
        if more <= reached:
            return reached
        reached |= more


def covering_set(candidates: Sequence[tuple[PlayOutcome, frozenset[Any]]], most: int) -> list[PlayOutcome]:
    """Greedily: the episode that adds the most, and of those the shortest."""
    chosen: list[PlayOutcome] = []
    left = [(outcome, set(reached)) for outcome, reached in candidates]
    while left and len(chosen) < most:
        outcome, added = max(left, key=lambda one: (len(one[1]), -len(one[0].actions)))
        chosen.append(outcome)
        left = [(other, rest) for other, reached in left if (rest := reached - added)]
    return chosen

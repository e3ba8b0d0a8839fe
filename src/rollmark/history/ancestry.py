"""Which runs are evidence for a commit: those of the commit itself and of its ancestors."""

import heapq
import math
from bisect import insort
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise, takewhile

from rollmark.history.order import in_commit_order
from rollmark.history.run import Run

Parents = Mapping[str, Sequence[str]]
SHORTEST_HASH = 7
# A merged line of work is judged on its own until the longest line has so many commits after the merge.
MERGE_MEMORY = 10


def ancestors_of(commit: str, parents: Parents) -> list[str]:
    """The commit and its known ancestors, each after all of its own."""
    found: list[str] = []
    seen = {commit}
    path = [(commit, iter(parents.get(commit, ())))]
    while path:
        child, remaining = path[-1]
        if parent := next((one for one in remaining if one not in seen), None):
            seen.add(parent)
            path.append((parent, iter(parents.get(parent, ()))))
        else:
            found.append(child)
            path.pop()
    return found


class Lineage:
    """One commit with its ancestors. Outside git the commit is None, and all runs count as runs of it.

    Git's ancestry can have a gap: a shallow clone and the releases before 0.2 did not store it. Runs that may
    lie behind a gap, and imports that name no known commit, are presumed to be ancestors by branch and date.
    """

    def __init__(
        self,
        commit: str | None,
        branch: str | None,
        parents: Parents,
        tested: Collection[str],
        main_branches: Sequence[str | None],
    ) -> None:
        """`tested` has the commits that runs name. An import may name one by the start of its hash."""
        self.commit = commit
        self.branch = branch
        self.branches = list(dict.fromkeys([branch, *main_branches] if branch else main_branches))
        self._parents = parents
        ancestors = ancestors_of(commit, parents) if commit else []
        self.has_gap = any(one not in parents for one in ancestors)
        self._places = {one: place for place, one in enumerate(ancestors)}
        self._full_hashes = _full_hashes(tested, parents)
        for name, full in self._full_hashes.items():
            if full in self._places:
                self._places[name] = self._places[full]
        # For each ancestor, one bit for every tested commit that it contains.
        tested_places = sorted({self._places[one] for one in tested if one in self._places})
        self._bits = {place: 1 << number for number, place in enumerate(tested_places)}
        self._contained: list[int] = []
        for place, one in enumerate(ancestors):
            bits = self._bits.get(place, 0)
            for parent in parents.get(one, ()):
                if self._places[parent] < place:  # always, unless a stored graph was edited into a loop
                    bits |= self._contained[self._places[parent]]
            self._contained.append(bits)
        self._lines: dict[tuple[str, ...], list[set[str]]] = {}
        self._distances: dict[str, int] = {}

    def place(self, commit: str | None, branch: str | None) -> int | None:
        """Higher for a descendant. None unless git says that it is the commit or one of its ancestors."""
        if commit is None:
            return 0 if self.commit is None and branch == self.branch else None
        return self._places.get(commit)

    def contains(self, later: str | None, earlier: str | None) -> bool:
        """For two tested commits, in the order of `select`: whether the later has the earlier's changes."""
        if later not in self._places or earlier not in self._places:
            return True
        return bool(self._contained[self._places[later]] & self._bits[self._places[earlier]])

    def commits_since(self, ancestor: str) -> int:
        if ancestor not in self._distances:
            own = self._places[self.commit or ""] + 1
            self._distances[ancestor] = own - len(ancestors_of(ancestor, self._parents))
        return self._distances[ancestor]

    def select(self, runs: Sequence[Run]) -> list[Run]:
        """Of one test's runs by time, those that are evidence, with each commit after its ancestors."""
        placed, imports, records = [], [], []
        for run in runs:
            place = self.place(run.commit, run.branch)
            if place is not None and (run.status or run.commit):
                placed.append((place, run))
            elif run.status:
                records.append(run)
            else:
                imports.append(run)
        known = [run for _, run in sorted(placed, key=lambda pair: pair[0])]
        if records and self.has_gap:
            known = self._behind_the_gap(self._on_own_branches(records, runs), known) + known
        if not imports:
            return known
        if len(imports) + len(placed) < len(runs) or any(run.status for run in known):
            # Git has the say on the commits that it knows. A test that is only imported has no other guide.
            imports = [run for run in imports if not (run.branch and run.commit in self._full_hashes)]
        on_branches = {id(run) for run in self._on_own_branches(imports, runs)}
        imports = in_commit_order(run for run in imports if run.branch is None or id(run) in on_branches)
        return list(heapq.merge(imports, known, key=_date_among_records))

    def _on_own_branches(self, candidates: list[Run], runs: Sequence[Run]) -> list[Run]:
        """Those of the branch, and of the main branch from before the branch's first run."""
        ends, end = {}, math.inf
        for branch in self.branches:
            ends[branch] = end
            end = min(end, next((run.time for run in runs if run.branch == branch), end))
        return [run for run in candidates if run.time < ends.get(run.branch, -math.inf)]

    @staticmethod
    def _behind_the_gap(records: list[Run], known: list[Run]) -> list[Run]:
        oldest = next((run for run in known if run.status), None)
        together = sorted([*records, oldest] if oldest else records, key=lambda run: run.time)
        return list(takewhile(lambda run: run is not oldest, in_commit_order(together)))

    def lines(self, runs: Sequence[Run]) -> list[list[Run]]:
        """Splits selected runs into lines in which each commit contains the one before. The longest is first.

        Two branches that were merged did not see each other's changes, so they cannot share one series.
        """
        commits = tuple(one for one in dict.fromkeys(run.commit for run in runs) if one in self._places)
        if commits not in self._lines:
            self._lines[commits] = [set(commits).difference(line) for line in self._lines_through(commits)]
        return [[run for run in runs if run.commit not in others] for others in self._lines[commits]]

    def _lines_through(self, commits: Sequence[str]) -> list[Sequence[str]]:
        if all(self.contains(later, earlier) for earlier, later in pairwise(commits)):
            return [commits]
        previous: dict[str, str | None] = {}
        lengths: dict[str | None, int] = {None: 0}
        by_length: list[str] = []
        for commit in commits:
            previous[commit] = next((one for one in reversed(by_length) if self.contains(commit, one)), None)
            lengths[commit] = lengths[previous[commit]] + 1
            insort(by_length, commit, key=lengths.__getitem__)

        def line_to(commit: str | None) -> list[str]:
            line = []
            while commit:
                line.append(commit)
                commit = previous[commit]
            return line[::-1]

        longest = line_to(by_length[-1])
        lines: list[Sequence[str]] = [longest]
        covered = set(longest)
        for commit in reversed(commits):
            is_old = len(longest) > MERGE_MEMORY and self.contains(longest[-MERGE_MEMORY - 1], commit)
            if commit not in covered and not is_old:
                lines.append(line_to(commit) + [one for one in longest if self.contains(one, commit)])
                covered.update(lines[-1])
        return lines


def _full_hashes(names: Iterable[str], parents: Parents) -> dict[str, str]:
    """For those of the names that are a known commit's hash, or the start of it."""
    by_start = {commit[:SHORTEST_HASH]: commit for commit in parents}
    found = {}
    for name in names:
        full = name if name in parents else by_start.get(name[:SHORTEST_HASH], "")
        if full.startswith(name):
            found[name] = full
    return found


def _date_among_records(run: Run) -> float:
    """An old commit that was measured late goes back to its own date."""
    return run.time if run.status else min(run.time, run.commit_time or run.time)

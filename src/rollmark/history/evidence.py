"""All that a store holds for the gate, read once for every commit that is judged."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from rollmark.history.ancestry import Lineage, ancestors_of
from rollmark.history.checkout import Checkout
from rollmark.history.record import Quarantine, SuiteListing
from rollmark.history.run import CLOCK_SLACK, DAY
from rollmark.history.series import read_histories
from rollmark.history.store.store import ListingKey, Store
from rollmark.system.git import GitError

ABANDONED_AFTER_DAYS = 14  # behind the store's latest run
MAIN_NAMES = ("main", "master")


class Start(NamedTuple):
    """When a `rollmark run` began, and on what."""

    time: float
    commit: str | None
    dirty: bool


class Evidence:
    def __init__(
        self,
        store: Store,
        checkout: Checkout | None = None,
        *,
        now: float | None = None,
        test: str | None = None,
    ) -> None:
        """The `checkout` says which repository is meant, and fills gaps in the stored ancestry.

        With `test`, a name or a glob, only those tests' runs are read: enough for alarms, not for a verdict.
        """
        self.store = store
        self.checkout = checkout
        self.now = time.time() if now is None else now
        self.histories = {history.test: history for history in read_histories(store, test)}
        stored_keys = store.listing_keys()
        self.listings = store.listings(stored_keys)
        self.parents = {
            commit: parents for one in self.listings.values() for commit, parents in one.parents.items()
        }
        named = {run.listing for history in self.histories.values() for run in history.runs if run.listing}
        # With those that records name, since a listing that was lost must be missed.
        self.listing_keys = {*stored_keys, *filter(None, map(ListingKey.parse, named))}
        self._mark_runs_of_uncommitted_suites()
        self._lineages: dict[tuple[str | None, str | None], Lineage] = {}
        self._roots: dict[str, str | None] = {}
        self._completed: set[str] = set()
        if checkout:
            self._complete_ancestry(checkout.head)

    def _mark_runs_of_uncommitted_suites(self) -> None:
        """Releases before 0.2 called such a run clean if its suite file was untracked."""
        keys = {str(key) for key, one in self.listings.items() if one.source.commit and not one.committed}
        for history in self.histories.values() if keys else ():
            history.runs = [replace(run, dirty=True) if run.listing in keys else run for run in history.runs]

    def lineage(self, commit: str | None, branch: str | None = None) -> Lineage:
        """The branch is a name for the series. By default it is that of the commit's latest run."""
        if commit and branch is None:
            branch = self._branch_of(commit)
        return self._lineage(commit, branch)

    def latest_on(self, branch: str | None) -> Lineage:
        """That of the branch's latest run. None stands for the runs that were on no branch."""
        starts = self.starts.get(branch, [])
        starts = [start for start in starts if not start.dirty] or starts
        future = self.now + CLOCK_SLACK
        commit = next((start.commit for start in reversed(starts) if start.time <= future), None)
        # A wrong date says nothing, but a run of a descendant is later whatever its date.
        for start in starts:
            is_misdated = start.time > future and start.commit
            if is_misdated and (commit is None or commit in ancestors_of(start.commit or "", self.parents)):
                commit = start.commit
        return self._lineage(commit, branch)

    def tip_of(self, branch: str | None) -> Lineage:
        """As `latest_on`, unless the checkout shows that this was a rerun of an old commit."""
        latest = self.latest_on(branch)
        later = self.tested_descendants(latest)
        if self.checkout and branch and later:
            for ref in (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"):
                if head := self.checkout.resolve(ref):
                    self._complete_ancestry(head)
                    on_branch = [one for one in ancestors_of(head, self.parents) if one in later]
                    if on_branch:
                        return self._lineage(on_branch[-1], branch)
        return latest

    def tested_descendants(self, lineage: Lineage) -> set[str]:
        """The commits that ran on its branch and descend from it."""
        others = {start.commit for start in self.starts.get(lineage.branch, []) if not start.dirty}
        unplaced = (one for one in others if one and lineage.place(one, lineage.branch) is None)
        return {one for one in unplaced if lineage.commit in ancestors_of(one, self.parents)}

    def checked_out(self) -> Lineage:
        """With no checkout, that of the main branch's latest run."""
        if self.checkout:
            return self.lineage(self.checkout.head, self.checkout.branch)
        return self.latest_on(self.main_branch)

    def _lineage(self, commit: str | None, branch: str | None) -> Lineage:
        if (commit, branch) not in self._lineages:
            if commit:
                self._complete_ancestry(commit)
            main = self.main_branch
            main_branches = [main, "master"] if main == "main" else [main]
            self._lineages[commit, branch] = Lineage(
                commit, branch, self.parents, self.commits, main_branches
            )
        return self._lineages[commit, branch]

    def _complete_ancestry(self, commit: str) -> None:
        if self.checkout and commit not in self._completed:
            self._completed.add(commit)
            if any(one not in self.parents for one in ancestors_of(commit, self.parents)):
                self.parents |= self.checkout.parents_from(commit)
                self._roots.clear()

    def _branch_of(self, commit: str) -> str | None:
        runs = [
            (start.time, branch)
            for branch, starts in self.starts.items()
            for start in starts
            if branch and start.commit == commit
        ]
        return max(runs)[1] if runs else None

    def repository_of(self, commit: str | None) -> str | None:
        """A repository is known by its first commit. None where the ancestry has a gap."""
        path: dict[str, None] = {}
        while commit and commit not in self._roots and commit not in path and self.parents.get(commit):
            path[commit] = None
            commit = self.parents[commit][0]
        root = self._roots.get(commit or "", commit if commit in self.parents else None)
        self._roots |= dict.fromkeys(path, root)
        return root

    def are_unrelated(self, commit: str | None, other: str | None) -> bool:
        """Whether they are known to be of two repositories."""
        roots = self.repository_of(commit), self.repository_of(other)
        return None not in roots and roots[0] != roots[1]

    def blob(self, commit: str, file: str) -> str | None:
        """A suite file's hash at a commit: empty if the commit lacks it, None if that is unknown."""
        for listing in self._listings_by_commit.get(commit, []):
            if file in listing.suite_blobs:
                return listing.suite_blobs[file]
            if listing.committed and file in listing.removed_files:
                return ""
        if self.checkout:
            with suppress(GitError):
                return self.checkout.blob(commit, file) or ""
        return None

    @cached_property
    def _listings_by_commit(self) -> dict[str | None, list[SuiteListing]]:
        found = defaultdict(list)
        for listing in self.listings.values():
            found[listing.source.commit].append(listing)
        return found

    @cached_property
    def commits(self) -> set[str]:
        """Those that a run names."""
        named = {run.commit for history in self.histories.values() for run in history.runs}
        return {commit for commit in named | self._listings_by_commit.keys() if commit}

    @cached_property
    def starts(self) -> dict[str | None, list[Start]]:
        """By branch, oldest first. In a checkout whose repository has run, those of others are left out."""
        found = sorted(self._all_starts(), key=lambda pair: pair[1].time)
        head = self.checkout.head if self.checkout else None
        own = [(branch, start) for branch, start in found if not self.are_unrelated(start.commit, head)]
        by_branch = defaultdict(list)
        for branch, start in own or found:
            by_branch[branch].append(start)
        return dict(by_branch)

    def _all_starts(self) -> Iterator[tuple[str | None, Start]]:
        listed = set()
        for key, listing in self.listings.items():
            source = listing.source
            dirty = source.dirty or bool(source.commit and not listing.committed)
            listed.add((str(key), source.commit, source.branch))
            yield source.branch, Start(listing.at.timestamp(), source.commit, dirty)
        for history in self.histories.values():
            for run in history.runs:
                if run.status and (run.listing, run.commit, run.branch) not in listed:
                    yield run.branch, Start(run.time, run.commit, run.dirty)

    @cached_property
    def last_run(self) -> dict[str | None, float]:
        """By branch, with imports. It is never in the future."""
        last: dict[str | None, float] = {}
        started = [(branch, start.time) for branch, starts in self.starts.items() for start in starts]
        for branch, at in started + self._imports:
            last[branch] = max(last.get(branch, 0), at if at <= self.now + CLOCK_SLACK else 0)
        return last

    @cached_property
    def _imports(self) -> list[tuple[str | None, float]]:
        return [
            (run.branch, run.time) for one in self.histories.values() for run in one.runs if not run.status
        ]

    @cached_property
    def main_branch(self) -> str | None:
        """Whichever of `main` and `master` ran last; else the busiest. None stands for runs on no branch."""
        counts = {branch: len(starts) for branch, starts in self.starts.items()}
        counts = counts or Counter(branch for branch, _ in self._imports)
        if named := [name for name in MAIN_NAMES if name in counts]:
            return max(named, key=self.last_run.__getitem__)
        return max(counts, key=lambda branch: (self._is_recent(branch), counts[branch]), default=None)

    @property
    def branches(self) -> list[str | None]:
        """The main branch, then the named ones that are not abandoned."""
        main = self.main_branch
        others = (name for name in self.last_run if name and name != main and self._is_recent(name))
        return [main, *sorted(name for name in others if (name, main) != ("master", "main"))]

    def _is_recent(self, branch: str | None) -> bool:
        return self.last_run[branch] >= max(self.last_run.values()) - ABANDONED_AFTER_DAYS * DAY

    @property
    def own_commit(self) -> str | None:
        """The checkout's, unless the store has runs and they are all of other repositories."""
        head = self.checkout.head if self.checkout else None
        starts = [start for own in self.starts.values() for start in own]
        return None if starts and self.are_unrelated(starts[-1].commit, head) else head

    def quarantines(self, commit: str | None) -> dict[str, Quarantine]:
        """Those in force for the commit's repository."""
        own = self.repository_of(commit)
        stored = (one for one in self._quarantines if own is None or one.repository in (None, own))
        latest = {one.test: one for one in stored}
        return {test: one for test, one in latest.items() if one.until and one.until.timestamp() > self.now}

    @cached_property
    def _quarantines(self) -> list[Quarantine]:
        return self.store.quarantines()

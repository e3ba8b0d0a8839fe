"""Which tests a commit must pass, and which runs are each one's, from the suite listings that runs stored."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rollmark.history.ancestry import Lineage
from rollmark.history.evidence import Evidence
from rollmark.history.record import ListedTest, SuiteListing, id_at
from rollmark.history.run import CLOCK_SLACK, DAY, RETIRED_AFTER_DAYS, Run
from rollmark.history.store.store import ListingKey, safe_name


@dataclass
class SuiteMember:
    """A test is its name together with its file."""

    listed: ListedTest
    file: str | None  # None where the suite is known only from records
    runs: list[Run]  # as `Lineage.select` gives them
    adopted: set[str] = field(default_factory=set)  # the ids of those from before it moved to this file
    unrecorded: list[SuiteListing] = field(default_factory=list)  # of runs that began it and left no record


class CommitSuite:
    """The suite files of one commit, with their tests."""

    def __init__(self, evidence: Evidence, lineage: Lineage) -> None:
        self._evidence = evidence
        self._lineage = lineage
        self._future_id = id_at(datetime.fromtimestamp(evidence.now + CLOCK_SLACK, UTC))
        self.runs = {name: lineage.select(history.runs) for name, history in evidence.histories.items()}
        self._listings = self._listings_by_file()
        self.files = {
            file: own[-1] for file, own in sorted(self._listings.items()) if not self._is_gone(own[-1])
        }
        self.tests = self._listed_tests()
        self.tests += self._unlisted_tests()
        self.names = Counter(test.listed.name for test in self.tests)

    def _place(self, listing: SuiteListing) -> int | None:
        return self._lineage.place(listing.source.commit, listing.source.branch)

    def _listings_by_file(self) -> dict[str, list[SuiteListing]]:
        """The last of each file is in force. One that no ancestor has run is known from the main branch."""
        usable = [
            one
            for one in self._evidence.listings.values()
            if one.id < self._future_id and (one.committed or not one.source.commit)
        ]
        related = [one for one in usable if self._place(one) is not None or self._may_stand_in(one)]
        # An uncommitted run can only say what the suite is while nothing else does.
        related = [one for one in related if not one.source.dirty] or related

        def order(listing: SuiteListing) -> tuple[int, str]:
            place = self._place(listing)
            return -1 if place is None else place, listing.id

        by_file = defaultdict(list)
        for listing in sorted(related, key=order):
            by_file[listing.file].append(listing)
        return by_file

    def _may_stand_in(self, listing: SuiteListing) -> bool:
        commit, source = self._lineage.commit, listing.source
        if not (commit and source.commit) or source.branch not in self._lineage.branches:
            return False
        return not self._evidence.are_unrelated(commit, source.commit)

    def _is_gone(self, listing: SuiteListing) -> bool:
        commit = self._lineage.commit
        if commit and (blob := self._evidence.blob(commit, listing.file)) is not None:
            return not blob
        if self._place(listing) is None and not self._lineage.has_gap:
            return True
        latest = (own[-1] for own in self._listings.values())
        return any(listing.file in other.removed_files and other.id > listing.id for other in latest)

    def is_outdated(self, listing: SuiteListing) -> bool:
        """Whether the commit's file may differ from the one that was listed."""
        commit, listed_at = self._lineage.commit, listing.source.commit
        if not (commit and listed_at) or commit == listed_at:
            return False
        blob = self._evidence.blob(commit, listing.file)
        return not blob or blob != self._evidence.blob(listed_at, listing.file)

    def unreadable_listings(self) -> list[ListingKey]:
        """Those that are damaged or lost, and may have been in force. A file's next run replaces them."""
        in_force = {safe_name(file): own[-1].id for file, own in self._listings.items()}
        named = {run.listing for runs in self.runs.values() for run in runs if not run.dirty}
        branch = safe_name(self._lineage.branch or "")
        # With no readable listing of a file its name is unknown, so no run could ever report it removed.
        oldest = id_at(datetime.fromtimestamp(self._evidence.now - RETIRED_AFTER_DAYS * DAY, UTC))
        return sorted(
            key
            for key in self._evidence.listing_keys - self._evidence.listings.keys()
            if in_force.get(key.file, oldest) < key.id < self._future_id
            and (key.branch == branch or str(key) in named)
        )

    def uncommitted_files(self) -> list[str]:
        """The files that have run on this commit, and are no part of it."""
        commit = self._lineage.commit
        own = (one for one in self._evidence.listings.values() if commit and one.source.commit == commit)
        return sorted({one.file for one in own if not one.committed} - self.files.keys())

    def _listed_tests(self) -> list[SuiteMember]:
        file_of = {str(key): key.file for key in self._evidence.listing_keys}
        files_with = defaultdict(set)
        for file, listing in self.files.items():
            for listed in listing.tests:
                files_with[listed.name].add(safe_name(file))
        tests = []
        for file, listing in self.files.items():
            begun = self._begun(file)
            for listed in listing.tests:
                test = self._with_own_runs(listed, file, file_of, files_with[listed.name])
                recorded = {run.listing for run in self.runs.get(listed.name, [])}
                test.unrecorded = [one for key, one in begun[listed.name] if key not in recorded]
                tests.append(test)
        return tests

    def _with_own_runs(
        self, listed: ListedTest, file: str, file_of: dict[str, str], namesakes: set[str]
    ) -> SuiteMember:
        """A test that has moved to this file, or whose file was renamed, keeps its earlier runs."""
        test, own_file, has_begun = SuiteMember(listed, file, []), safe_name(file), False
        for run in self.runs.get(listed.name, []):
            ran_in = file_of.get(run.listing or "")
            if ran_in is None or ran_in == own_file:
                test.runs.append(run)
                has_begun = has_begun or (ran_in is not None and not run.dirty)
            elif not has_begun and ran_in not in namesakes:
                test.runs.append(run)
                test.adopted.add(run.id)
        return test

    def _begun(self, file: str) -> dict[str, list[tuple[str, SuiteListing]]]:
        """For each test, the listings of the runs that set out to run it as committed, with their keys."""
        begun = defaultdict(list)
        for listing in self._listings[file]:
            if self._place(listing) is not None and not listing.source.dirty:
                entry = str(ListingKey.of(listing)), listing
                for name in listing.started:
                    begun[name].append(entry)
        return begun

    def _unlisted_tests(self) -> list[SuiteMember]:
        """The first release stored no listing. Its suite is the tests that it has run of late."""
        listed = {test.listed.name for test in self.tests}
        future = self._evidence.now + CLOCK_SLACK
        unlisted = {name: runs for name, runs in self.runs.items() if name not in listed}
        if not unlisted:
            return []
        times = (run.time for runs in self.runs.values() for run in runs if run.status and not run.dirty)
        since = max((at for at in times if at <= future), default=0) - RETIRED_AFTER_DAYS * DAY
        for listing in self.files.values():
            if self._is_the_projects_suite(listing):
                since = max(since, listing.at.timestamp())
        tests = []
        for name, runs in unlisted.items():
            records = [run for run in runs if run.status and not (run.listing and (listed or run.dirty))]
            if any(run.time >= since for run in records):
                records = [run for run in records if not run.dirty] or records
                last = next((run for run in reversed(records) if not run.smoke), records[-1])
                known = ListedTest(name=name, stable=records[-1].stable, frequency=last.frequency)
                tests.append(SuiteMember(known, None, runs))
        return tests

    def _is_the_projects_suite(self, listing: SuiteListing) -> bool:
        """Whether it may say that a test from before there were listings has left. A scratch file may not."""
        if listing.source.dirty:
            return False
        runs = (run for test in listing.tests for run in self.runs.get(test.name, []))
        return listing.file.endswith("release_tests.yaml") or any(run.listing is None for run in runs)

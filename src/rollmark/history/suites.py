"""Which tests a branch must pass, from the suite listings that its runs stored."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, reduce

from rollmark.history.continuity import RETIRED_AFTER_DAYS
from rollmark.history.evidence import Evidence
from rollmark.history.health import CLOCK_SLACK, DAY
from rollmark.history.record import SuiteListing
from rollmark.history.store.store import ListingKey, safe_name

RECENT_LISTINGS = 50  # of each file on a branch: so far back, a run that stored no record is noticed


@dataclass
class SuiteFile:
    """A suite file's listings on one branch."""

    key: ListingKey  # of the one in force
    first_id: str
    listings: dict[ListingKey, SuiteListing]  # the recent ones that can be read

    @cached_property
    def listing(self) -> SuiteListing | None:
        """The one in force or, if that cannot be read, the nearest that can."""
        return self.listings.get(self.key) or (
            self.listings[_in_force(self.listings)] if self.listings else None
        )


@dataclass
class BranchSuites:
    files: list[SuiteFile] = field(default_factory=list)  # those in force
    removed: set[str] = field(default_factory=set)  # safe names
    scratch: list[SuiteListing] = field(default_factory=list)  # never committed, beside files that are

    def foreign_listings(self, keys: Iterable[ListingKey], file: SuiteFile) -> set[str]:
        """Those whose runs do not count for a file.

        Two files may each have a test of one name. A renamed file keeps the runs of its old name.
        """
        others = (key for key in keys if key.file != file.key.file)
        return {str(key) for key in others if not (key.file in self.removed and key.id < file.first_id)}


def suites_of(evidence: Evidence, branch: str | None) -> BranchSuites:
    """The suite files of a branch: its own and, where it has not run a file, the main branch's."""
    own = _own_suites(evidence, branch)
    if branch != (main := evidence.main_branch):
        known = own.removed | {file.key.file for file in own.files}
        inherited = _own_suites(evidence, main).files
        gone = {safe_name(name) for file in own.files if file.listing for name in file.listing.removed_files}
        own.files += [file for file in inherited if file.key.file not in known | gone]
    return own


def runs_begun(file: SuiteFile, branch: str | None) -> dict[str, list[tuple[str, float]]]:
    """For each test, the runs on this branch that set out to run it as committed: their keys and times."""
    begun = defaultdict(list)
    for key, listing in file.listings.items():
        if listing.source.branch == branch and not listing.source.dirty:
            run = str(key), listing.at.timestamp()
            for test in listing.started:
                begun[test].append(run)
    return begun


def _own_suites(evidence: Evidence, branch: str | None) -> BranchSuites:
    by_file, now = defaultdict(list), evidence.now
    folder, future = safe_name(branch or ""), _id_at(now + CLOCK_SLACK)
    for key in sorted(key for key in evidence.listing_keys if key.branch == folder and key.id < future):
        by_file[key.file].append(key)
    files = []
    for own in by_file.values():
        key = _in_force(own)
        files.append(SuiteFile(key, own[0].id, evidence.listings([key, *own[-RECENT_LISTINGS:]])))
    found = BranchSuites()
    for file in files:
        if any(_removes(other, file) for other in files):
            found.removed.add(file.key.file)
        elif file.key.committed or not any(other.key.committed for other in files):
            # With no readable listing, its name is unknown, and no run could ever report it removed.
            if file.listing or file.key.id > _id_at(now - RETIRED_AFTER_DAYS * DAY):
                found.files.append(file)
        elif file.listing:
            found.scratch.append(file.listing)
    return found


def _removes(later: SuiteFile, earlier: SuiteFile) -> bool:
    return (
        later.listing is not None
        and _in_force([earlier.key, later.key]) == later.key
        and earlier.key.file in map(safe_name, later.listing.removed_files)
    )


def _in_force(keys: Iterable[ListingKey]) -> ListingKey:
    """The latest, except that neither an older commit nor an uncommitted edit replaces a committed file."""

    def keep(held: ListingKey, new: ListingKey) -> ListingKey:
        if new.commit_depth and held.commit_depth:  # as in `order`, one sign alone may mislead
            return (
                held if new.commit_time <= held.commit_time and new.commit_depth < held.commit_depth else new
            )
        return held if new.commit_time < held.commit_time else new

    return reduce(keep, sorted(keys, key=lambda key: key.id))


def _id_at(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%M%S}"

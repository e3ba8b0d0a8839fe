"""Lists a suite's tests for the store, so that the gate knows them without a checkout."""

import os
from collections.abc import Iterable
from contextlib import suppress

from rollmark.errors import InfraError
from rollmark.history.checkout import Checkout
from rollmark.history.record import ListedTest, SuiteListing
from rollmark.history.store.store import Store
from rollmark.runner.draft import now
from rollmark.runner.source import source_of
from rollmark.suite.loader import Suite
from rollmark.suite.plan import PlannedTest
from rollmark.system.git import git


def listing_of(suite: Suite, selected: Iterable[PlannedTest], run_id: str, store: Store) -> SuiteListing:
    path = suite.path.resolve()
    checkout = Checkout.if_readable(path.parent)
    source = source_of(path.parent, [path])
    # Named from a root that moves with the project, so that every clone or copy gives the same name.
    root = checkout.root if checkout else store.local_dir.resolve().parent
    file = str(path.relative_to(root) if path.is_relative_to(root) else path)
    earlier = _earlier_listings(store)
    files = sorted({file, *(one.file for one in earlier)})
    blobs, parents = {}, {}
    if checkout:
        # From the commit, since a sparse checkout lacks some of its files.
        inside = (name for name in files if not os.path.isabs(name))
        blobs = {name: blob for name in inside if (blob := checkout.blob(checkout.head, name))}
        known = {commit for one in earlier for commit in one.parents}
        ancestry = checkout.parents_from(checkout.head)
        parents = {commit: own for commit, own in ancestry.items() if commit not in known}
        removed = [name for name in files if name not in blobs]
    else:
        removed = [name for name in files if not os.path.lexists(root / name)]
    return SuiteListing(
        id=run_id,
        at=now(),
        file=file,
        source=source,
        committed=file in blobs and not git(root, "--literal-pathspecs", "status", "--porcelain", "--", file),
        tests=[
            ListedTest(
                name=test.full.name,
                stable=test.full.entry.stable,
                frequency=test.full.entry.frequency,
                smoke_frequency=test.smoke.entry.frequency,
                has_smoke_form=test.full.entry.smoke_test is not None
                and test.smoke.entry.frequency != "disabled",
            )
            for test in suite.tests
        ],
        started=list(dict.fromkeys(test.name for test in selected if not test.smoke)),
        removed_files=removed,
        suite_blobs=blobs,
        parents=parents,
    )


def _earlier_listings(store: Store) -> list[SuiteListing]:
    with suppress(InfraError):  # a run goes on while its store is down; the next one reports what is gone
        return list(store.listings(store.listing_keys()).values())
    return []

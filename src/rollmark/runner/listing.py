"""Lists a suite's tests for the store, so that the gate knows them without a checkout."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rollmark.errors import InfraError
from rollmark.history.record import ListedTest, SuiteListing
from rollmark.history.store.store import Store
from rollmark.runner.journal import now
from rollmark.runner.snapshot import checkout_of
from rollmark.runner.source import source_of
from rollmark.suite.loader import Suite
from rollmark.suite.plan import PlannedTest
from rollmark.system.git import GitError, git


def listing_of(suite: Suite, selected: Iterable[PlannedTest], run_id: str, store: Store) -> SuiteListing:
    path = suite.path.resolve()
    source = source_of(path.parent)
    # Named from a root that moves with the project, so that every clone or copy gives the same name.
    root = checkout_of(path.parent) if source.commit else store.local_dir.resolve().parent
    file = str(path.relative_to(root) if path.is_relative_to(root) else path)
    committed = bool(source.commit) and _is_as_committed(root, file)

    def is_gone(other: SuiteListing) -> bool:
        if other.committed:  # a sparse checkout lacks files that the commit has
            return committed and not _is_in_commit(root, other.file)
        return not os.path.lexists(root / other.file)

    return SuiteListing(
        id=run_id,
        at=now(),
        file=file,
        source=source,
        committed=committed,
        tests=[
            ListedTest(
                name=test.full.name,
                stable=test.full.entry.stable,
                frequency=test.full.entry.frequency,
                smoke_frequency=test.smoke.entry.frequency,
            )
            for test in suite.tests
        ],
        started=list(dict.fromkeys(test.name for test in selected if not test.smoke)),
        removed_files=[other.file for other in _known_files(store) if is_gone(other)],
    )


def _known_files(store: Store) -> list[SuiteListing]:
    """One listing of each suite file, a committed one if there is one."""
    with suppress(InfraError):  # a run goes on while its store is down; the next one reports what is gone
        keys = sorted(store.listing_keys(), key=lambda key: (key.committed, key.id))
        return list(store.listings(list({key.file: key for key in keys}.values())).values())
    return []


def _is_in_commit(root: Path, file: str) -> bool:
    return bool(git(root, "--literal-pathspecs", "ls-tree", "HEAD", "--", file))


def _is_as_committed(root: Path, file: str) -> bool:
    with suppress(GitError):
        changes = git(root, "--literal-pathspecs", "status", "--porcelain", "--", file)
        return not changes and _is_in_commit(root, file)
    return False

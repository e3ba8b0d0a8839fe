"""Which commit is under test."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rollmark.history.checkout import Checkout, branch_named_by_ci
from rollmark.history.record import Source
from rollmark.system.git import GitError, git, git_output

MAX_UNTRACKED_NAMES = 5


def source_of(folder: Path, files: Iterable[Path] = ()) -> Source:
    """`files` are those that the run uses. With one that git does not track, it is no run of the commit."""
    checkout = Checkout.if_readable(folder)
    if checkout is None:
        return Source(branch=branch_named_by_ci())
    root = checkout.root
    listed = git_output(root, "ls-files", "-z", "--recurse-submodules").split(b"\0")
    tracked = {root / os.fsdecode(name) for name in listed if name}
    untracked = [os.path.relpath(file, root) for file in files if not _is_tracked(file, tracked)]
    return Source(
        commit=checkout.head,
        branch=checkout.branch,
        dirty=bool(untracked) or checkout.has_edits(),
        untracked=untracked[:MAX_UNTRACKED_NAMES],
        commit_time=int(git(root, "log", "-1", "--no-show-signature", "--format=%ct", checkout.head, "--")),
    )


def joined(of_suite: Source, suite_folder: Path, of_test: Source, working_dir: Path) -> Source:
    """A run is of the suite's commit. Its working folder may be a submodule, but no other repository."""
    if of_suite.commit is None:
        return of_test
    untracked = of_suite.untracked + of_test.untracked
    if of_test.commit != of_suite.commit and not _is_in_submodule(working_dir, suite_folder):
        # It is elsewhere, or HEAD has moved since its files were taken.
        untracked = [str(working_dir)]
    dirty = of_suite.dirty or of_test.dirty or bool(untracked)
    return of_suite.model_copy(update={"dirty": dirty, "untracked": list(dict.fromkeys(untracked))})


def _is_in_submodule(folder: Path, suite_folder: Path) -> bool:
    with suppress(GitError):  # git refuses a path outside the repository
        has_files = git(
            suite_folder, "--literal-pathspecs", "ls-files", "--recurse-submodules", "--", str(folder)
        )
        return bool(has_files) and Checkout.at(folder) != Checkout.at(suite_folder)
    return False


def _is_tracked(file: Path, tracked: set[Path]) -> bool:
    """A file that is reached through a link needs both the link and its target."""
    return file.resolve() in tracked and (file in tracked or not tracked.isdisjoint(file.parents))

"""Which commit is under test."""

import os
from contextlib import suppress
from pathlib import Path

from rollmark.history.record import Source
from rollmark.system.git import GitError, git, is_shallow


def source_of(folder: Path) -> Source:
    def ask(*arguments: str) -> str:
        with suppress(GitError):  # a folder need not be in a repository
            return git(folder, *arguments, timeout=60)
        return ""

    # CI checks out a bare commit, and names the branch in a variable.
    named_by_ci = (os.environ.get(name) for name in _BRANCH_VARIABLES)
    commit_time, commit_depth = _place_in_history(folder)
    return Source(
        commit=ask("rev-parse", "HEAD") or None,
        branch=ask("branch", "--show-current") or next(filter(None, named_by_ci), None),
        dirty=bool(ask("status", "--porcelain", "--untracked-files=no")),
        commit_time=commit_time,
        commit_depth=commit_depth,
    )


def _place_in_history(folder: Path) -> tuple[int | None, int | None]:
    """HEAD's date and depth, by which its runs are ordered later, without a checkout."""
    date = depth = ""
    with suppress(GitError):
        date = git(folder, "log", "-1", "--no-show-signature", "--format=%ct", "HEAD", "--", timeout=60)
        depth = "" if is_shallow(folder) else git(folder, "rev-list", "--count", "HEAD", "--", timeout=60)
    return int(date) if date.isdigit() else None, int(depth) if depth.isdigit() else None


_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH")

"""Which commit is under test."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from rollmark.history.record import Source


def source_of(folder: Path) -> Source:
    def git(*arguments: str) -> str:
        try:
            done = subprocess.run(
                ["git", *arguments], cwd=folder, capture_output=True, timeout=60, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return ""
        return done.stdout.decode(errors="replace").strip()

    # CI checks out a bare commit, and names the branch in a variable.
    named_by_ci = (os.environ.get(name) for name in _BRANCH_VARIABLES)
    commit_time, commit_depth = _place_in_history(git)
    return Source(
        commit=git("rev-parse", "HEAD") or None,
        branch=git("branch", "--show-current") or next(filter(None, named_by_ci), None),
        dirty=bool(git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")),
        commit_time=commit_time,
        commit_depth=commit_depth,
    )


def _place_in_history(git: Callable[..., str]) -> tuple[int | None, int | None]:
    """HEAD's date and depth, by which its runs are ordered later, without a checkout."""
    date = git("log", "-1", "--no-show-signature", "--format=%ct", "HEAD", "--")
    is_whole = git("rev-parse", "--is-shallow-repository") == "false"
    depth = git("rev-list", "--count", "HEAD", "--") if is_whole else ""
    return int(date) if date.isdigit() else None, int(depth) if depth.isdigit() else None


_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH")

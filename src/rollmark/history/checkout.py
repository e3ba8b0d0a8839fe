"""What a git checkout knows of its commits."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollmark.system.git import GitError, git

MAX_ANCESTORS = 10_000  # that are read for one commit
# CI checks out a bare commit, and names the branch in one of these.
_BRANCH_VARIABLES = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH")


def branch_named_by_ci() -> str | None:
    return next((os.environ[name] for name in _BRANCH_VARIABLES if os.environ.get(name)), None)


@dataclass(frozen=True)
class Checkout:
    root: Path
    head: str
    branch: str | None

    @classmethod
    def at(cls, folder: Path) -> "Checkout | None":
        """None outside git, and before the first commit. Raises GitError if git refuses a repository."""
        folder = folder.resolve()
        if not any(os.path.exists(place / ".git") for place in (folder, *folder.parents)):
            return None
        root = Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
        head = git(root, "rev-list", "--max-count=1", "--ignore-missing", "HEAD", "--")
        if not head:
            return None
        return cls(root, head, git(root, "branch", "--show-current") or branch_named_by_ci())

    @classmethod
    def if_readable(cls, folder: Path) -> "Checkout | None":
        with suppress(GitError):
            return cls.at(folder)
        return None

    def has_edits(self) -> bool:
        """To the files that git tracks."""
        return bool(
            git(self.root, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=untracked")
        )

    def resolve(self, ref: str) -> str | None:
        with suppress(GitError):
            return git(self.root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return None

    def subject(self, commit: str) -> str | None:
        """The first line of its message, if this clone has it."""
        with suppress(GitError):
            return git(
                self.root, "log", "-1", "--no-show-signature", "--format=%s", "--end-of-options", commit, "--"
            )
        return None

    def parents_from(self, commit: str) -> dict[str, list[str]]:
        """The parents of the commit and of each of its ancestors, as far as this clone has them."""
        try:
            limit = f"--max-count={MAX_ANCESTORS}"
            lines = git(self.root, "rev-list", "--parents", limit, "--end-of-options", commit, "--")
        except GitError:
            return {}
        # A shallow clone's oldest commits are listed with no parents, but their objects name them.
        listed = (line.split() for line in lines.splitlines())
        return {child: parents or self._parents_in_object(child) for child, *parents in listed}

    def _parents_in_object(self, commit: str) -> list[str]:
        header = git(self.root, "cat-file", "commit", commit).partition("\n\n")[0]
        return [line.split()[1] for line in header.split("\n") if line.startswith("parent ")]

    def blob(self, commit: str, file: str) -> str | None:
        """A file's hash, or None if the commit lacks it. Raises GitError if the clone lacks the commit."""
        entry = git(self.root, "--literal-pathspecs", "ls-tree", "--end-of-options", commit, "--", file)
        return entry.split()[2] if entry else None

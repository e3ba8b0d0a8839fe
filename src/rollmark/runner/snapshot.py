"""A revision as an input: the working tree or any commit, taken without touching the user's checkout."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rollmark.errors import UsageError
from rollmark.history.record import Source
from rollmark.runner.source import source_of
from rollmark.runner.upload.files import all_files, uploaded_files
from rollmark.runner.upload.packages import zip_files
from rollmark.system.git import UNSHALLOW, GitError, git, is_shallow


@dataclass
class Snapshot:
    """With no arguments, the working tree. A folder is taken once, so later edits change no run."""

    commit: str | None = None
    checkout: Path = Path("/")
    copy: Path = Path("/")  # where the commit's files are
    _taken: dict[Path, tuple[bytes, Source]] = field(default_factory=dict, repr=False)

    def path_of(self, path: Path) -> Path:
        """Where this revision has a path of the checkout."""
        return self.copy / path.resolve().relative_to(self.checkout) if self.commit else path

    def take(self, folder: Path, leave_out: Collection[Path] = ()) -> tuple[bytes, Source]:
        """A test's working folder, zipped, and what its record says of it."""
        if folder not in self._taken:
            if not folder.is_relative_to(self.copy):
                raise UsageError(f"{folder} is outside the repository, so no commit holds it")
            files = all_files(folder, leave_out) if self.commit else uploaded_files(folder, leave_out)
            source = Source(commit=self.commit) if self.commit else source_of(folder, files)
            self._taken[folder] = zip_files(folder, files), source
        return self._taken[folder]


def checkout_of(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def resolve_commit(checkout: Path, ref: str) -> str:
    try:
        return git(checkout, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        cure = "`git fetch` it first, or check the name with `git branch --all`"
        cure = f"it is shallow: {UNSHALLOW}" if is_shallow(checkout) else cure
        raise UsageError(f"this clone has no commit {ref!r}; {cure}") from None


@contextmanager
def snapshot_of(folder: Path, ref: str) -> Iterator[Snapshot]:
    """The files of `ref`, in the repository that holds `folder`, for as long as the block lasts."""
    checkout = checkout_of(folder)
    commit = resolve_commit(checkout, ref)
    with tempfile.TemporaryDirectory(prefix="rollmark-") as scratch:
        copy = Path(scratch).resolve() / "tree" / checkout.name  # an env's name may be its folder's
        (copy / ".git").mkdir(parents=True)  # `working_dir: //…` looks for it
        _export(checkout, commit, copy, Path(scratch, "index"))
        yield Snapshot(commit, checkout, copy)


def _export(checkout: Path, commit: str, copy: Path, index: Path) -> None:
    """Through an index of our own. `git archive` would leave out submodules and `export-ignore` files."""

    def indexed(*arguments: str) -> str:
        whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", f"--work-tree={copy}")
        return git(checkout, *whole, *arguments, env={"GIT_INDEX_FILE": str(index)})

    index.unlink(missing_ok=True)
    indexed("read-tree", commit)
    indexed("checkout-index", "--all", f"--prefix={copy}/")
    for line in indexed("ls-files", "--stage", "-z").split("\0"):
        if line.startswith("160000"):
            inner, path = line.split()[1], line.partition("\t")[2]
            if (checkout / path / ".git").exists():  # else it is empty in the working tree too
                _export(checkout / path, resolve_commit(checkout / path, inner), copy / path, index)

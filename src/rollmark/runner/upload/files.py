"""Which files of a folder go to a cluster."""

import os
from collections.abc import Callable, Collection, Iterator
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from rollmark.files.text import read_text
from rollmark.runner.node.protocol import JOB_SPEC_FILE
from rollmark.system.git import GitError, git_output

_NEVER = GitIgnoreSpec.from_lines([".env", ".env.*", ".git", ".rollmark/", "__pycache__/", JOB_SPEC_FILE])

# Given a path, says whether it is uploaded. For a folder, that is whether to look inside.
Filter = Callable[[Path], bool]


def uploaded_files(folder: Path, leave_out: Collection[Path] = ()) -> list[Path]:
    """The files of a working folder that git does not ignore, and that `all_files` would give."""
    return list(_walk(folder, {path.resolve() for path in leave_out}, _not_ignored_in(folder)))


def all_files(folder: Path, leave_out: Collection[Path] = ()) -> list[Path]:
    """Everything but `.env` files, virtual environments and the folders in `leave_out`."""
    return list(_walk(folder, {path.resolve() for path in leave_out}, None))


def _walk(folder: Path, skipped: set[Path], is_wanted: Filter | None) -> Iterator[Path]:
    skipped = skipped | {folder.resolve()}  # so that a link to a folder above ends here
    for path in sorted(folder.glob("*")):
        if _NEVER.match_file(_as_git_matches(path, folder)) or (is_wanted and not is_wanted(path)):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in skipped and not os.path.exists(path / "pyvenv.cfg"):
            # Git lists the files of neither a linked folder nor a repository within.
            if is_wanted and (path.is_symlink() or os.path.exists(path / ".git")):
                yield from _walk(path, skipped, _not_ignored_in(path))
            else:
                yield from _walk(path, skipped, is_wanted)


def _not_ignored_in(folder: Path) -> Filter:
    try:
        listed = git_output(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    except GitError:  # there is no repository
        return _by_gitignore_files(folder)
    names = [Path(os.fsdecode(name)) for name in listed.split(b"\0") if name]
    if not names and _is_ignored(folder):
        return _by_gitignore_files(folder)
    folders = {parent for name in names for parent in name.parents}
    wanted = {folder / name for name in (*names, *folders)}
    return lambda path: path in wanted


def _is_ignored(folder: Path) -> bool:
    try:
        return bool(git_output(folder, "check-ignore", "."))
    except GitError:
        return False


def _by_gitignore_files(folder: Path) -> Filter:
    """Where git cannot say. The files above the folder count too, but for a line that names the folder."""
    real = folder.resolve()
    root = next((place for place in (real, *real.parents) if os.path.exists(place / ".git")), real)

    @cache
    def rules_in(place: Path) -> GitIgnoreSpec:
        file = place / ".gitignore"
        lines = read_text(file).splitlines() if file.is_file() else []
        if place in real.parents:
            own_name = _as_git_matches(real, place)
            lines = [line for line in lines if not GitIgnoreSpec.from_lines([line]).match_file(own_name)]
        return GitIgnoreSpec.from_lines(lines)

    def is_wanted(path: Path) -> bool:
        path = real / path.relative_to(folder)
        for place in path.parents:
            if place.is_relative_to(root):
                is_ignored = rules_in(place).check_file(_as_git_matches(path, place)).include
                if is_ignored is not None:
                    return not is_ignored
        return True

    return is_wanted


def _as_git_matches(path: Path, base: Path) -> str:
    return f"{path.relative_to(base)}/" if path.is_dir() else str(path.relative_to(base))

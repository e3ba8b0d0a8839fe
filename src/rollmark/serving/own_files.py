"""Keeps apart the files of an env that admits one session, and so may write under fixed names.

It also runs on an env's own interpreter.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_COPIED_BYTES = 32 * 2**20  # of one file
MAX_ENTRIES = 1000  # of one folder
_NEVER_COPIED = (".git", ".rollmark", "node_modules")


def use_temp_folder(folder: Path) -> None:
    folder.mkdir(parents=True)
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)


def copy_in_place(folder: Path, root: Path) -> Path:
    """A copy at the same path below `root`, among links to its surroundings, so that `../data` is found."""
    copy = root.joinpath(*folder.parts[1:])
    copy.parent.mkdir(parents=True)
    _copy_folder(folder, copy, root)
    for parent, mirror in zip(folder.parents, copy.parents):  # noqa: B905 (`strict` needs Python 3.10)
        for name in _few_entries(parent) or ():
            with suppress(FileExistsError):
                (mirror / name).symlink_to(parent / name)
    return copy


def _copy_folder(folder: Path, to: Path, root: Path) -> None:
    to.mkdir()
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process has just removed it
            if path.is_symlink():
                (to / path.name).symlink_to(os.readlink(path))
            elif _is_shared(path, root):
                (to / path.name).symlink_to(path)
            elif path.is_dir():
                _copy_folder(path, to / path.name, root)
            else:
                shutil.copy2(path, to / path.name)


def _is_shared(path: Path, root: Path) -> bool:
    """Installed packages, data sets and weights are only read, and are too large to copy for each session."""
    if path.is_dir():
        is_installed = path.name in _NEVER_COPIED or os.path.exists(path / "pyvenv.cfg")
        return is_installed or path in root.parents or _few_entries(path) is None
    return not (path.is_file() and os.access(path, os.R_OK)) or path.stat().st_size > MAX_COPIED_BYTES


def _few_entries(folder: Path) -> list[str] | None:
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    return names if len(names) <= MAX_ENTRIES else None

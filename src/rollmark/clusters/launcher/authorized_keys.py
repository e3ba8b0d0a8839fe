"""Adds and removes one line of the user's authorized_keys. It is packed with `node.py`."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def add_authorized_key(line: str) -> None:
    with _edited() as lines:
        lines.insert(0, f"{line}\n".encode())  # not last, since the user's last line may lack its line break


def remove_authorized_key(line: str) -> None:
    with _edited() as lines:
        lines[:] = [other for other in lines if other.strip() != line.encode()]


@contextmanager
def _edited() -> Iterator[list[bytes]]:
    """The file is replaced whole, so that a full disk cannot lock the user out. Hosts may share it."""
    path = (Path.home() / ".ssh" / "authorized_keys").resolve()
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with _locked(path):
        lines = path.read_bytes().splitlines(keepends=True)
        yield lines
        if not lines:
            path.unlink()
            return
        draft = path.with_name(f"{path.name}.rollmark")
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.writelines(lines)
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(path, draft)
            draft.replace(path)
        except OSError:
            draft.unlink(missing_ok=True)
            raise


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):  # or it was replaced
                yield
                return

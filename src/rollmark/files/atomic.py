"""Writes that a reader sees whole or not at all."""

import errno
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

_DESCRIPTORS = re.compile(r"/dev/std(out|err)|/(dev|proc/[^/]+)/fd/\d+")  # links to whatever is open


def is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe or an open descriptor: something to write to, and never to replace."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or bool(_DESCRIPTORS.fullmatch(os.path.abspath(path)))


@contextmanager
def atomic_path(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write to; it becomes `path` if the block succeeds.

    As with a shell's `>`, a link is followed, a device or a pipe is written to, and a file keeps its mode.
    Without `overwrite`, an existing `path` raises FileExistsError, also under a race.
    """
    if overwrite and is_stream(path):
        _refuse_disk(path)
        with tempfile.NamedTemporaryFile() as whole:
            yield Path(whole.name)
            with path.open("ab") as stream:
                shutil.copyfileobj(whole, stream)
        return
    if overwrite and path.is_symlink():
        path = Path(os.path.realpath(path))
    with replacing(path, overwrite=overwrite) as draft:
        yield draft
        if overwrite and path.is_file():
            shutil.copymode(path, draft)


@contextmanager
def replacing(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """As `atomic_path`, for a folder of our own: whatever has the name is replaced, and no link leads out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if overwrite:
            os.replace(draft, path)
        else:
            os.link(draft, path)
        log.debug("wrote %s", path)
    finally:
        if draft.exists():  # on a read-only disk, even removing nothing fails
            draft.unlink()


def write_atomically(path: Path, data: bytes, *, overwrite: bool = True) -> None:
    with atomic_path(path, overwrite=overwrite) as draft:
        draft.write_bytes(data)


def clear_output(path: Path) -> None:
    """Removes what an earlier command wrote there. Raises OSError if it could not be written again."""
    if not is_stream(path):
        write_atomically(path, b"")
        os.unlink(os.path.realpath(path))
        return
    _refuse_disk(path)
    if path.is_socket() or not os.access(path, os.W_OK):  # opening a pipe would end its reader's input
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def _refuse_disk(path: Path) -> None:
    if path.is_block_device():
        raise OSError(errno.EINVAL, "it is a disk, not a file", str(path))

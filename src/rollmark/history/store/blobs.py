"""Bytes under keys such as `records/a/b.json`: all that a store asks of a folder, bucket or branch."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

from rollmark.errors import InfraError
from rollmark.files.atomic import replacing


class Blobs(Protocol):
    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        """Whole or not at all. Without `overwrite`, a taken key raises FileExistsError."""

    def add(self, new: Mapping[str, Path]) -> None:
        """Many files, in their order, under keys that were free."""

    def open(self, key: str) -> BinaryIO:
        """Raises FileNotFoundError."""

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        """Each key's content or its last `tail` bytes; None for a key that is missing."""

    def stamps(self, folder: str) -> dict[str, str]:
        """Every key under the folder, with a text that changes when its content does."""


def checked_key(key: str) -> str:
    """Records name keys, and a record may come from anywhere."""
    if "\0" in key or not {"", ".", ".."}.isdisjoint(key.split("/")):
        raise FileNotFoundError(f"{key!r} is not a key in the store")
    return key


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root

    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        path = self.root / checked_key(key)
        try:
            with replacing(path, overwrite=overwrite) as draft:
                if isinstance(content, Path):
                    shutil.copyfile(content, draft)
                else:
                    draft.write_bytes(content)
        except OSError as error:
            if isinstance(error, FileExistsError) and path.exists():
                raise
            raise InfraError(f"cannot write {path}: {error}") from error

    def add(self, new: Mapping[str, Path]) -> None:
        for key, path in new.items():
            self.put(key, path)

    def open(self, key: str) -> BinaryIO:
        return open(f"{self.root}/{checked_key(key)}", "rb")

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        for key in keys:
            try:
                with open(f"{self.root}/{checked_key(key)}", "rb", buffering=0) as file:
                    if tail:
                        file.seek(max(file.seek(0, os.SEEK_END) - tail, 0))
                    yield file.read()
            except OSError:
                yield None

    def stamps(self, folder: str) -> dict[str, str]:
        found = {}
        try:
            entries = list(os.scandir(self.root / folder))
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise InfraError(f"cannot read {self.root / folder}: {error.strerror}") from error
        for entry in entries:
            key = f"{folder}/{entry.name}"
            if entry.name.startswith("."):  # a write that is under way, or was cut short
                continue
            if entry.is_dir():
                found.update(self.stamps(key))
                continue
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            found[key] = f"{status.st_size}-{status.st_mtime_ns}"
        return found

"""Bytes under keys such as `records/a/b.json`: all that a store asks of a folder, bucket or branch."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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

    def sizes(self, folder: str) -> dict[str, int | None]:
        """Every key under the folder, with its bytes where they are known without reading it."""

    def remove(self, keys: Sequence[str]) -> None:
        """A key that is missing is no error."""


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
            raise InfraError(f"cannot write {path}: {error.strerror or error}") from error

    def move(self, key: str, source: Path) -> None:
        """As `put`, for a key that nothing names yet. On one disk it needs no room."""
        (path := self.root / checked_key(key)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, path, copy_function=lambda *_: self.put(key, source))

    def remove(self, keys: Sequence[str]) -> None:
        for key in keys:
            (path := self.root / checked_key(key)).unlink(missing_ok=True)
            with suppress(OSError):  # until one is not empty
                for folder in path.parents[: key.count("/") - 1]:
                    folder.rmdir()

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
        return {key: f"{one.st_size}-{one.st_mtime_ns}" for key, one in self._statuses(folder)}

    def sizes(self, folder: str) -> dict[str, int | None]:
        """What a link leads to is not the store's own."""
        return {key: one.st_size for key, one in self._statuses(folder, follow_links=False)}

    def _statuses(self, folder: str, follow_links: bool = True) -> Iterator[tuple[str, os.stat_result]]:
        folders = [folder]
        for folder in folders:
            with suppress(FileNotFoundError), self._entries(folder) as entries:
                for entry in entries:
                    if (name := entry.name)[0] == ".":  # a write that is under way, or was cut short
                        continue
                    try:
                        status = entry.stat(follow_symlinks=follow_links)
                    except FileNotFoundError:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(f"{folder}/{name}")
                    else:
                        yield f"{folder}/{name}", status

    @contextmanager
    def _entries(self, folder: str) -> Iterator[Iterable[os.DirEntry[str]]]:
        """By a descriptor, so that the system need not walk the whole path for each file."""
        try:
            descriptor = os.open(self.root / folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                yield list(os.scandir(descriptor))
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise InfraError(f"cannot read {self.root / folder}: {error.strerror}") from error

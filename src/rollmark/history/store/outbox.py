"""Keeps records and files on this machine while a remote store is down, and sends them later."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rollmark.errors import InfraError
from rollmark.history.store.blobs import Blobs, FolderBlobs
from rollmark.system.deadline import Deadline

RETRY_AFTER_S = 60  # so that a dead endpoint costs one wait, not one per file
# In the order of sending: a record follows the files that it names.
KEPT_FOLDERS = ("suites", "files", "confirmations", "records", "comparisons", "bisections")

log = logging.getLogger(__name__)


class OutboxBlobs:
    def __init__(self, remote: Blobs, folder: Path) -> None:
        self.remote = remote
        self.waiting = FolderBlobs(folder)
        self._pause = Deadline(0)

    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        if not key.startswith(KEPT_FOLDERS):
            return self.remote.put(key, content, overwrite=overwrite)
        if self._pause.passed:
            try:
                return self._send(key, content, overwrite)
            except InfraError as error:
                self._pause = Deadline(RETRY_AFTER_S)
                log.warning(
                    f"warning: {error}\nResults are kept in {self.waiting.root}; "
                    "the next command that reaches this store sends them."
                )
        self.waiting.put(key, content, overwrite=overwrite)

    def add(self, new: Mapping[str, Path]) -> None:
        self.remote.add(new)

    def open(self, key: str) -> BinaryIO:
        with suppress(FileNotFoundError):
            return self.waiting.open(key)
        return self.remote.open(key)

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        return self.remote.read(keys, tail)

    def stamps(self, folder: str) -> dict[str, str]:
        self._send_waiting()
        return self.remote.stamps(folder)

    def sizes(self, folder: str) -> dict[str, int | None]:
        self._send_waiting()
        return self.remote.sizes(folder)

    def remove(self, keys: Sequence[str]) -> None:
        self.remote.remove(keys)

    def _send(self, key: str, content: bytes | Path, overwrite: bool) -> None:
        self._send_waiting()
        self.remote.put(key, content, overwrite=overwrite)

    def _send_waiting(self) -> None:
        for folder in KEPT_FOLDERS:
            for key in self.waiting.stamps(folder):
                path = self.waiting.root / key
                with suppress(FileExistsError, FileNotFoundError):  # another process sent it first
                    self.remote.put(key, path, overwrite=folder == "files")
                path.unlink(missing_ok=True)

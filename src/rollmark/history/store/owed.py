"""Shows a store together with what it could not take, so that a full or read-only one still reads true."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from rollmark.history.store.blobs import Blobs


class OwedBlobs:
    def __init__(self, stored: Blobs, owed: dict[str, bytes | Path]) -> None:
        self._stored = stored
        self._owed = owed

    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        self._stored.put(key, content, overwrite=overwrite)

    def add(self, new: Mapping[str, Path]) -> None:
        self._stored.add(new)

    def remove(self, keys: Sequence[str]) -> None:
        self._stored.remove(keys)

    def sizes(self, folder: str) -> dict[str, int | None]:
        return self._stored.sizes(folder)

    def open(self, key: str) -> BinaryIO:
        if (content := self._owed.get(key)) is None:
            return self._stored.open(key)
        return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        for key, stored in zip(keys, self._stored.read(keys, tail), strict=True):
            if stored is not None or key not in self._owed:
                yield stored
                continue
            with self.open(key) as file:
                file.seek(max(0, file.seek(0, io.SEEK_END) - tail) if tail else 0)
                yield file.read()

    def stamps(self, folder: str) -> dict[str, str]:
        return {
            key: "owed" for key in list(self._owed) if key.startswith(f"{folder}/")
        } | self._stored.stamps(folder)

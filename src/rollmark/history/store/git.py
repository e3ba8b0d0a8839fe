"""Blobs as the files of a git branch. A write is a commit, made again if another writer's came first."""

import io
import logging
import os
import random
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rollmark.errors import InfraError, UsageError
from rollmark.files.text import MIB
from rollmark.history.store.blobs import FolderBlobs, checked_key
from rollmark.history.store.git_clone import Clone
from rollmark.history.store.git_remote import DEFAULT_BRANCH, Remote
from rollmark.phrasing import count
from rollmark.system.deadline import Deadline

MAX_FILE_BYTES = 8 * MIB  # a log or an artifact: every full clone of the repository carries it for ever
MAX_DOCUMENT_BYTES = 90 * MIB  # GitHub refuses a file of 100 MiB
MAX_PUSH_BYTES = 500 * MIB  # and a push of 2 GiB
FRESH_SECONDS = 5  # so that the many reads of one query ask the remote once
RACE_SECONDS = 300
REFUSALS = 3  # a push is also refused while another writer's is being applied

MARKER = "rollmark-store.md"
_ABOUT = b"This branch is a Rollmark store: the history of a suite's runs. Do not merge it.\n"
_FILES, _INDEX = "files/", "index/"
_TOO_LARGE = ".too-large.txt"
_REFUSAL = re.compile("remote rejected|HTTP 413")

log = logging.getLogger(__name__)


class GitBlobs:
    def __init__(self, remote: Remote, folder: Path) -> None:
        self._clone = Clone(remote, folder / "clone")
        self._cache = FolderBlobs(folder)  # the index: each version of it would stay in the branch
        self._large = FolderBlobs(folder / "large")
        self._tip: str | None = None
        self._objects: dict[str, str] = {}  # key → object id, at the tip
        self._fresh = Deadline(0)
        self.lock = self._clone.lock

    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        self.put_with({}, key, content, overwrite)

    def put_with(self, new: Mapping[str, Path], key: str, content: bytes | Path, overwrite: bool) -> None:
        """`add(new)` and `put`, in one push."""
        if key.startswith(_INDEX):
            return self._cache.put(key, content, overwrite=overwrite)
        with self.lock:
            *earlier, last = self._batches(new)
            for batch in earlier:
                self._commit(batch)
            self._commit(last, self._fitted(key, content), overwrite)

    def add(self, new: Mapping[str, Path]) -> None:
        """In as few pushes as hosts allow."""
        with self.lock:
            for batch in filter(None, self._batches(new)):
                self._commit(batch)

    def remove(self, keys: Sequence[str]) -> None:
        """From the branch's latest commit. The earlier ones keep them, since a store is never forced."""
        with self.lock:
            self._commit({}, gone=keys)
        self._large.remove([key.removesuffix(_TOO_LARGE) for key in keys])

    def keep_here(self, key: str, content: bytes | Path) -> Path:
        """For what the branch cannot have whole. This machine then reads it from there."""
        self._large.put(key, content)
        return self._large.root / key

    def sizes(self, folder: str) -> dict[str, int | None]:
        return dict.fromkeys(self.stamps(folder))

    def open(self, key: str) -> BinaryIO:
        with suppress(FileNotFoundError):
            return self._large.open(key)
        [content] = self.read([key])
        if content is None:
            raise FileNotFoundError(key)
        return io.BytesIO(content)

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        if all(key.startswith(_INDEX) for key in keys):
            yield from self._cache.read(keys, tail)
            return
        has_files = any(key.startswith(_FILES) for key in keys)
        with self.lock:
            objects = self._current()
            # A query goes on to read the other tests' records, so they come in the same request.
            documents = (one for key, one in objects.items() if not (has_files or key.startswith(_FILES)))
            self._clone.fetch_objects([objects[key] for key in keys if key in objects], documents)
        size = 16 if has_files else 256  # so many are in memory at once
        for start in range(0, len(keys), size):
            wanted = [objects.get(key) for key in keys[start : start + size]]
            with self.lock:
                contents = iter(self._clone.read(list(filter(None, wanted))))
            yield from (next(contents)[-(tail or 0) :] if one else None for one in wanted)

    def stamps(self, folder: str) -> dict[str, str]:
        if f"{folder}/".startswith(_INDEX):
            return self._cache.stamps(folder)
        with self.lock:
            return {key: one for key, one in self._current().items() if key.startswith(f"{folder}/")}

    def _current(self) -> dict[str, str]:
        if self._fresh.passed:
            self._refresh()
        return self._objects

    def _refresh(self) -> None:
        self._fresh = Deadline(0)
        if (tip := self._clone.remote_tip()) != self._tip or not self._clone.is_at(tip):
            tip, objects = self._clone.fetch(tip) if tip else (None, {})
            code = [key for key in objects if "/" not in key and not key.endswith((".json", ".md"))]
            if tip and (code or MARKER not in objects):
                remote = self._clone.remote
                raise UsageError(
                    f"the branch {remote.branch} of {remote.address} is not a store, and is left alone: "
                    + (f"it holds {code[0]}" if code else f"it has no {MARKER}")
                    + f". Name a new branch, as in git:origin#{DEFAULT_BRANCH}"
                )
            self._tip, self._objects = tip, objects
        self._fresh = Deadline(FRESH_SECONDS)

    def _commit(
        self,
        new: Mapping[str, bytes | Path],
        put: Mapping[str, bytes | Path] = {},
        overwrite: bool = True,
        gone: Sequence[str] = (),
    ) -> None:
        race, refusals, has_pushed = Deadline(RACE_SECONDS), 0, False
        self._refresh()
        while True:
            if not overwrite and (taken := [key for key in put if key in self._objects or key in new]):
                # After a push, what is in the way may be our own commit, whose answer was lost.
                if has_pushed and list(self.read(taken)) == [bytes_of(put[key]) for key in taken]:
                    return
                raise FileExistsError(taken[0])
            files: dict[str, bytes | Path | None] = {key: None for key in gone if key in self._objects}
            files |= {key: content for key, content in new.items() if key not in self._objects} | dict(put)
            if not files:
                return
            message = (
                f"Store {next(iter(put))}"
                if put
                else f"{'Prune' if gone else 'Store'} {count(len(files), 'file')}"
            )
            parent, has_pushed, self._fresh = self._tip, True, Deadline(0)
            try:
                return self._clone.push(parent, files if parent else {MARKER: _ABOUT, **files}, message)
            except InfraError as error:
                time.sleep(random.uniform(0, 0.3))
                self._refresh()
                refusals = refusals + 1 if self._tip == parent else 0
                if refusals == REFUSALS and _REFUSAL.search(str(error)):
                    raise Refused(*error.args) from error
                if refusals == REFUSALS or race.passed:
                    raise

    def _batches(self, new: Mapping[str, Path]) -> list[dict[str, bytes | Path]]:
        batches: list[dict[str, bytes | Path]] = [{}]
        room = MAX_PUSH_BYTES
        for name, path in new.items():
            for key, content in self._fitted(name, path).items():
                if _size(content) > room:
                    batches.append({})
                    room = MAX_PUSH_BYTES
                batches[-1][key] = content
                room -= _size(content)
        return batches

    def _fitted(self, key: str, content: bytes | Path) -> dict[str, bytes | Path]:
        """What the branch gets of it."""
        size, is_file = _size(content), checked_key(key).startswith(_FILES)
        if size <= (MAX_FILE_BYTES if is_file else MAX_DOCUMENT_BYTES):
            return {key: content}
        limit = f"a git store's limit of {(MAX_FILE_BYTES if is_file else MAX_DOCUMENT_BYTES) // MIB} MiB"
        if not is_file:
            raise UsageError(f"{key} is {size:,} bytes, over {limit}; split what it was made from")
        whole = self._large.root / key
        if not whole.exists():
            self.keep_here(key, content)
            log.warning(f"warning: {key} is over {limit}; only this machine has all of it, in {whole}")
        note = f"This file was {size:,} bytes, over {limit}."
        if not key.endswith("/output.log"):  # a part of an archive would pass for a damaged one
            return {f"{key}{_TOO_LARGE}": f"{note} It stayed on the machine that stored it.\n".encode()}
        with whole.open("rb") as file:
            start = file.read(MAX_FILE_BYTES // 8) + f"\n[{note} Its middle is left out.]\n".encode()
            file.seek(len(start) - MAX_FILE_BYTES, os.SEEK_END)
            return {key: start + file.read()}


class Refused(InfraError):
    """The remote is there, and will not take a push."""


def _size(content: bytes | Path) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def bytes_of(content: bytes | Path) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content

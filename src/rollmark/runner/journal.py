"""A write-ahead log of records that are not stored yet. If the runner is killed, the next stores them.

A run's folder is locked for as long as its runner lives.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from rollmark.errors import RollmarkError
from rollmark.files.atomic import replacing, write_atomically
from rollmark.history.record import Attempt, SuiteListing, decode, encode, new_id
from rollmark.history.store.store import Store
from rollmark.runner.draft import LOG_FILE, AttemptState, Draft, now
from rollmark.runner.judge import Judgement
from rollmark.runner.padded_file import write_padded

FOLDER = "running"
# Room for a verdict on a full disk, before a test has begun and after.
WAITING_PADDING, RUNNING_PADDING = 2**11, 2**15
_LISTING = "listing"

Fetch = Callable[[Path], object]  # writes a file of the attempt there


class Journal:
    def __init__(self, store: Store, folder: Path) -> None:
        """Raises BlockingIOError if the folder's runner is alive."""
        self.store = store
        self.folder = folder
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise

    @classmethod
    def begin(cls, store: Store) -> "Journal":
        """It is hidden until `reveal`, so that a kill leaves a draft of every test or of none."""
        for stale in (store.local_dir / FOLDER).glob(".[0-9]*"):
            with suppress(OSError):
                if time.time() - stale.stat().st_mtime > 86400:
                    cls(store, stale).close()
        hidden = store.local_dir / FOLDER / f".{new_id()}"
        hidden.mkdir(parents=True)
        return cls(store, hidden)

    @classmethod
    def abandoned(cls, store: Store) -> Iterator["Journal"]:
        for folder in sorted((store.local_dir / FOLDER).glob("[0-9]*")):
            try:
                yield cls(store, folder)
            except (BlockingIOError, FileNotFoundError):
                continue
            except PermissionError as error:
                store.damaged[f"{FOLDER}/{folder.name}"] = str(error.strerror)

    @property
    def run_id(self) -> str:
        return self.folder.name.removeprefix(".")

    def reveal(self) -> None:
        self.folder = self.folder.rename(self.folder.with_name(self.run_id))

    def withdraw(self) -> None:
        """For a run that cannot begin after all, and so leaves no records."""
        self.folder = self.folder.rename(self.folder.with_name(f".{self.run_id}"))

    def close(self) -> None:
        if self.folder.name != self.run_id or not (self.draft_paths() or self.clusters()):
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)

    def draft_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def save(self, draft: Draft) -> None:
        """On a full disk it overwrites the last draft with what fits. Raises OSError if nothing does."""
        padding = RUNNING_PADDING if draft.attempt_state or draft.record.attempts else WAITING_PADDING
        shorter = (form.model_dump_json().encode() for form in draft.shorter_forms())
        write_padded(self._path_of(draft), draft.model_dump_json().encode(), padding, shorter)

    def try_to_save(self, draft: Draft) -> None:
        """For a draft that this process still holds, and may yet store."""
        with suppress(OSError):
            self.save(draft)

    def save_listing(self, listing: SuiteListing) -> None:
        write_atomically(self.folder / _LISTING, encode(listing))

    def store_listing(self) -> None:
        if (path := self.folder / _LISTING).exists():
            with suppress(FileExistsError):
                self.store.put_listing(decode(SuiteListing, path.read_bytes()))
            path.unlink()

    def clusters(self) -> list[str]:
        """The remote clusters that the run launched and has not ended."""
        return [path.stem for path in self.folder.glob("*.cluster")]

    def note_cluster(self, name: str, *, running: bool) -> None:
        marker = self.folder / f"{name}.cluster"
        if running:
            marker.touch()
        else:
            marker.unlink(missing_ok=True)

    def attempt_folder(self, draft: Draft) -> Path:
        return self.folder / draft.attempt_folder

    def end_attempt(
        self, draft: Draft, attempt_state: AttemptState, judgement: Judgement, fetch: Mapping[str, Fetch] = {}
    ) -> Attempt:
        """Makes the attempt's outcome the record's. That is saved before any file is fetched or stored.

        `fetch` is by an artifact's name. A fault of the disk or the store does not change the outcome.
        """
        has_log = (self.attempt_folder(draft) / LOG_FILE).exists()
        draft.add_attempt(attempt_state, judgement, has_log=has_log)
        self.try_to_save(draft)
        with suppress(RollmarkError, OSError):
            if packages := attempt_state.packages:
                draft.update(packages=self.store.put_packages(packages))
        self._fetch_artifacts(draft, fetch)
        self._store_files(draft)
        self.try_to_save(draft)
        return draft.record.attempts[-1]

    def drop_unfetched(self, draft: Draft) -> None:
        """For a killed runner's draft, whose record must not name an artifact that never arrived."""
        if not draft.record.attempts:
            return
        for name, key in draft.record.attempts[-1].artifacts.items():
            if key in draft.files_due and not (self.folder / draft.files_due[key]).exists():
                try:
                    self.store.open_file(key).close()
                except (RollmarkError, OSError):
                    draft.drop_artifact(name, "was not fetched: its runner was killed")

    def finish(self, draft: Draft, *notes: str) -> str | None:
        """Stores the record. Returns why the store lacks it or one of its files; the draft then stays."""
        ended = draft.record.finished_at if draft.record.attempts else now()
        draft.update(finished_at=ended, notes=[*draft.record.notes, *notes])
        draft.is_finished = True
        problem = self._store_files(draft)
        try:
            with suppress(FileExistsError):  # its runner died between storing it and saying so
                if not draft.is_stored:
                    self.store.put_record(draft.record)
            draft.is_stored = True
        except (RollmarkError, OSError) as error:
            self.store.owe_record(draft.record)
            problem = _in_words(error)
        if problem:
            self.try_to_save(draft)
            for key, file in draft.files_due.items():
                self.store.owe_file(key, self.folder / file)
        else:
            with suppress(OSError):
                self._path_of(draft).unlink()
            shutil.rmtree(self.folder / draft.record.id, ignore_errors=True)
        return problem

    def _fetch_artifacts(self, draft: Draft, fetch: Mapping[str, Fetch]) -> None:
        for name, write in fetch.items():
            key = draft.record.attempts[-1].artifacts[name]
            try:
                with replacing(self.folder / draft.files_due[key]) as path:
                    write(path)
            except (RollmarkError, OSError) as error:
                draft.drop_artifact(name, f"could not be fetched: {_in_words(error)}")

    def _store_files(self, draft: Draft) -> str | None:
        """Those that the store does not take stay due. Returns why."""
        problem = None
        for key, file in list(draft.files_due.items()):
            try:
                if (self.folder / file).exists():  # else it was stored just before a kill
                    self.store.move_file(key, self.folder / file)
                del draft.files_due[key]
            except (RollmarkError, OSError) as error:
                problem = _in_words(error)
        return problem

    def _path_of(self, draft: Draft) -> Path:
        return self.folder / f"{draft.record.id}.json"


def _in_words(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)

"""What a run still owes to the store. It is on disk, so that a killed runner's debt can be paid by the next.

A run's folder is locked for as long as its runner lives.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field

from rollmark.errors import RollmarkError
from rollmark.files.atomic import replacing, write_atomically
from rollmark.files.logs import shortened
from rollmark.history.record import (
    FAILING,
    Attempt,
    ClusterFacts,
    Phase,
    Record,
    SuiteListing,
    decode,
    encode,
    new_id,
)
from rollmark.history.store.store import Store, file_key
from rollmark.phrasing import count
from rollmark.runner.judge import Judgement
from rollmark.suite.plan import PlannedTest

FOLDER = "running"
# A draft's file ends in spaces, so that its verdict has room when the disk has none. By whether it has begun:
PADDING_BYTES = {False: 2**11, True: 2**15}
MAX_TEXT_LENGTH = 2000  # of a reason or a note
MAX_NOTES = 100
_LISTING = "listing"

Fetch = Callable[[Path], object]  # writes a file of the attempt there


def now() -> datetime:
    return datetime.now(UTC)


class RemoteJob(BaseModel):
    """Enough to find a job again. Tokens stay in the cluster registry."""

    cluster: str  # as `--on` takes it
    owned: bool
    test: PlannedTest


class AttemptState(BaseModel):
    """An attempt that has begun."""

    started_at: AwareDatetime = Field(default_factory=now)
    phase: str = "cluster"
    phases: list[Phase] = []
    exit_code: int | None = None
    job_id: str | None = None
    remote: RemoteJob | None = None
    cluster: ClusterFacts | None = None
    dead_nodes: list[str] = []  # before the attempt
    versions: dict[str, str] = {}
    packages: dict[str, str] = {}
    notes: list[str] = []
    files: list[str] = []  # artifacts; each is in the attempt's folder under its position here
    not_kept: dict[str, str] = {}


class Draft(BaseModel):
    """A test's record so far."""

    record: Record
    fingerprint: str = ""  # of all that decides its result: files, command, variables and place
    # Version 0.1 wrote it as "flight".
    attempt_state: AttemptState | None = Field(
        default=None, validation_alias=AliasChoices("attempt_state", "flight")
    )
    files_due: dict[str, str] = {}  # a key that the record names → the file in the journal
    is_finished: bool = False  # its runner was not killed; the store failed
    is_stored: bool = False  # the record; its files may still be due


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
        """For a run that cannot begin after all, and owes nothing."""
        self.folder = self.folder.rename(self.folder.with_name(f".{self.run_id}"))

    def close(self) -> None:
        if self.folder.name != self.run_id or not (self.draft_paths() or self.clusters()):
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)

    def draft_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def save(self, draft: Draft) -> None:
        """On a full disk it overwrites the last draft with what fits. Raises OSError if nothing does."""
        path, has_begun = self._path_of(draft), bool(draft.attempt_state or draft.record.attempts)
        try:
            write_atomically(path, draft.model_dump_json().encode() + b" " * PADDING_BYTES[has_begun])
        except OSError:
            room = path.stat().st_size if path.exists() else 0
            forms = (one.model_dump_json().encode() for one in _ever_smaller(draft))
            if not (data := next((form for form in forms if len(form) <= room), None)):
                raise
            with path.open("r+b", buffering=0) as file:
                file.write(data.ljust(room))
                os.fsync(file.fileno())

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
        marker.touch() if running else marker.unlink(missing_ok=True)

    def attempt_folder(self, draft: Draft) -> Path:
        return self.folder / draft.record.id / str(len(draft.record.attempts) + 1)

    def end_attempt(
        self, draft: Draft, attempt_state: AttemptState, judgement: Judgement, fetch: Mapping[str, Fetch] = {}
    ) -> Attempt:
        """Makes the attempt's outcome the record's. That is saved before any file is fetched or stored.

        `fetch` is by an artifact's name. A fault of the disk or the store does not change the outcome.
        """
        record, folder = draft.record, self.attempt_folder(draft)

        def due(file: str, name: str) -> str:
            key = file_key(record.id, f"attempt-{folder.name}/{name}")
            draft.files_due[key] = str((folder / file).relative_to(self.folder))
            return key

        reason = judgement.reason and shortened(judgement.reason, MAX_TEXT_LENGTH)
        attempt = Attempt(
            status=judgement.status,
            exit_code=attempt_state.exit_code,
            phase=None if judgement.status in ("passed", "skipped") else attempt_state.phase,
            reason=reason,
            started_at=attempt_state.started_at,
            phases=attempt_state.phases,
            log=due("log", "output.log") if (folder / "log").exists() else None,
            artifacts={name: due(str(n), _safe_name(name, n)) for n, name in enumerate(attempt_state.files)},
            not_kept=attempt_state.not_kept,
        )
        notes = [*attempt_state.notes, *_notes_on(attempt.not_kept), *map(str, judgement.said("notes", list))]
        more = [f"and {count(len(notes) - MAX_NOTES, 'more note')}"] * (len(notes) > MAX_NOTES)
        changes = {
            "status": judgement.status,
            "reason": reason,
            "flaky": judgement.status == "passed" and any(one.status in FAILING for one in record.attempts),
            "started_at": record.started_at if record.attempts else attempt_state.started_at,
            "finished_at": now(),
            "attempts": [*record.attempts, attempt],
            "cluster": attempt_state.cluster,
            "versions": attempt_state.versions,
            "packages": None,
            "metrics": judgement.metrics,
            "metric_rules": judgement.rules,
            "result": judgement.result,
            "skipped_parts": {
                shortened(str(part), MAX_TEXT_LENGTH): shortened(str(why), MAX_TEXT_LENGTH)
                for part, why in list(judgement.said("skipped_parts", dict).items())[:MAX_NOTES]
            },
            "notes": [shortened(note, MAX_TEXT_LENGTH) for note in notes[:MAX_NOTES]] + more,
        }
        draft.record, draft.attempt_state = record.model_copy(update=changes), None
        self.try_to_save(draft)
        with suppress(RollmarkError, OSError):
            if packages := attempt_state.packages:
                draft.record = draft.record.model_copy(update={"packages": self.store.put_packages(packages)})
        self._fetch_artifacts(draft, fetch)
        self._store_files(draft)
        self.try_to_save(draft)
        return draft.record.attempts[-1]

    def drop_unfetched(self, draft: Draft) -> None:
        """For a killed runner's draft, whose record must not name an artifact that never arrived."""
        for name, key in draft.record.attempts[-1].artifacts.items() if draft.record.attempts else ():
            if key in draft.files_due and not (self.folder / draft.files_due[key]).exists():
                try:
                    self.store.open_file(key).close()
                except (RollmarkError, OSError):
                    _drop_artifact(draft, name, "was not fetched: its runner was killed")

    def finish(self, draft: Draft, *notes: str) -> str | None:
        """Stores the record. Returns why the store lacks it or one of its files; the draft then stays."""
        ended = draft.record.finished_at if draft.record.attempts else now()
        changes = {"finished_at": ended, "notes": [*draft.record.notes, *notes]}
        draft.record, draft.is_finished = draft.record.model_copy(update=changes), True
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
            try:
                with replacing(
                    self.folder / draft.files_due[draft.record.attempts[-1].artifacts[name]]
                ) as path:
                    write(path)
            except (RollmarkError, OSError) as error:
                _drop_artifact(draft, name, f"could not be fetched: {_in_words(error)}")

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


def _ever_smaller(draft: Draft) -> Iterator[Draft]:
    """A pass without its metrics must not count as a whole one, so their loss is a skipped part."""
    record, why = draft.record, "the store's disk was full"
    without_result = {"result": None, "notes": [*record.notes, f"its result is not in the record: {why}"]}
    bare: dict[str, object] = {
        "result": None,
        "notes": [],
        "metrics": {},
        "metric_rules": {},
        "skipped_parts": {"its result": why},
    }
    for changes in ({}, without_result, bare):
        yield draft.model_copy(update={"record": record.model_copy(update=changes)})


def _drop_artifact(draft: Draft, name: str, why: str) -> None:
    *earlier, attempt = draft.record.attempts
    del draft.files_due[attempt.artifacts[name]]
    kept = {other: key for other, key in attempt.artifacts.items() if other != name}
    attempt = attempt.model_copy(update={"artifacts": kept, "not_kept": attempt.not_kept | {name: why}})
    changes = {"attempts": [*earlier, attempt], "notes": [*draft.record.notes, *_notes_on({name: why})]}
    draft.record = draft.record.model_copy(update=changes)


def _notes_on(not_kept: Mapping[str, str]) -> list[str]:
    return [f"the artifact {name} {why}" for name, why in not_kept.items()]


def _in_words(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _safe_name(name: str, number: int) -> str:
    safe = "".join(
        letter if letter.isascii() and (letter.isalnum() or letter in "._-") else "_" for letter in name
    )
    return safe if safe == "result.json" else f"{number}-{safe[-100:]}"

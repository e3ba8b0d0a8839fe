"""What a run still owes to the store. It is on disk, so that a killed runner's debt can be paid by the next.

A run's folder is locked for as long as its runner lives.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field

from rollmark.files.atomic import write_atomically
from rollmark.history.record import FAILING, Attempt, ClusterFacts, Phase, Record, new_id
from rollmark.history.store.store import Store, file_key
from rollmark.runner.judge import Judgement
from rollmark.suite.plan import PlannedTest

FOLDER = "running"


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


class Draft(BaseModel):
    """A test's record so far."""

    record: Record
    fingerprint: str = ""  # of all that decides its result: files, command, variables and place
    # Version 0.1 wrote it as "flight".
    attempt_state: AttemptState | None = Field(
        default=None, validation_alias=AliasChoices("attempt_state", "flight")
    )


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
        hidden = store.local_dir / FOLDER / f".{new_id()}"
        hidden.mkdir(parents=True)
        journal = cls(store, hidden)
        journal.folder = hidden.rename(hidden.with_name(hidden.name[1:]))  # seen only once it is locked
        return journal

    @classmethod
    def abandoned(cls, store: Store) -> Iterator["Journal"]:
        for folder in sorted((store.local_dir / FOLDER).glob("[0-9]*")):
            try:
                yield cls(store, folder)
            except (BlockingIOError, FileNotFoundError):
                continue

    @property
    def run_id(self) -> str:
        return self.folder.name

    def close(self) -> None:
        if not self.draft_paths() and not self.clusters():
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)

    def draft_paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def save(self, draft: Draft) -> None:
        write_atomically(self.folder / f"{draft.record.id}.json", draft.model_dump_json().encode())

    def clusters(self) -> list[str]:
        """The remote clusters that the run launched and has not ended."""
        return [path.stem for path in self.folder.glob("*.cluster")]

    def note_cluster(self, name: str, *, running: bool) -> None:
        marker = self.folder / f"{name}.cluster"
        marker.touch() if running else marker.unlink(missing_ok=True)

    def attempt_folder(self, draft: Draft) -> Path:
        folder = self.folder / draft.record.id / str(len(draft.record.attempts) + 1)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def end_attempt(self, draft: Draft, attempt_state: AttemptState, judgement: Judgement) -> Attempt:
        """Moves the attempt's files to the store, and makes its outcome the record's."""
        record, folder = draft.record, self.attempt_folder(draft)

        def stored(file: str, name: str) -> str:
            key = file_key(record.id, f"attempt-{folder.name}/{name}")
            self.store.put_file(key, folder / file)
            return key

        attempt = Attempt(
            status=judgement.status,
            exit_code=attempt_state.exit_code,
            phase=None if judgement.status in ("passed", "skipped") else attempt_state.phase,
            reason=judgement.reason,
            started_at=attempt_state.started_at,
            phases=attempt_state.phases,
            log=stored("log", "output.log") if (folder / "log").exists() else None,
            artifacts={
                name: stored(str(n), _safe_name(name, n)) for n, name in enumerate(attempt_state.files)
            },
        )
        changes = {
            "status": judgement.status,
            "reason": judgement.reason,
            "flaky": judgement.status == "passed" and any(one.status in FAILING for one in record.attempts),
            "started_at": record.started_at if record.attempts else attempt_state.started_at,
            "attempts": [*record.attempts, attempt],
            "cluster": attempt_state.cluster,
            "versions": attempt_state.versions,
            "packages": self.store.put_packages(packages) if (packages := attempt_state.packages) else None,
            "metrics": judgement.metrics,
            "metric_rules": judgement.rules,
            "result": judgement.result,
            "skipped_parts": {
                str(part): str(why) for part, why in judgement.said("skipped_parts", dict).items()
            },
            "notes": [*attempt_state.notes, *map(str, judgement.said("notes", list))],
        }
        draft.record, draft.attempt_state = record.model_copy(update=changes), None
        self.save(draft)
        shutil.rmtree(folder, ignore_errors=True)
        return attempt

    def finish(self, draft: Draft, *notes: str) -> Record:
        changes = {"finished_at": now(), "notes": [*draft.record.notes, *notes]}
        record = draft.record.model_copy(update=changes)
        with suppress(FileExistsError):  # its runner died between storing it and saying so
            self.store.put_record(record)
        (self.folder / f"{record.id}.json").unlink()
        return record


def _safe_name(name: str, number: int) -> str:
    safe = "".join(
        letter if letter.isascii() and (letter.isalnum() or letter in "._-") else "_" for letter in name
    )
    return safe if safe == "result.json" else f"{number}-{safe[-100:]}"

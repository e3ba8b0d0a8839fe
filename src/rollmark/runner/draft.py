"""A test's record while the test runs, and how each attempt changes it. Nothing here touches a disk."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import AliasChoices, AwareDatetime, BaseModel, Field

from rollmark.files.logs import shortened
from rollmark.history.record import FAILING, Attempt, ClusterFacts, Phase, Record
from rollmark.history.store.store import file_key
from rollmark.metrics import unread_entries
from rollmark.phrasing import count
from rollmark.runner.judge import Judgement
from rollmark.runner.node.protocol import RESULT_FILE
from rollmark.suite.plan import PlannedTest

MAX_TEXT_LENGTH = 2000  # of a reason or a note
MAX_NOTES = 100
LOG_FILE = "log"  # in an attempt's folder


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
    # The oldest stored journals call it "flight".
    attempt_state: AttemptState | None = Field(
        default=None, validation_alias=AliasChoices("attempt_state", "flight")
    )
    files_due: dict[str, str] = {}  # not stored yet: a key that the record names → its file in the journal
    is_finished: bool = False  # its runner was not killed; the store failed
    is_stored: bool = False  # the record; its files may still be due

    @property
    def attempt_folder(self) -> str:
        """Of the attempt that runs or comes next, within the journal."""
        return f"{self.record.id}/{len(self.record.attempts) + 1}"

    def update(self, **fields: Any) -> None:
        self.record = self.record.model_copy(update=fields)

    def add_attempt(self, state: AttemptState, judgement: Judgement, *, has_log: bool) -> None:
        """Its outcome becomes the record's."""
        earlier = self.record.attempts
        attempt = Attempt(
            status=judgement.status,
            exit_code=state.exit_code,
            phase=None if judgement.status in ("passed", "skipped") else state.phase,
            reason=judgement.reason and _short(judgement.reason),
            started_at=state.started_at,
            phases=state.phases,
            log=self._add_file(LOG_FILE, "output.log") if has_log else None,
            artifacts={
                name: self._add_file(str(number), _stored_name(name, number))
                for number, name in enumerate(state.files)
            },
            not_kept=state.not_kept,
        )
        skipped_parts = list(judgement.reported("skipped_parts", dict).items())[:MAX_NOTES]
        of_result = [*unread_entries(judgement.result or {}), *judgement.reported("notes", list)]
        self.update(
            status=judgement.status,
            reason=attempt.reason,
            flaky=judgement.status == "passed" and any(one.status in FAILING for one in earlier),
            started_at=self.record.started_at if earlier else state.started_at,
            finished_at=now(),
            attempts=[*earlier, attempt],
            cluster=state.cluster,
            versions=state.versions,
            packages=None,
            metrics=judgement.metrics,
            metric_rules=judgement.rules,
            result=judgement.result,
            skipped_parts={_short(part): _short(why) for part, why in skipped_parts},
            notes=_limited([*state.notes, *_notes_on(state.not_kept), *of_result]),
        )
        self.attempt_state = None

    def drop_artifact(self, name: str, why: str) -> None:
        """From the last attempt."""
        *earlier, attempt = self.record.attempts
        del self.files_due[attempt.artifacts[name]]
        kept = {other: key for other, key in attempt.artifacts.items() if other != name}
        attempt = attempt.model_copy(update={"artifacts": kept, "not_kept": attempt.not_kept | {name: why}})
        self.update(attempts=[*earlier, attempt], notes=[*self.record.notes, *_notes_on({name: why})])

    def shorter_forms(self) -> Iterator["Draft"]:
        """For a full disk. A pass without its metrics is not a whole one, so their loss is a skipped part."""
        why, shorter = "the store's disk was full", self.model_copy()
        shorter.update(result=None, notes=[*self.record.notes, f"its result is not in the record: {why}"])
        yield shorter
        shortest = shorter.model_copy()
        shortest.update(notes=[], metrics={}, metric_rules={}, skipped_parts={"its result": why})
        yield shortest

    def _add_file(self, file: str, stored_name: str) -> str:
        """Returns its key in the store."""
        key = file_key(self.record.id, f"attempt-{len(self.record.attempts) + 1}/{stored_name}")
        self.files_due[key] = f"{self.attempt_folder}/{file}"
        return key


def _short(text: object) -> str:
    return shortened(str(text), MAX_TEXT_LENGTH)


def _limited(notes: list[object]) -> list[str]:
    kept = list(map(_short, notes[:MAX_NOTES]))
    if len(notes) > MAX_NOTES:
        kept.append(f"and {count(len(notes) - MAX_NOTES, 'more note')}")
    return kept


def _notes_on(not_kept: Mapping[str, str]) -> list[str]:
    return [f"the artifact {name} {why}" for name, why in not_kept.items()]


def _stored_name(artifact: str, number: int) -> str:
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", artifact)
    return plain if plain == RESULT_FILE else f"{number}-{plain[-100:]}"

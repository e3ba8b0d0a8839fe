"""Looks into the journal of a runner that is alive, for the log of a test that has no record yet."""

import fcntl
import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple

from rollmark.history.store.store import Store
from rollmark.runner.draft import LOG_FILE, Draft
from rollmark.runner.journal import FOLDER

POLL_SECONDS = 0.2


class UnfinishedTest(NamedTuple):
    path: Path  # of its draft
    draft: Draft

    @property
    def log(self) -> Path:
        """Of the attempt that runs or comes next."""
        return self.path.parent / self.draft.attempt_folder / LOG_FILE


def find_unfinished(store: Store, test: str) -> UnfinishedTest | None:
    """The latest that runs, or else one that waits for its turn."""
    drafts = [(path, _draft_at(path)) for path in sorted(store.local_dir.glob(f"{FOLDER}/[0-9]*/*.json"))]
    found = [
        UnfinishedTest(path, draft)
        for path, draft in drafts
        if draft and (draft.record.name, draft.record.purpose) == (test, "suite")
    ]
    running = [one for one in found if one.draft.attempt_state]
    return running[-1] if running else next(iter(found), None)


def follow_log(test: UnfinishedTest, out: IO[bytes]) -> int:
    """Copies each attempt's log as it grows. Returns the number of the last attempt that it showed, or 0."""
    shown = 0
    while True:
        with ExitStack() as files:
            log, number = None, len(test.draft.record.attempts) + 1
            while True:
                draft = _draft_at(test.path)  # first, so that the copy after an end is whole
                if log is None:
                    with suppress(FileNotFoundError):
                        log, shown = files.enter_context(test.log.open("rb")), number
                if log:
                    shutil.copyfileobj(log, out)
                    out.flush()
                if draft is None:
                    return shown
                if len(draft.record.attempts) >= number:
                    break
                time.sleep(POLL_SECONDS)
        test = UnfinishedTest(test.path, draft)


def _draft_at(path: Path) -> Draft | None:
    """None once the test has ended, or its runner has."""
    try:
        draft = Draft.model_validate_json(path.read_bytes())
        return draft if not draft.is_finished and _is_locked(path.parent) else None
    except (OSError, ValueError):
        return None


def _is_locked(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False

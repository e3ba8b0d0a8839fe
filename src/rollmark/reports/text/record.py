"""A record's name, status, time and log, as the terminal and JUnit show them."""

import os
from collections import deque

from rich.text import Text

from rollmark.errors import RollmarkError
from rollmark.files.logs import printable
from rollmark.history.record import Attempt, Record
from rollmark.history.store.store import Store
from rollmark.phrasing import duration, one_line

TAIL_LINES = 20
TAIL_BYTES = 2**16
STYLES = {"passed": "green", "failed": "red", "timeout": "red", "infra_error": "magenta"}


def label(record: Record) -> str:
    return one_line(record.name) + (f" #{record.repeat}" if record.repeat > 1 else "")


def log_tail(store: Store, attempt: Attempt, lines: int = TAIL_LINES) -> str:
    if attempt.log is None:
        return ""
    try:
        with store.open_file(attempt.log) as file:
            if file.seekable():
                file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            # The last two pieces, since a stream cannot seek and its very last may be short.
            end = b"".join(deque(iter(lambda: file.read(TAIL_BYTES), b""), maxlen=2))
    except (OSError, RollmarkError) as error:
        return f"(the log cannot be read: {error})"
    text = end.decode(errors="replace").rstrip()
    return "\n".join(printable(line)[:500] for line in text.splitlines()[-lines:])


def status_of(record: Record) -> Text:
    remarks = [word for word, holds in (("smoke", record.smoke), ("flaky", record.flaky)) if holds]
    suffix = f" ({', '.join(remarks)})" if remarks else ""
    return Text.assemble((record.status, STYLES.get(record.status, "yellow")), suffix)


def took(record: Record) -> str:
    return duration((record.finished_at - record.started_at).total_seconds() if record.attempts else 0)

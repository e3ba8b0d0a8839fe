"""A run on the terminal, while it goes."""

import threading
import time
from pathlib import Path
from typing import NamedTuple, Self

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from rollmark.files.logs import end_of, last_lines, printable
from rollmark.history.record import Attempt, Record
from rollmark.phrasing import one_line
from rollmark.reports.durations import duration
from rollmark.reports.text.record import label, status_of, took

QUIET_SECONDS = 60  # without a terminal, a running test is mentioned this often
_PHASES = {
    "cluster": "getting a cluster",
    "wait_for_nodes": "waiting for nodes",
    "setup": "setting up its job",
    "prepare": "preparing",
    "install": "installing on the nodes",
    "script": "running",
}


class RunningTest(NamedTuple):
    name: str
    phase: str
    log: Path
    began: float


class Progress:
    """Plain lines, and on a terminal also a live line for each running test."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._running: dict[str, RunningTest] = {}
        self._over = threading.Event()
        self._live = Live(console=console, get_renderable=self._status, transient=True, refresh_per_second=2)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        else:
            threading.Thread(target=self._mention_running, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._live.stop()

    def phase(self, record: Record, phase: str, log: Path) -> None:
        began = self._running[record.id].began if record.id in self._running else time.monotonic()
        self._running[record.id] = RunningTest(label(record), _PHASES[phase], log, began)
        if not self._console.is_terminal and self._tells_of(record):
            self._print(Text(f"{label(record)}: {_PHASES[phase]}"))

    def retrying(self, record: Record, attempt: Attempt) -> None:
        self._print(
            Text(f"{label(record)}: trying again after {attempt.status}: {printable(attempt.reason)}")
        )

    def finished(self, record: Record) -> None:
        self._running.pop(record.id, None)
        if self._tells_of(record):
            self._print(Text.assemble(f"{label(record)}: ", status_of(record), f" in {took(record)}"))

    def say(self, text: str) -> None:
        self._print(Text(one_line(text)))

    def note(self, text: str) -> None:
        self._print(Text(f"note: {one_line(text)}", "dim"))

    def _tells_of(self, record: Record) -> bool:
        """A comparison has many runs, and tells of its pairs instead."""
        return record.purpose == "suite"

    def _print(self, text: Text) -> None:
        self._console.print(text, soft_wrap=True)

    def _status(self) -> Group:
        lines = []
        for name, phase, log, began in list(self._running.values()):
            head = f"{name}: {phase}, {duration(time.monotonic() - began)}  "
            lines.append(Text.assemble(head, (_latest_words(log), "dim"), no_wrap=True, overflow="ellipsis"))
        return Group(*lines)

    def _mention_running(self) -> None:
        while not self._over.wait(QUIET_SECONDS):
            self._console.print(self._status())


def _latest_words(log: Path) -> str:
    try:
        with log.open("rb") as file:
            return printable(last_lines(end_of(file, 1000)))
    except OSError:
        return ""

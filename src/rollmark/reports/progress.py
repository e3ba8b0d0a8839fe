"""A run on the terminal, while it goes."""

import threading
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from rollmark.files.logs import end_of, last_lines, printable
from rollmark.history.record import Attempt, Record
from rollmark.phrasing import count, duration, one_line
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
    label: str
    phase: str
    log: Path
    began: float


class Progress:
    """Plain lines, and on a terminal also a live line for each running test."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._running: dict[str, RunningTest] = {}
        self._unfinished: Counter[str] = Counter()  # each test's repeats
        self._usual_seconds: Mapping[str, float] = {}
        self._jobs = 1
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

    def expect(self, repeats: Mapping[str, int], usual_seconds: Mapping[str, float], jobs: int) -> None:
        """By the tests' names. From then on the status has the time left, as far as earlier runs tell it."""
        self._unfinished, self._usual_seconds, self._jobs = Counter(repeats), usual_seconds, jobs

    def phase(self, record: Record, phase: str, log: Path) -> None:
        began = self._running[record.id].began if record.id in self._running else time.monotonic()
        self._running[record.id] = RunningTest(record.name, label(record), _PHASES[phase], log, began)
        if not self._console.is_terminal and self._tells_of(record):
            self._print(Text(f"{label(record)}: {_PHASES[phase]}"))

    def retrying(self, record: Record, attempt: Attempt) -> None:
        self._print(
            Text(f"{label(record)}: trying again after {attempt.status}: {printable(attempt.reason)}")
        )

    def finished(self, record: Record) -> None:
        self._running.pop(record.id, None)
        if self._tells_of(record):
            self._unfinished = self._unfinished - Counter([record.name])
            self._print(Text.assemble(f"{label(record)}: ", status_of(record), f" in {took(record)}"))

    def say(self, text: str) -> None:
        self._print(Text(one_line(text)))

    def note(self, text: str) -> None:
        self._print(Text(f"note: {one_line(text)}", "dim"))

    def time_left(self) -> str:
        unfinished = self._unfinished  # other threads replace it
        if not unfinished:
            return ""
        usual = {name: self._usual_seconds[name] for name in unfinished if name in self._usual_seconds}
        seconds = sum(usual[name] * unfinished[name] for name in usual)
        for test in list(self._running.values()):
            seconds -= min(time.monotonic() - test.began, usual.get(test.name, 0))
        line = f"{count(unfinished.total(), 'test')} to go"
        if seconds < 1:
            return line
        bound = "about" if len(usual) == len(unfinished) else "at least"
        side_by_side = min(self._jobs, unfinished.total())
        return f"{line}, {bound} {duration(seconds / side_by_side)} left, going by earlier runs"

    def _tells_of(self, record: Record) -> bool:
        """A comparison has many runs, and tells of its pairs instead."""
        return record.purpose == "suite"

    def _print(self, text: Text) -> None:
        self._console.print(text, soft_wrap=True)

    def _status(self) -> Group:
        lines = []
        for _, name, phase, log, began in list(self._running.values()):
            head = f"{name}: {phase}, {duration(time.monotonic() - began)}  "
            lines.append(Text.assemble(head, (_latest_words(log), "dim"), no_wrap=True, overflow="ellipsis"))
        if left := self.time_left():
            lines.append(Text(left, "dim"))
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

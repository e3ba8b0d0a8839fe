"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from rollmark import phrasing
from rollmark.system.deadline import Deadline

LOG_SECONDS = 10


@contextmanager
def progress_bar(total: int, done: int, noun: str = "episode") -> Iterator[Callable[..., None]]:
    console = Console(stderr=True)
    note_column = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), note_column)
    next_line, began, done_before = Deadline(LOG_SECONDS), time.monotonic(), done
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as progress:
        task = progress.add_task("", total=total, completed=done)

        def advance(count: int, note: str = "") -> None:
            nonlocal done, next_line
            done += count
            progress.update(task, completed=done, description=note)
            if not console.is_terminal and next_line.passed:
                next_line = Deadline(LOG_SECONDS)
                line = f"{done:,}/{phrasing.count(total, noun)}"
                if done_before < done < total:
                    seconds = (time.monotonic() - began) * (total - done) / (done - done_before)
                    line += f", about {phrasing.duration(seconds)} left"
                print(f"{line}  {note}", file=sys.stderr, flush=True)

        yield advance

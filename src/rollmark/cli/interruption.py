"""Ctrl-C, for commands that have something to tear down."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rollmark.system.signals import stop_signals

INTERRUPTED = 130


@contextmanager
def interruption() -> Iterator[threading.Event]:
    """Ctrl-C, or CI's SIGTERM, asks the run to stop. Nothing short of SIGKILL cuts its teardown short."""
    cancel = threading.Event()
    previous = {number: signal.signal(number, lambda *_: cancel.set()) for number in stop_signals()}
    try:
        yield cancel
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

"""Ctrl-C, for commands that have something to tear down."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130


@contextmanager
def interruption() -> Iterator[threading.Event]:
    """Ctrl-C, or CI's SIGTERM, asks the run to stop. Nothing short of SIGKILL cuts its teardown short."""
    cancel = threading.Event()
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as `nohup` sets it
        signals.append(signal.SIGHUP)
    previous = {number: signal.signal(number, lambda *_: cancel.set()) for number in signals}
    try:
        yield cancel
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

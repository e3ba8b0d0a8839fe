"""`rollmark --debug`: a log on stderr of what this process does, with every error's causes."""

import logging
import os
import shlex
import sys
import traceback
from typing import Any

from rollmark.files.logs import printable
from rollmark.system.git import without_credentials
from rollmark.system.secrets import mask

log = logging.getLogger("rollmark")


def log_everything() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False  # a library may have given the root logger a handler, which masks nothing
    sys.addaudithook(_log_program)


def whole_chain(error: BaseException) -> str:
    """Its traceback, with the causes that `raise … from None` hides."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        seen.append(link)
        link.__suppress_context__ = False
        link = link.__cause__ or link.__context__
    return "".join(traceback.format_exception(error)).rstrip()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # A cause is often hidden because it quotes a URL or a key, and people paste this log into reports.
        return printable(without_credentials(mask(super().format(record))))

    def formatException(self, exc_info: Any) -> str:
        return whole_chain(exc_info[1])


def _log_program(event: str, details: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen":
        _, command, folder, _ = details
        log.debug("running %s in %s", shlex.join(map(os.fsdecode, command)), folder or ".")

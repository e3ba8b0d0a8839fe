"""Standard streams whose loss does not end a command: `rollmark run | head -1` still runs every test."""

import io
import os
import sys
from typing import Any, TextIO


class _FileIgnoringErrors(io.FileIO):
    ignored: type[OSError]

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except self.ignored:
            return len(data)
        except OSError:
            self.ignored = OSError  # once is enough, and Python tries again at exit
            raise


def survive_closed_pipes() -> None:
    """A full disk under stdout is still an error, since a result was lost. On stderr only remarks are."""
    if sys.stdout and sys.stdout is sys.__stdout__:
        sys.stdout = _reopened(sys.stdout, OSError if os.isatty(1) else BrokenPipeError)
    if sys.stderr and sys.stderr is sys.__stderr__:
        sys.stderr = _reopened(sys.stderr, OSError)


def _reopened(stream: Any, ignored: type[OSError]) -> TextIO:
    raw = _FileIgnoringErrors(stream.fileno(), "w", closefd=False)
    raw.ignored = ignored
    return io.TextIOWrapper(
        io.BufferedWriter(raw),
        stream.encoding,
        "backslashreplace",  # a name may not fit the terminal's encoding
        line_buffering=stream.line_buffering or stream.write_through,
    )

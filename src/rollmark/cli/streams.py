"""The standard streams in a pipe. Their loss ends no command: `rollmark run | head -1` runs every test."""

import io
import os
import sys
from typing import IO, Any, TextIO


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


class WithoutTrailingSpaces:
    """For Rich, which pads each line of a table to the table's width."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        *lines, unfinished = text.split("\n")
        return self._stream.write("".join(f"{line.rstrip(' ')}\n" for line in lines) + unfinished)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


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

"""Text files, however an editor saved them."""

import codecs
import json
import logging
from pathlib import Path

from rollmark.errors import UsageError, did_you_mean

log = logging.getLogger(__name__)

MIB = 2**20
MAX_FILE_BYTES = 16 * MIB


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The file's text, with "\\n" line ends and no byte-order mark."""
    log.debug("reading %s", path)
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        neighbours = [other.name for other in path.parent.glob("*")]
        raise UsageError(f"{path}: no such file{did_you_mean(path.name, neighbours)}") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > max_bytes:
        raise UsageError(f"{path}: larger than the limit of {max_bytes // MIB} MiB")
    try:
        text = data.decode(json.detect_encoding(data), errors=__name__)
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not a text file in a known encoding; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """For the bytes that are not UTF-8, and those alone: Excel and old editors write them."""
    if not (isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8"):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(__name__, _as_windows_1252)

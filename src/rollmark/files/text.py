"""Text files, however an editor saved them."""

import math
from contextlib import suppress
from pathlib import Path

from rollmark.errors import UsageError, did_you_mean

MIB = 2**20
MAX_FILE_BYTES = 16 * MIB


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """The file's text, with "\\n" line ends and no byte-order mark."""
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
    if (text := _decode(data)) is None:
        raise UsageError(f"{path}: not a text file in a known encoding; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str | None:
    # The library is slow to import, and often mistakes the byte order of a short UTF-16 file with no mark.
    unmarked_utf_16 = "utf-16-be" if data.startswith(b"\0") else "utf-16-le"
    with suppress(UnicodeDecodeError):
        return data.decode(unmarked_utf_16 if data[:2].count(0) == 1 else "utf-8-sig")
    from charset_normalizer import from_bytes

    encodings = ["utf_16", "utf_32"] + ([] if 0 in data[:4] else ["cp1252"])  # not for a damaged UTF-16 file
    match = from_bytes(data, cp_isolation=encodings, threshold=math.inf).best()
    return None if match is None else str(match)

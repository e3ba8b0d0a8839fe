"""A file that ends in spaces, so that it can still be rewritten when its disk is full.

Freeing a reserve would not do, since another test's log or artifact may take that room first.
It does not help on Btrfs or ZFS, which never overwrite in place.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from rollmark.files.atomic import write_atomically


def write_padded(path: Path, data: bytes, padding: int, shorter: Iterable[bytes]) -> None:
    """On a full disk it overwrites the file with the data, or else with the first of `shorter` that fits.

    Raises OSError if nothing does.
    """
    try:
        write_atomically(path, data + b" " * padding)
    except OSError:
        room = path.stat().st_size if path.exists() else 0
        if len(data) > room:
            data = next((form for form in shorter if len(form) <= room), data)
        if len(data) > room:
            raise
        with path.open("r+b", buffering=0) as file:
            file.write(data.ljust(room))
            os.fsync(file.fileno())

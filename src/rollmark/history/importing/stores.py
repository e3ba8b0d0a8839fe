"""Copies a folder store, or an outbox, into another store."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from rollmark.errors import UsageError
from rollmark.history.store.blobs import FolderBlobs
from rollmark.history.store.store import Store
from rollmark.phrasing import count

_NOT_HISTORY = ("index", "rollouts", "running")  # all else is copied, so that no new kind of file is missed
_ONLY_IN_A_STORE = re.compile(r"(records|comparisons|imports|suites)/[\w-]*-[0-9a-f]{8}/|files/\d{8}T")


@dataclass
class Copied:
    added: int = 0
    known: int = 0

    def __str__(self) -> str:
        known = f"; {self.known:,} imported or stored before" if self.known else ""
        return f"Copied {count(self.added, 'file')}{known}."


def import_store(store: Store, folder: Path) -> Copied:
    """Replaces nothing. After a failure it can be run again, and after a success it does nothing."""
    keys = _keys_in(folder)
    if not any(map(_ONLY_IN_A_STORE.match, keys)):
        raise UsageError(f"{folder} is not a store: it holds no records. To import files, name each")
    # Without a receipt, a second import would bring back a decision that was deleted to undo it.
    receipt = f"receipts/{hashlib.sha256(ascii(keys).encode()).hexdigest()[:20]}.json"
    if receipt in store.blobs.stamps("receipts"):
        return Copied(known=len(keys))
    held = {
        key
        for top in {key.partition("/")[0] for key in keys if "/" in key}
        for key in store.blobs.stamps(top)
    }
    held |= {key for key in keys if "/" not in key and any(store.blobs.read([key]))}
    new = {key: folder / key for key in keys if key not in held}
    store.blobs.add(new)
    store.blobs.put(receipt, json.dumps({"format": 1, "files": len(keys)}).encode())
    return Copied(len(new), len(keys) - len(new))


def _keys_in(folder: Path) -> list[str]:
    """Logs and artifacts come first, so that no record arrives before its own."""
    source = FolderBlobs(folder)
    tops = [path.name for path in folder.glob("[!.]*") if path.is_dir() and path.name not in _NOT_HISTORY]
    keys = [key for top in tops for key in source.stamps(top) if top == "files" or key.endswith(".json")]
    keys += [path.name for path in folder.glob("announced.json")]
    return sorted(keys, key=lambda key: (not key.startswith("files/"), key))

"""Removes old runs' logs and artifacts from a store. Every record stays."""

import re
from collections import defaultdict
from datetime import UTC, datetime

from rollmark.history.record import Pruning, id_at, new_id
from rollmark.history.store.store import Store

_FILE_OF_A_RUN = re.compile(r"files/(\d{8}T[^/]+)/")


def prune_store(store: Store, before: datetime, *, dry_run: bool) -> dict[str, list[int | None]]:
    """The size of each file of each run that began before that time. A git store does not know sizes."""
    first_kept = id_at(before)
    # A test that has no record yet is still running, or is owed by a journal.
    recorded = {
        key.rpartition("/")[2].removesuffix(".json")
        for folder in ("records", "comparisons")
        for key in store.blobs.stamps(folder)
    }
    keys, sizes = [], defaultdict(list)
    for key, size in sorted(store.blobs.sizes("files").items()):
        if (found := _FILE_OF_A_RUN.match(key)) and found[1] < first_kept and found[1] in recorded:
            keys.append(key)
            sizes[found[1]].append(size)
    if keys and not dry_run:
        try:
            store.blobs.remove(keys)
        finally:  # afterwards, since a full disk has room only then
            store.put_pruning(Pruning(id=new_id(), at=datetime.now(UTC), before=before))
    return dict(sizes)

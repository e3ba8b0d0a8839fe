"""What differed between two runs, apart from the code: the machine and the installed packages."""

import json

from rollmark.history.record import Record
from rollmark.history.store.store import Store


def what_else_changed(store: Store, before: Record | None, after: Record | None) -> list[str]:
    if before is None or after is None:
        return []
    changes = []
    if before.cluster and after.cluster and before.cluster.hardware != after.cluster.hardware:
        changes.append(f"hardware {before.cluster.hardware} → {after.cluster.hardware}")
    old, new = (_packages(store, record) for record in (before, after))
    # An older record names only a few.
    names = {*before.versions} & {*after.versions} | ({*old, *new} if old and new else set())
    old, new = old | before.versions, new | after.versions
    return changes + [
        f"{name} {old.get(name, 'absent')} → {new.get(name, 'absent')}"
        for name in sorted(names)
        if old.get(name) != new.get(name)
    ]


def _packages(store: Store, record: Record) -> dict[str, str]:
    [data] = store.blobs.read([record.packages]) if record.packages else [None]
    try:
        return dict(json.loads(data or b"{}"))
    except (TypeError, ValueError):
        return {}

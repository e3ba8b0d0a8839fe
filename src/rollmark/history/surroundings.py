"""What differed between two runs, apart from the code: the machines and the installed packages."""

from collections.abc import Callable, Mapping

from rollmark.history.run import Run

ABSENT = "absent"
PackageReader = Callable[[str | None], Mapping[str, str]]  # as `Store.packages`


def changed_versions(before: Run, after: Run, read_packages: PackageReader) -> dict[str, tuple[str, str]]:
    """The few that every record names come first, and then all other packages, where both runs list them."""
    changes = {name: (before.versions.get(name, new), new) for name, new in after.versions.items()}
    if before.packages != after.packages:
        old, new = read_packages(before.packages), read_packages(after.packages)
        if old and new:
            for name in sorted({*old, *new}):
                changes.setdefault(name, (old.get(name, ABSENT), new.get(name, ABSENT)))
    return {name: (old, new) for name, (old, new) in changes.items() if old != new}


def what_else_changed(before: Run, after: Run, read_packages: PackageReader) -> list[str]:
    changes = {}
    if before.hardware and after.hardware and before.hardware != after.hardware:
        changes["hardware"] = before.hardware, after.hardware
    if before.machines and after.machines and before.machines != after.machines:
        changes["machines"] = before.machines, after.machines
    changes |= changed_versions(before, after, read_packages)
    return [f"{name} {old} → {new}" for name, (old, new) in changes.items()]

"""How a change says that what `compare` would fail it for is meant."""

import re
from collections.abc import Sequence
from pathlib import Path

from rollmark.comparison.rows import Row
from rollmark.history.series import matches
from rollmark.system.git import git

TRAILER = "Rollmark-Accept"


def accepted_in_commits(checkout: Path, base: str, head: str | None) -> list[str]:
    """Only commits that the base lacks count, so an acceptance ends when it is merged."""
    messages = git(checkout, "log", "--no-show-signature", "--format=%B", head or "HEAD", f"^{base}", "--")
    return re.findall(rf"(?im)^{TRAILER}:[ \t]*(\S.*?)\s*$", messages)


def name_to_accept(test: str, row: Row) -> str:
    """A test's name alone accepts no loss in a metric, so that accepting a skip hides nothing else."""
    return f"{test}:{row.metric}" if row.metric is not None and row.verdict == "worse" else test


def is_accepted(patterns: Sequence[str], test: str, row: Row) -> bool:
    names = [name_to_accept(test, row)]
    if row.metric is not None:
        names.append(f"{test}:{row.metric}")
    return row.fails and any(matches(name, pattern) for name in names for pattern in patterns)

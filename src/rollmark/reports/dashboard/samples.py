"""A viewer for each sample of episodes that a run kept."""

from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import orjson

from rollmark.history.run import Run
from rollmark.history.store.store import Store, safe_name
from rollmark.metrics import SAMPLE_FILES, SAMPLE_FORMAT
from rollmark.reports.text.rollout import headline
from rollmark.reports.viewer.page import write_viewer

RUNS_OF_EACH_KIND = 5  # see `detailed_runs`


def write_samples(store: Store, runs: list[Run], folder: Path) -> dict[str, dict[str, dict[str, Any]]]:
    """By run and artifact key: the viewer's file, its title and its audit. What is no sample is left out."""
    run_of = {
        key: record.id
        for record in store.records_of(runs)
        for attempt in record.attempts
        for name, key in attempt.artifacts.items()
        if fnmatch(name, SAMPLE_FILES)
    }
    written: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for key, data in zip(run_of, store.blobs.read(list(run_of)), strict=True):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            if (sample := orjson.loads(data or b""))["format"] == SAMPLE_FORMAT:
                page = folder / f"sample-{safe_name(key)}.html"
                overview = sample["overview"]
                write_viewer(page, overview, sample["episodes"])
                written[run_of[key]][key] = {
                    "file": page.name,
                    "title": headline(overview),
                    "env": overview["env"],
                    "audit": overview.get("audit"),
                }
    return written

"""A viewer for each sample of episodes that a run kept."""

import logging
from collections import defaultdict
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

log = logging.getLogger(__name__)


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
        if data is None:  # pruned
            continue
        try:
            written[run_of[key]][key] = _write_sample(data, folder / f"sample-{safe_name(key)}.html")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning(f"warning: the sample {key} cannot be shown: {error!r}")
    return written


def _write_sample(data: bytes, page: Path) -> dict[str, Any]:
    sample = orjson.loads(data)
    if sample["format"] != SAMPLE_FORMAT:
        raise ValueError(f"it has format {sample['format']}")
    overview = sample["overview"]
    write_viewer(page, overview, sample["episodes"])
    return {
        "file": page.name,
        "title": headline(overview),
        "env": overview["env"],
        "audit": overview.get("audit"),
    }

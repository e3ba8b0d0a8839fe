"""Asks Harbor for the tasks of a dataset in one of its registries."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Any

from rollmark.agents.harbor.config import Dataset
from rollmark.agents.harbor.process import HarborProcess
from rollmark.errors import InfraError, UsageError

DOWNLOAD_SECONDS = 3600


def fetch_dataset(
    alias: str, dataset: Dataset, registry: Path | None, wanted: list[str] | None
) -> dict[str, dict[str, Any]]:
    """Name → `source` and `folder`. Only the `wanted` names are downloaded; None stands for all."""
    described = {
        "name": dataset.dataset_name,
        "version": dataset.dataset_version,
        "registry_path": registry and str(registry),
    }
    request = {"do": "fetch", "dataset": described, "wanted": wanted, "wall_clock": DOWNLOAD_SECONDS}
    with closing(HarborProcess()) as harbor:
        answer = asyncio.run(harbor.ask(request))
    if "problem" in answer:
        error = UsageError if answer["unknown"] else InfraError
        raise error(f"dataset {alias!r}: cannot fetch {dataset.dataset_name}: {answer['problem']}")
    return answer["tasks"]

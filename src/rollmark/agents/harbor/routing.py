"""Input rows → the task that each one runs, or the reason why it cannot."""

import asyncio
import hashlib
import json
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from rollmark.agents.harbor.config import BUBBLEWRAP, AgentConfig, Dataset
from rollmark.agents.harbor.process import HarborProcess
from rollmark.agents.harbor.tasks import Task, read_task
from rollmark.agents.rows import Ending, Row
from rollmark.envs.ends import End
from rollmark.errors import InfraError, UsageError, did_you_mean
from rollmark.files.jsonl_file import JsonRow, read_json_rows
from rollmark.files.models import parse_model

DOWNLOAD_SECONDS = 3600


@dataclass(frozen=True)
class TaskRoute:
    row: Row
    alias: str | None = None
    name: str | None = None
    task: Task | None = None  # None in a dry run, for a task in a registry
    source: dict[str, Any] = field(default_factory=dict)  # Harbor's `TaskConfig`
    workdir: str | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    refusal: Ending | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Tells a resumed run that the row or its task's files have changed."""
        described = [
            self.row.get("instance_id"),
            self.sampling,
            self.workdir,
            self.task and self.task.digest(),
        ]
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Listing:
    """A task of a dataset."""

    source: dict[str, Any]
    folder: Path | None


class _Sampling(BaseModel):
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_output_tokens: int | None = Field(default=None, gt=0)


class _InputRow(BaseModel):
    instance_id: str
    responses_create_params: _Sampling | None = None


def split_id(instance_id: object) -> tuple[str, str]:
    alias, _, name = str(instance_id).partition("::")
    return alias.strip(), name.strip()


class Router:
    def __init__(self, config: AgentConfig, config_path: Path, *, download: bool) -> None:
        self._config, self._config_path, self._download = config, config_path, download
        self._listings: dict[str, dict[str, Listing] | UsageError | None] = {}
        self._wanted: set[tuple[str, str]] | None = None

    def routes(self, input_path: Path | None) -> list[TaskRoute]:
        """One for each row of the input, or without one, for each task of each dataset."""
        if input_path is None:
            rows = []
            for alias in self._config.harbor_datasets:
                tasks = self._tasks_of(alias)
                names = ["*"] if tasks is None else list(tasks)  # a dry run does not list a registry
                rows += [
                    JsonRow(str(self._config_path), {"instance_id": f"{alias}::{name}"}) for name in names
                ]
        else:
            rows = read_json_rows(input_path)
            self._wanted = {
                split_id(row.value.get("instance_id")) for row in rows if isinstance(row.value, dict)
            }
        if not rows:
            raise UsageError(f"{input_path or self._config_path}: holds no tasks")
        return [self._route(row) for row in rows]

    def _route(self, row: JsonRow) -> TaskRoute:
        route = TaskRoute(row.value if isinstance(row.value, dict) else {})

        def refuse(problem: str, end: End = End.INVALID) -> TaskRoute:
            return replace(route, refusal=Ending(end, error=problem))

        if row.problem:
            return refuse(f"{row.place}: {row.problem}")
        try:
            given = parse_model(_InputRow, row.value, row.place)
        except UsageError as error:
            return refuse("; ".join(error.args))
        alias, name = split_id(given.instance_id)
        if not (alias and name):
            return refuse(f"{row.place}: instance_id {given.instance_id!r} is not of the form alias::task")
        if not (dataset := self._config.harbor_datasets.get(alias)):
            known = self._config.harbor_datasets
            hint = did_you_mean(alias, known) or f"; the config has {', '.join(known)}"
            return refuse(f"{row.place}: unknown dataset alias {alias!r}{hint}")
        sampling = (given.responses_create_params or _Sampling()).model_dump(exclude_none=True)
        if (temperature := self._config.harbor_agent_kwargs.temperature) is not None:
            sampling["temperature"] = temperature
        workdir = dataset.workdir or self._config.harbor_environment_kwargs.workdir
        route = replace(route, alias=alias, name=name, sampling=sampling, workdir=workdir)
        try:
            if (tasks := self._tasks_of(alias)) is None:
                return route
            if not (listing := tasks.get(name)) or not listing.folder:
                return refuse(
                    f"{row.place}: the dataset {alias!r} has no task {name!r}{did_you_mean(name, tasks)}"
                )
            task = read_task(listing.folder, self._config)
        except UsageError as error:
            return refuse(str(error))
        route = replace(route, task=task, source=listing.source, workdir=workdir or task.workdir)
        if self._config.environment == BUBBLEWRAP and task.bubblewrap_lacks:
            return refuse(
                f"{alias}::{name} needs {' and '.join(task.bubblewrap_lacks)}, which the bubblewrap sandbox "
                "cannot give; set harbor_environment_type to docker or singularity",
                End.UNSUPPORTED,
            )
        return route

    def _tasks_of(self, alias: str) -> dict[str, Listing] | None:
        if alias not in self._listings:
            dataset = self._config.harbor_datasets[alias]
            read = self._local if dataset.local_dataset_path else self._fetch
            try:
                self._listings[alias] = read(alias, dataset)
            except UsageError as error:
                self._listings[alias] = error
        if isinstance(listings := self._listings[alias], UsageError):
            raise UsageError(*listings.args)
        return listings

    def _local(self, alias: str, dataset: Dataset) -> dict[str, Listing]:
        folder = self._find(alias, "local_dataset_path", str(dataset.local_dataset_path))
        found = [path.parent for path in sorted(folder.glob("*/task.toml"))]
        if not found:
            hint = (
                "; it is a task itself, so name the folder above" if (folder / "task.toml").exists() else ""
            )
            raise UsageError(
                f"{self._config_path}: dataset {alias!r}: no folder in {folder} has a task.toml{hint}"
            )
        return {task.name: Listing({"path": str(task)}, task) for task in found}

    def _fetch(self, alias: str, dataset: Dataset) -> dict[str, Listing] | None:
        """From one of Harbor's registries. With an input, only the tasks that it names are downloaded."""
        if not self._download:
            return None
        described = {"name": dataset.dataset_name, "version": dataset.dataset_version}
        if dataset.registry_path:
            described["registry_path"] = str(self._find(alias, "registry_path", dataset.registry_path))
        wanted = None if self._wanted is None else [name for owner, name in self._wanted if owner == alias]
        request = {"do": "fetch", "dataset": described, "wanted": wanted, "wall_clock": DOWNLOAD_SECONDS}
        with closing(HarborProcess()) as harbor:
            answer = asyncio.run(harbor.ask(request))
        if "problem" in answer:
            error = UsageError if answer["unknown"] else InfraError
            raise error(f"dataset {alias!r}: cannot fetch {dataset.dataset_name}: {answer['problem']}")
        return {
            name: Listing(task["source"], task["folder"] and Path(task["folder"]))
            for name, task in answer["tasks"].items()
        }

    def _find(self, alias: str, key: str, written: str) -> Path:
        """From the working folder, as in NeMo Gym, or else beside the config."""
        path = Path(written).expanduser()
        for candidate in (path, self._config_path.parent / path):
            if candidate.exists():
                return candidate.resolve()
        raise UsageError(
            f"{self._config_path}: dataset {alias!r}: {key} {written!r} is neither in the working folder "
            "nor beside the config"
        )

"""Experiment files: Ray's shape, plus `seeds`, `placement`, `smoke_test` and a DEFAULTS entry."""

import copy
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.models import FileModel, doubts, parse_duration, parse_model, place_of
from rollmark.files.scalars import plain
from rollmark.files.yaml_file import PlacedDict, merge, read_yaml
from rollmark.learning.config.translate import ALGORITHMS, REMOVED_ALGORITHMS
from rollmark.learning.measures import BUDGETS, SECONDS, measure_name

DEFAULTS = "DEFAULTS"
MAX_SEEDS = 100
MAX_GRID = 256
MAX_EXPERIMENTS = 10_000
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_TAKEN_AS_WRITTEN = ("env_config", "input")
# The arguments of Tune's `Experiment`, `run` and `RunConfig`, past and present. Rollmark sets up Tune itself.
_TUNE_KEYS = """
    callbacks checkpoint_at_end checkpoint_config checkpoint_freq checkpoint_frequency checkpoint_score_attr
    checkpoint_score_attribute checkpoint_score_order export_formats fail_fast failure_config
    global_checkpoint_period keep_checkpoints_num local_dir log_to_file loggers max_concurrent_trials
    max_failures metric mode name num_samples progress_reporter queue_trials raise_on_failed_trial repeat
    resources_per_trial restore resume reuse_actors scheduler search_alg storage_filesystem storage_path
    sync_config sync_on_checkpoint sync_to_cloud sync_to_driver time_budget_s trial_dirname_creator
    trial_name_creator trial_resources upload_dir verbose
""".split()  # noqa: SIM905
_OUR_EQUIVALENTS = {
    "num_samples": "seeds",
    "checkpoint_at_end": "--checkpoints",
    "time_budget_s": "stop.time_total_s",
}


def _algorithm(written: str) -> str:
    known = {name.lower(): name for name in (*ALGORITHMS, *REMOVED_ALGORITHMS)}
    if written.lower() not in known:
        hint = did_you_mean(written.upper(), ALGORITHMS) or f"; use one of {', '.join(ALGORITHMS)}"
        raise ValueError(f"{written!r} is not an algorithm that Rollmark runs{hint}")
    return known[written.lower()]


def _env(written: Any) -> Any:
    if not written or not isinstance(written, str | dict):
        raise ValueError("expected gym:ID, a URL, a folder, a spec file or a spec written in place")
    return written


def _thresholds(written: Any) -> Any:
    if not isinstance(written, dict):
        return written
    named = {measure_name(str(key)): value for key, value in written.items()}
    if len(named) < len(written):
        raise ValueError("one measure is given under two of its names")
    if any(isinstance(plain(value), bool) for value in named.values()):
        raise ValueError("a threshold is a number, not true or false")
    return {name: parse_duration(value) if name == SECONDS else value for name, value in named.items()}


Thresholds = Annotated[dict[str, Annotated[float, Field(allow_inf_nan=False)]], BeforeValidator(_thresholds)]
Framework = Literal["torch", "tf", "tf2", "tfe"]


class ExperimentFields(FileModel):
    env: Annotated[str | dict[str, Any], BeforeValidator(_env)]
    run: Annotated[str, AfterValidator(_algorithm)]
    config: Annotated[dict[str, Any], BeforeValidator(lambda config: plain(config) or {})] = {}
    stop: Thresholds
    pass_criteria: Thresholds = {}
    frameworks: Annotated[
        list[Framework], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
    ] = ["torch"]
    seeds: int = Field(3, ge=1, le=MAX_SEEDS)
    placement: Literal["embedded", "server"] | None = None
    smoke_test: dict[str, Any] | None = None

    @field_validator("stop")
    @classmethod
    def _has_a_budget(cls, stop: dict[str, float]) -> dict[str, float]:
        if not set(stop) & set(BUDGETS):
            raise ValueError(f"a trial that does not learn would never end; add one of {', '.join(BUDGETS)}")
        return stop


@dataclass(frozen=True)
class Experiment:
    name: str
    fields: ExperimentFields
    file: Path
    written: PlacedDict

    def place(self, *path: str) -> str:
        """`file:line` of a key, for messages."""
        return place_of(self.written, path, self.file)

    def tune_keys(self) -> list[str]:
        """Those of Tune's own keys that were written, each with what does its job here."""
        keys = [key for key in self.written if key in _TUNE_KEYS]
        return [f"{key} (use {_OUR_EQUIVALENTS[key]})" if key in _OUR_EQUIVALENTS else key for key in keys]

    def doubts(self) -> list[str]:
        """RLlib gives its own settings a type, but nothing does for the env's."""
        return list(doubts(self.written.get("config") or {}, "env_config", self.file))

    def config(self) -> dict[str, Any]:
        """A copy that may be taken apart, with quoted numbers and booleans read as such."""
        config = plain(self.fields.config)
        return {key: value if key in _TAKEN_AS_WRITTEN else _unquoted(value) for key, value in config.items()}


def _unquoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unquoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = int(value) if value.strip().isdigit() else float(value)
    is_count = isinstance(value, float) and value >= 1000 and value.is_integer()  # as in `capacity: 1e6`
    return int(value) if is_count else value


def load_experiments(paths: Iterable[Path], *, smoke: bool = False) -> list[Experiment]:
    """A folder stands for its YAML files. If any entry has a `smoke_test`, a smoke run takes only those."""
    problems: list[str] = []
    full: list[Experiment] = []
    brief: list[Experiment] = []
    for file, name, entry in _entries(paths, problems):
        try:
            full += _expand(name, entry, file)
            if "smoke_test" in entry:
                brief += _expand(name, merge(entry, entry["smoke_test"] or PlacedDict(entry.place)), file)
        except UsageError as error:
            problems += error.args
        if len(full) > MAX_EXPERIMENTS:
            raise UsageError(f"{entry.place}: more than the limit of {MAX_EXPERIMENTS:,} experiments")
    first_of: dict[str, Experiment] = {}
    for experiment in full:
        if (first := first_of.setdefault(experiment.name, experiment)) is not experiment:
            problems.append(
                f"{experiment.place()}: the name {experiment.name!r} is also used at {first.place()}"
            )
    if problems:
        raise UsageError(*dict.fromkeys(problems))
    return brief if smoke and brief else full


def _entries(paths: Iterable[Path], problems: list[str]) -> Iterator[tuple[Path, str, PlacedDict]]:
    for path in paths:
        files = sorted([*path.glob("*.yaml"), *path.glob("*.yml")]) if path.is_dir() else [path]
        if not files:
            problems.append(f"{path}: holds no experiment file (*.yaml)")
        for file in files:
            document = read_yaml(file, problems)
            if not isinstance(document, PlacedDict) or not set(document) - {DEFAULTS}:
                problems.append(f"{file}: expected a mapping of experiment names to env, run, stop and so on")
                continue
            for name, entry in document.items():
                if name == DEFAULTS and entry is None:
                    continue
                if not isinstance(entry, PlacedDict):
                    problems.append(f"{document.places[name]}: {name!r} should name an experiment's mapping")
                elif name != DEFAULTS:
                    yield file, str(name), merge(document.get(DEFAULTS), entry)


def _expand(name: str, entry: PlacedDict, file: Path) -> list[Experiment]:
    """One experiment for each combination of the entry's `grid_search` lists, each judged on its own."""
    grids = dict(_grids(entry, ()))
    for path, values in grids.items():
        if not isinstance(values, list) or not values:
            raise UsageError(f"{place_of(entry, path, file)}: grid_search takes a list of values")
    if math.prod(map(len, grids.values())) > MAX_GRID:
        raise UsageError(f"{entry.place}: {name!r} has more than the limit of {MAX_GRID} combinations")
    experiments = []
    for values in itertools.product(*grids.values()):
        chosen, labels = entry, [name]
        for path, value in zip(grids, values, strict=True):
            chosen = _replaced(chosen, path, value)
            label = value if isinstance(value, float) else plain(value)  # `lr=1e-4`, but `use_lstm=True`
            labels.append(str(label).rpartition("/")[2] if path == ("env",) else f"{path[-1]}={label}")
        ours = copy.copy(chosen)
        for key in _TUNE_KEYS:
            ours.pop(key, None)
        experiments.append(
            Experiment("/".join(labels), parse_model(ExperimentFields, ours, file), file, chosen)
        )
    return experiments


def _grids(mapping: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and set(value) == {"grid_search"}:
            yield (*path, key), value["grid_search"]
        elif isinstance(value, dict) and key != "smoke_test":
            yield from _grids(value, (*path, key))


def _replaced(mapping: PlacedDict, path: tuple[str, ...], value: Any) -> PlacedDict:
    changed = copy.copy(mapping)
    changed[path[0]] = _replaced(mapping[path[0]], path[1:], value) if path[1:] else value
    return changed

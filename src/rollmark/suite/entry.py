"""The keys of a suite's entry, in the spellings of every era of Ray's format."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from rollmark.files.models import Duration, FileModel, Text, parse_duration
from rollmark.metrics import Direction

Frequency = Literal["manual", "nightly", "nightly-3x", "weekly", "monthly", "disabled", "any", "multi"]

NO_LIMIT = ("0", "-1")  # as Ray spells it for a timeout
LONGEST_STEP = 24 * 3600  # what stands in for that, since every cluster has a deadline

_NO_EFFECT = "A key of Ray's that has no effect here."
Inert = Annotated[Any, Field(description=_NO_EFFECT)]


def _variables(written: object) -> object:
    """From a list of `K=V`; a bare `K` gets None, which stands for the runner's own value."""
    if not isinstance(written, list):
        return written
    variables: dict[object, object] = {}
    for item in written:
        if isinstance(item, dict):  # `- K: V`
            variables |= item
        elif item is not None:
            name, equals, value = str(item).partition("=")
            variables[name.strip()] = value if equals else None
    return variables


def _without_empty(written: object) -> object:
    """An unset Jinja variable or an overlay leaves an empty item."""
    if isinstance(written, dict):
        return {key: value for key, value in written.items() if value is not None}
    return [item for item in written if item not in (None, "")] if isinstance(written, list) else written


def _timeout(written: object) -> float:
    return LONGEST_STEP if str(written) in NO_LIMIT else parse_duration(written)


def _fit_for_exec(text: str) -> str:
    if found := re.search("[\0\ud800-\udfff]", text):
        raise ValueError(
            f"no command, path or variable can hold the character {found[0]!r}; "
            "between double quotes, YAML reads a backslash as an escape"
        )
    return text


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("expected the name of a variable, such as MY_KEY")
    return name


def _secrets(written: object) -> object:
    names = [written] if isinstance(written, str) else written
    return dict.fromkeys(map(str, names), True) if isinstance(names, list) else written


def _share(written: object) -> float:
    text = str(written).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError(f"{written!r} is not a share; write 5% or 0.05") from None
    if not (0 <= share < 1 or (text.endswith("%") and 0 <= share < 100)):
        raise ValueError(f"{written!r} is not a share between 0 and 1; write 5% or 0.05")
    return share


Line = Annotated[Text, AfterValidator(_fit_for_exec)]  # what is handed to the operating system
Secrets = Annotated[
    dict[Annotated[Text, AfterValidator(_variable_name)], bool],
    BeforeValidator(_secrets, json_schema_input_type=dict[str, bool] | list[str] | str),
]
Variables = Annotated[
    dict[Line, Line | None],
    BeforeValidator(_variables, json_schema_input_type=dict[str, Text | None] | list[str]),
]
Lines = Annotated[list[Line], BeforeValidator(_without_empty, json_schema_input_type=list[Text | None])]
Artifacts = Annotated[
    dict[Text, Line], BeforeValidator(_without_empty, json_schema_input_type=dict[str, Text | None])
]
Timeout = Annotated[float, BeforeValidator(_timeout, json_schema_input_type=float | str)]
Share = Annotated[float, BeforeValidator(_share, json_schema_input_type=float | str)]
Bound = Annotated[float, Field(allow_inf_nan=False)]


class Block(FileModel):
    def inert_keys(self, prefix: str = "") -> Iterator[str]:
        fields = type(self).model_fields
        for name in self.model_fields_set:
            if fields[name].description == _NO_EFFECT:
                yield prefix + name
            elif isinstance(value := getattr(self, name), Block):
                yield from value.inert_keys(f"{prefix}{name}.")


class Byod(Block):
    pip: Lines = Field(default_factory=list)
    runtime_env: Variables = Field(default_factory=dict)
    type: Inert = None
    post_build_script: Inert = None
    python_depset: Inert = None


class ClusterBlock(Block):
    cluster_compute: Text | None = None
    compute_template: Text | None = None
    cluster_env: Text | None = None
    app_config: Text | None = None
    app_env_vars: Variables = Field(default_factory=dict)
    byod: Byod = Field(default_factory=Byod)
    ray_version: Text | None = None
    cloud: Inert = None
    cloud_id: Inert = None
    cloud_name: Inert = None
    project_id: Inert = None
    autosuspend_mins: Inert = None
    anyscale_sdk_2026: Inert = None


class NodeWait(Block):
    num_nodes: int  # with none to wait for, a test takes away the wait that DEFAULTS gave it
    timeout: Timeout = 3000


class RunBlock(Block):
    script: Line = ""
    args: list[Line] = Field(default_factory=list)
    experiments: list[Text | list[Text]] = Field(default_factory=list)
    strict: bool = True
    timeout: Timeout = 1800
    prepare: Line | None = None
    prepare_timeout: Timeout | None = None
    wait_for_nodes: NodeWait | None = None
    build_timeout: Duration = 1800
    session_timeout: Duration = 1800
    long_running: bool = False
    time_key: Text = "last_update"
    max_update_delay: Duration | None = None
    num_retries: Annotated[NonNegativeInt, Field(le=100)] = 0
    use_connect: bool = False
    type: Text | None = None
    results: Line | None = None
    artifact_path: Line | None = None
    artifacts: Artifacts = Field(default_factory=dict)
    file_manager: Inert = None
    autosuspend_mins: Inert = None


class MetricBlock(Block):
    unit: Text | None = None
    direction: Direction | None = None
    min_change: Share | None = None
    min: Bound | None = None
    max: Bound | None = None

    @model_validator(mode="after")
    def _bounds_in_order(self) -> "MetricBlock":
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g})")
        return self


class Adjustment(Block):
    values: dict[Text, Text] = Field(alias="with")


class Matrix(Block):
    setup: dict[Text, list[Text] | None] = Field(default_factory=dict)
    adjustments: list[Adjustment] = Field(default_factory=list)


class Entry(Block):
    """A test. Every key is optional here, since DEFAULTS, variations and smoke blocks are parts of one."""

    name: Text = ""
    frequency: Frequency | None = None
    team: Text | None = None
    group: Text | None = None
    stable: bool = True
    hardware: Text | None = None
    working_dir: Line | None = None
    local_dir: Line | None = None
    python: Text | None = None
    cluster: ClusterBlock = Field(default_factory=ClusterBlock)
    app_env_vars: Variables = Field(default_factory=dict)
    run: RunBlock = Field(default_factory=RunBlock)
    repeated_run: Annotated[int, Field(le=1000)] = 1  # as in Ray, a test runs at least once
    artifacts: Artifacts = Field(default_factory=dict)
    secrets: Secrets = Field(default_factory=dict)
    metrics: dict[Text, MetricBlock | None] = Field(default_factory=dict)
    smoke_test: "Entry | None" = None
    variations: "list[Variation] | None" = None
    matrix: Matrix | None = None
    env: Inert = None
    owner: Inert = None
    alert: Inert = None
    legacy: Inert = None
    jailed: Inert = None
    driver_setup: Inert = None
    log_lines: Inert = None


class Variation(Entry):
    suffix: Text = Field(alias="__suffix__")

"""The config of `rollmark agent run`: the format of NeMo Gym's `harbor_agent`."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.models import Duration, FileModel, Text, doubts, parse_model
from rollmark.files.scalars import plain
from rollmark.files.yaml_file import read_yaml, without
from rollmark.system.notes import note_once

DEFAULT_MAX_TURNS = 200
MAX_CONCURRENCY = 10_000
BUBBLEWRAP = "bubblewrap"
SINGULARITY = "singularity"
AGENTS_WITHOUT_A_MODEL = ("oracle", "nop")

# NeMo Gym's own classes target an older Harbor, which has since gained both.
_NEMO_PACKAGE = "responses_api_agents.harbor_agent"
_NEMO_CLASSES = {
    f"{_NEMO_PACKAGE}.custom_agents.terminus_2_nemo_gym:Terminus2NemoGym": "terminus-2",
    f"{_NEMO_PACKAGE}.custom_envs.singularity.singularity:SingularityEnvironment": SINGULARITY,
}
_OUR_ENVIRONMENTS = {
    BUBBLEWRAP: "rollmark.agents.harbor.isolated.bubblewrap:BubblewrapEnvironment",
    SINGULARITY: "rollmark.agents.harbor.isolated.singularity:SingularityInWorkdir",
}
_PLACEHOLDER = "/path/to/"


def _import_path(text: str) -> str:
    module, colon, name = text.partition(":")
    if not (module and colon and name):
        raise ValueError(f"{text!r} is not an import path such as my_package.my_module:MyClass")
    return text


def _absolute(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError(f"{text!r} must be an absolute path in the sandbox")
    return text


ImportPath = Annotated[str, AfterValidator(_import_path)]
Workdir = Annotated[str, AfterValidator(_absolute)]


class Dataset(FileModel):
    local_dataset_path: Text | None = None
    dataset_name: Text | None = None
    dataset_version: Text | None = None
    registry_path: Text | None = None
    workdir: Workdir | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.local_dataset_path) == bool(self.dataset_name):
            raise ValueError("needs exactly one of local_dataset_path and dataset_name")
        if self.local_dataset_path and (self.dataset_version or self.registry_path):
            raise ValueError("dataset_version and registry_path go with dataset_name, not with a local path")
        return self


class _Kwargs(FileModel):
    """Passed on to Harbor. Only the keys that we act on too are checked here."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _in_plain_types(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        return {key: value if key in cls.model_fields else plain(value) for key, value in written.items()}

    def given(self) -> dict[str, Any]:
        return json.loads(json.dumps(self.model_dump(exclude_unset=True), default=str))


class ModelInfo(_Kwargs):
    """Harbor does not check these, so a quoted number would fail only in mid-trial."""

    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None


class AgentKwargs(_Kwargs):
    max_turns: int | None = Field(default=None, gt=0)
    temperature: float | None = Field(default=None, ge=0, le=2)
    collect_rollout_details: bool = True
    model_info: ModelInfo | None = None

    @model_validator(mode="after")
    def _names_no_engine(self) -> Self:
        given = self.given()
        if "api_base" in given:
            raise ValueError("api_base would bypass the capture proxy; pass --model-url instead")
        if "api_key" in given or (isinstance(inner := given.get("llm_kwargs"), dict) and "api_key" in inner):
            raise ValueError("Harbor would write api_key into its logs; set OPENAI_API_KEY instead")
        return self


class EnvironmentKwargs(_Kwargs):
    workdir: Workdir | None = None
    singularity_image_cache_dir: Text | None = None


class ModelServer(FileModel):
    type: Text | None = None
    name: Text | None = None


class AgentConfig(FileModel):
    model_config = ConfigDict(protected_namespaces=())

    # NeMo Gym's catalogue reads these; they change nothing in a run.
    entrypoint: Any = None
    domain: Any = None
    description: Any = None
    value: Any = None
    datasets: Any = None

    concurrency: int = Field(4, gt=0, le=MAX_CONCURRENCY)
    harbor_datasets: dict[Text, Dataset] = Field(min_length=1)
    harbor_agent_name: Text | None = None
    harbor_agent_import_path: ImportPath | None = None
    harbor_agent_kwargs: AgentKwargs = Field(default_factory=AgentKwargs)
    harbor_environment_type: Text | None = None
    harbor_environment_import_path: ImportPath | None = None
    harbor_environment_kwargs: EnvironmentKwargs = Field(default_factory=EnvironmentKwargs)
    model_server: ModelServer = Field(default_factory=ModelServer)
    harbor_agent_override_timeout: Duration | None = None
    harbor_agent_max_timeout: Duration | None = None
    harbor_verifier_override_timeout: Duration | None = None
    harbor_verifier_max_timeout: Duration | None = None
    harbor_timeout_multiplier: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    harbor_jobs_dir: Text | None = None
    harbor_no_delete: bool = True
    reward_key: Text | None = None

    @field_validator("harbor_datasets")
    @classmethod
    def _aliases_can_be_routed_to(cls, datasets: dict[str, Dataset]) -> dict[str, Dataset]:
        for alias in datasets:
            if "::" in alias or not alias or alias != alias.strip():
                raise ValueError(f"the alias {alias!r} cannot be written as alias::task")
        return datasets

    @property
    def agent(self) -> str:
        """A name or an import path."""
        chosen = self.harbor_agent_import_path or self.harbor_agent_name or "terminus-2"
        return _NEMO_CLASSES.get(chosen, chosen)

    @property
    def environment(self) -> str:
        """A name or an import path."""
        chosen = self.harbor_environment_import_path or self.harbor_environment_type or BUBBLEWRAP
        return _NEMO_CLASSES.get(chosen, chosen)

    @property
    def max_turns(self) -> int:
        return self.harbor_agent_kwargs.max_turns or DEFAULT_MAX_TURNS

    @property
    def multiplier(self) -> float:
        return self.harbor_timeout_multiplier or 1.0

    def jobs_folder(self, out: Path) -> Path:
        """NeMo Gym ships its config with a placeholder here, which nobody means to have created."""
        if not self.harbor_jobs_dir or self.harbor_jobs_dir.startswith(_PLACEHOLDER):
            return out.absolute() / "jobs"
        return Path(self.harbor_jobs_dir).expanduser().absolute()

    def trial_settings(self, workdir: str | None = None) -> dict[str, Any]:
        """Harbor's `TrialConfig`, but for the task, the model and the trial's folder."""
        agent_is_imported = self.agent == self.harbor_agent_import_path
        environment = _OUR_ENVIRONMENTS.get(self.environment, self.environment)
        environment_kwargs = self.harbor_environment_kwargs.given() | (
            {"workdir": workdir} if workdir else {}
        )
        if cache := self.harbor_environment_kwargs.singularity_image_cache_dir:
            environment_kwargs["singularity_image_cache_dir"] = str(Path(cache).expanduser())
        return {
            "timeout_multiplier": self.multiplier,
            "agent": {
                "name": None if agent_is_imported else self.agent,
                "import_path": self.agent if agent_is_imported else None,
                "kwargs": {} if self.agent in AGENTS_WITHOUT_A_MODEL else self.harbor_agent_kwargs.given(),
                "override_timeout_sec": self.harbor_agent_override_timeout,
                "max_timeout_sec": self.harbor_agent_max_timeout,
            },
            "environment": {
                "type": None if ":" in environment else environment,
                "import_path": environment if ":" in environment else None,
                "kwargs": environment_kwargs,
                "delete": not self.harbor_no_delete,
            },
            "verifier": {
                "override_timeout_sec": self.harbor_verifier_override_timeout,
                "max_timeout_sec": self.harbor_verifier_max_timeout,
            },
        }


def load_config(path: Path) -> AgentConfig:
    """The keys may stand at the top, or under the three levels that name an instance in NeMo Gym."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise UsageError(f"{path}: expected a mapping with the key 'harbor_datasets'")
    instances = {
        f"{name}.{inner}": settings
        for name, servers in document.items()
        if isinstance(servers, dict) and isinstance(servers.get("responses_api_agents"), dict)
        for inner, settings in servers["responses_api_agents"].items()
    }
    if len(instances) > 1:
        instances = {name: keys for name, keys in instances.items() if "harbor_datasets" in (keys or {})}
    if len(instances) > 1:
        raise UsageError(f"{path}: holds several agents ({', '.join(instances)}); keep one in a file")
    if not instances and "harbor_datasets" not in document:
        for name, servers in document.items():
            for key in servers if isinstance(servers, dict) else ():
                if hint := did_you_mean(key, ["responses_api_agents"]):
                    raise UsageError(f"{path}: unknown key {key!r} in {name}{hint}")
    written = next(iter(instances.values()), document)
    config = parse_model(AgentConfig, written, path)
    for key, model in (
        ("harbor_agent_kwargs", AgentKwargs),
        ("harbor_environment_kwargs", EnvironmentKwargs),
    ):
        passed_on = written.get(key) and without(written[key], *model.model_fields)
        for text in doubts({key: passed_on}, key, path):
            note_once(text)
    return config

"""What ENV names: a spec file, an OpenEnv folder, a URL, `gym:ID`, `docker:IMAGE` or `hf:OWNER/NAME`."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    model_validator,
)

from rollmark.envs.exact_json import dumps_any, loads
from rollmark.envs.headers import checked_headers
from rollmark.envs.manifest import DEFAULT_APP, MANIFEST, reset_annotations, spec_keys_of, typed_by
from rollmark.envs.splits import Split
from rollmark.envs.task_file import read_tasks
from rollmark.errors import UsageError, did_you_mean
from rollmark.files.home import found_here
from rollmark.files.models import Duration, FileModel, Text, TextOrEmpty, doubts, parse_model, place_of
from rollmark.files.scalars import KeyPath, plain, spelt_in
from rollmark.files.yaml_file import read_yaml
from rollmark.system.notes import note_once

DEFAULT_MAX_STEPS = 1000
MIN_RESET_TIMEOUT = 30
GYM_MAX_STEPS = 200_000  # a backstop: Gymnasium envs bring their own limit
DEFAULT_START_TIMEOUT = 300

_SOURCES = ("path", "url", "gym", "image", "space")
_PREFIXES = {"gym:": "gym", "docker:": "image", "hf:": "space"}
_SAME_EPISODES = {"name", "step_timeout", "reset_timeout", "start_timeout", "headers", "accept"}
# Stored identities lack these keys.
_IN_IDENTITY_IF_SET = ("image", "space", "split", "mask", "sample_actions")
_OTHER_FORMS = " (ENV may also be a URL or gym:ID, docker:IMAGE or hf:OWNER/NAME)"

Placement = Literal["embedded", "server"]
Json = dict[str, Any]


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:
        raise ValueError(
            "a server's address can hold neither a password nor a query; send a token in headers"
        )
    if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a server's address; write http://HOST:PORT")
    if parts.hostname == "huggingface.co" and (page := re.match("/spaces/([^/]+/[^/]+)", parts.path)):
        raise ValueError(f"that is a Space's page, and not its server; write hf:{page[1]}")
    scheme = parts.scheme.replace("ws", "http")
    return f"{scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/ws')}"


def _checked_image(image: str) -> str:
    image = image.strip().removeprefix("docker:").removeprefix("//")
    if not image or image.startswith("-"):
        raise ValueError(f"{image!r} is not an image; write NAME:TAG, or the path of an Apptainer image")
    return image


def _checked_space(space: str) -> str:
    space = space.strip().removeprefix("hf:").strip("/")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", space, re.ASCII):
        raise ValueError(f"write a Space as OWNER/NAME, not {space!r}")
    return space


def _checked_app(app: str) -> str:
    if not re.fullmatch(r"[\w.]+:\w+", app):
        raise ValueError(f"write MODULE:NAME, such as {DEFAULT_APP}, not {app!r}")
    return app


def _checked_source(source: str) -> str:
    if source.partition(".")[0] not in ("reward", "observation", "metadata"):
        raise ValueError(f"start with reward, observation or metadata, as in observation.{source}")
    return source


def _checked_reason(reason: str) -> str:
    if not reason.strip():
        raise ValueError("say why the finding is accepted")
    return reason


def _checked_json(value: Json) -> Json:
    try:
        return loads(dumps_any(value))
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot be sent as JSON: {error}") from None


def _with_whole_seed(task: Json) -> Json:
    """`"3"` and `3.0`, as spreadsheets and pandas write them, would seed other episodes than 3 does."""
    if whole := re.fullmatch(r"(-?\d{1,30})(\.0*)?", str(task.get("seed"))):
        return {**task, "seed": int(whole[1])}
    return task


def _mask(field: object) -> object:
    return False if plain(field) is False else field  # also `off` and `no`


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


Arguments = Annotated[Json, BeforeValidator(plain), AfterValidator(_checked_json)]
Names = Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
# `load_spec` has replaced the name of a file with its tasks.
Tasks = Annotated[
    list[Annotated[Arguments, AfterValidator(_with_whole_seed)]],
    BeforeValidator(lambda tasks: tasks, json_schema_input_type=list[Json] | str),
]


class Score(FileModel):
    source: Annotated[str, AfterValidator(_checked_source)] = Field("reward", alias="from")
    reduce: Literal["sum", "last", "difference"] = "sum"


class Prompt(FileModel):
    system: Text | None = None
    hide: Names = Field(default_factory=list)
    show_metadata: Names | None = None
    reply_as: Text | None = None


class EnvSpec(FileModel):
    name: Text = ""
    path: Text | None = None
    url: Annotated[str, AfterValidator(_checked_url)] | None = None
    gym: Text | None = None
    image: Annotated[Text, AfterValidator(_checked_image)] | None = None
    space: Annotated[str, AfterValidator(_checked_space)] | None = None  # once loaded, `url` is its address
    headers: Annotated[dict[str, Text], BeforeValidator(checked_headers)] = Field(
        default_factory=dict, repr=False
    )
    app: Annotated[str, AfterValidator(_checked_app)] = DEFAULT_APP
    kwargs: Arguments = Field(default_factory=dict)
    requirements: Names = Field(default_factory=list)  # pip's lines, or a file such as pyproject.toml
    env_vars: dict[Text, TextOrEmpty] = Field(default_factory=dict)
    tasks: Tasks = Field(default_factory=list)
    split: Text | None = None
    max_steps: int = Field(DEFAULT_MAX_STEPS, ge=1)
    step_timeout: Duration = 60
    reset_timeout: Duration = 120  # unless written, twice step_timeout
    start_timeout: Duration = DEFAULT_START_TIMEOUT
    score: Score = Field(default_factory=lambda: Score.model_validate({}))
    actions: list[Arguments] = Field(default_factory=list)
    sample_actions: list[Arguments] = Field(default_factory=list)  # as `actions`, but no model sees them
    observe: Names = Field(default_factory=list)
    mask: Annotated[Text, BeforeValidator(_mask, json_schema_input_type=str | bool)] | None = None
    prompt: Prompt = Field(default_factory=lambda: Prompt.model_validate({}))
    accept: dict[Text, Annotated[Text, AfterValidator(_checked_reason)]] = Field(default_factory=dict)

    _file: str | None = PrivateAttr(None)
    _split: Split | None = PrivateAttr(None)
    _spellings: dict[KeyPath, str] = PrivateAttr(default_factory=dict)
    _loaded_in: str = PrivateAttr(default_factory=os.getcwd)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, source) is not None for source in _SOURCES) != 1:
            raise ValueError("an env spec needs exactly one of path, url, gym, image and space")
        if self.headers and not (self.url or self.space):
            raise ValueError("headers is for url and space")
        if any(isinstance(seed := task.get("seed"), int) and abs(seed) >= 2**63 for task in self.tasks):
            raise ValueError("a task's seed must be below 2**63")
        if self.split and self.tasks:
            raise ValueError("split names the tasks; remove tasks or split")
        if self.image and self.requirements:
            raise ValueError("an image brings its own packages; remove requirements")
        if self.kwargs and not self.gym:
            raise ValueError("kwargs is for gym; an OpenEnv app takes tasks or env_vars")
        if self.gym and self.requirements:
            raise ValueError("a gym env runs on Rollmark's interpreter; install its requirements there")
        return self

    def __setstate__(self, state: Json) -> None:
        """A checkpoint holds a pickled spec, which lacks the keys that were added after it was written."""
        fields = type(self).model_fields
        defaults = {name: field.get_default(call_default_factory=True) for name, field in fields.items()}
        private = {"_spellings": {}, **state["__pydantic_private__"]}
        super().__setstate__(
            {**state, "__dict__": defaults | state["__dict__"], "__pydantic_private__": private}
        )

    def spelling(self, path: KeyPath) -> str | None:
        """How a value under `actions` was written, if not as JSON would. Only the env knows if it is text."""
        return self._spellings.get(path)

    @property
    def listed_actions(self) -> list[Json]:
        """For random play and learners."""
        return self.actions or self.sample_actions

    @property
    def folder(self) -> Path:
        """On another node, that is the same place in its copy of the working folder."""
        assert self.path is not None
        return Path(_found_once(self.path, self._loaded_in))

    @property
    def gym_module(self) -> str:
        """Of `gym:MODULE:ID`. Empty for an id that Gymnasium's registry knows, and for any other env."""
        return (self.gym or "").rpartition(":")[0]

    @property
    def all_tasks(self) -> Sequence[Json]:
        """`tasks`, or those of `split`. Only the env can count the latter: see `EnvHost.count_split`."""
        if not self.split:
            return self.tasks
        assert self._split is not None, f"the split {self.split!r} has not been counted"
        return self._split

    @property
    def has_uncounted_split(self) -> bool:
        return bool(self.split) and self._split is None

    def with_split(self, split: Split) -> Self:
        """The count travels with the copy, so that every process takes the same tasks."""
        counted = self.model_copy(update={"split": split.name})
        counted._split = split
        return counted

    def with_origin(self, file: str | None, spellings: dict[KeyPath, str]) -> Self:
        """A copy that knows its file, and how the values under `actions` were written there."""
        located = self.model_copy()
        located._file, located._spellings = file, spellings
        return located

    @property
    def image_file(self) -> Path | None:
        """None if `image` is a name in a registry."""
        is_file = self.image and os.path.isabs(self.image)
        return Path(_found_once(self.image, self._loaded_in)) if is_file else None

    def task(self, episode: int) -> Json:
        return tasks[episode % len(tasks)] if (tasks := self.all_tasks) else {}

    def reset_arguments(self, episode: int, first_seed: int) -> Json:
        return {"seed": first_seed + episode, **self.task(episode)}

    def variables(self) -> dict[str, str]:
        """`env_vars`, with `$NAME` filled in on the node, so that no secret is stored."""
        for name, value in self.env_vars.items():
            for wanted in re.findall(r"\$\{?([A-Z_][A-Z\d_]*)\b", value):
                if wanted not in os.environ:
                    note_once(f"env_vars: {wanted} is not set here, so the env's {name} is not filled in")
        return {name: os.path.expandvars(value) for name, value in self.env_vars.items()}

    def how_to_add(self, line: str) -> str:
        """The end of a message that asks for a line in the spec, which may not exist yet."""
        if self._file:
            return f"add to {self._file}: `{line}`"
        key = next(source for source in reversed(_SOURCES) if getattr(self, source))
        first = f"{key}: {os.path.relpath(self.path) if self.path else getattr(self, key)}"
        return f"write a spec file with the lines `{first}` and `{line}`, and give that file as the env"

    def identity(self) -> Json:
        """All that decides which episodes a run holds."""
        unused = {key for key in _IN_IDENTITY_IF_SET if getattr(self, key) in (None, [])}
        identity = self.model_dump(by_alias=True, exclude={"prompt", *_SAME_EPISODES, *unused})
        if prompt := self.prompt.model_dump(exclude_defaults=True):
            identity["prompt"] = prompt
        if self.image_file:
            identity["image"] = self.image_file.name
        return {**identity, "path": self.path and Path(self.path).name}  # the folder may move


_found_once = cache(found_here)  # the answer must outlast a change of the working folder
EnvSource = str | os.PathLike[str] | Mapping[str, Any] | EnvSpec


def load_spec(env: EnvSource, base: Path | None = None) -> EnvSpec:
    """A mapping is a spec written in place. Relative paths start at `base`."""
    if isinstance(env, EnvSpec):
        return env
    base = base or Path()
    if isinstance(env, Mapping):
        return _complete(env, base, "the env spec", is_written=True)
    text = os.fspath(env)
    if source := _named_source(text):
        has_secret = "url" in source and re.search("[@?]", text)
        return _complete(source, base, "the env's URL" if has_secret else text)
    path = base / os.path.expanduser(text)
    if path.is_dir() or (path.name == MANIFEST and path.exists()):
        return _complete({"path": str(path if path.is_dir() else path.parent)}, Path(), text)
    if path.suffix == ".sif":
        return _complete({"image": text}, base, text)
    if not path.exists():
        hint = did_you_mean(path.name, [other.name for other in path.parent.glob("*")])
        raise UsageError(f"{path}: no such spec file or folder{hint or _OTHER_FORMS}")
    return _complete(read_yaml(path), path.parent, str(path), is_written=True)


def _named_source(text: str) -> dict[str, str]:
    """The spec line that an ENV stands for. Empty for a file or a folder."""
    for prefix, key in _PREFIXES.items():
        if text.startswith(prefix):
            return {key: text.removeprefix(prefix)}
    return {"url": text} if "://" in text else {}


def _complete(written: Any, base: Path, file: str, *, is_written: bool = False) -> EnvSpec:
    """The spec as written, with what it leaves out taken from the folder."""
    written = _with_tasks_read(written, base)
    spec = parse_model(EnvSpec, _with_location_filled_in(written, file), file)
    listed = written.get("actions") or written.get("sample_actions")
    spellings = {path: one.text for path, one in spelt_in(listed, ("actions",))}
    spec = spec.with_origin(file if is_written else None, spellings)
    found: Json
    if spec.path is not None:
        folder = (base / os.path.expanduser(spec.path)).resolve()
        if not folder.is_dir():
            raise UsageError(f"{place_of(written, ['path'], file)}: no such folder: {folder}")
        spec = spec.model_copy(update={"path": str(folder)})
        found = spec_keys_of(folder, given=spec.model_fields_set)
    elif spec.gym is not None:
        found = {"name": spec.gym.rpartition(":")[2], "max_steps": GYM_MAX_STEPS}
    elif spec.image is not None:
        found = {"name": re.split("[:@]", spec.image.rstrip("/").rpartition("/")[2])[0]}
        if re.search(r"^[./~]|\.(sif|tar)$", spec.image):
            image = (base / os.path.expanduser(spec.image)).absolute()  # it may be on the nodes alone
            spec, found = spec.model_copy(update={"image": os.path.normpath(image)}), {"name": image.stem}
    elif spec.space is not None:
        subdomain = re.sub("[^a-z0-9]+", "-", spec.space.lower())
        spec = spec.model_copy(update={"url": f"https://{subdomain}.hf.space"})
        found = {"name": str(spec.space)}
    else:
        found = {"name": urlsplit(spec.url).netloc}
    spec, written_tasks = _type_tasks(spec, written.get("tasks"))
    untyped = {"kwargs": written.get("kwargs"), "tasks": written_tasks}
    for key in untyped:
        for text in doubts(untyped, key, file):
            note_once(text)
    found["reset_timeout"] = max(MIN_RESET_TIMEOUT, 2 * spec.step_timeout)
    return spec.model_copy(update={key: found[key] for key in found.keys() - spec.model_fields_set})


def _with_tasks_read(written: Any, base: Path) -> Any:
    if not (isinstance(written, dict) and isinstance(name := written.get("tasks"), str)):
        return written
    filled = copy.copy(written)
    filled["tasks"] = read_tasks(base / os.path.expanduser(name))
    return filled


def _type_tasks(spec: EnvSpec, written: Any) -> tuple[EnvSpec, Any]:
    """Reads `007` or `no` as the env's reset declares it, in the spec and in the tasks as written."""
    if not (spec.path and any(spelt_in(written))):
        return spec, written
    annotations = reset_annotations(spec.folder)
    tasks, written = [dict(task) for task in spec.tasks], [copy.copy(task) for task in written]
    for (number, name, *inner), one in list(spelt_in(written)):
        if not inner and (meant := typed_by(annotations.get(name, ""), one)) is not None:
            tasks[number][name] = written[number][name] = meant
    return spec.model_copy(update={"tasks": tasks}), written


def _with_location_filled_in(written: Any, file: str) -> Any:
    """`path: $NAME` lets a shared spec point at each user's own folder, URL, image or Space."""
    if not isinstance(written, dict):
        return written
    for key in ("path", "url", "image"):
        if isinstance(value := written.get(key), str) and "$" in value:
            if unset := re.search(r"\$\{?(\w+)", location := os.path.expandvars(value)):
                place = place_of(written, [key], file)
                raise UsageError(f"{place}: set the variable {unset[1]} to the env's folder or URL")
            filled = copy.copy(written)
            del filled[key]
            filled.update(
                source := _named_source(location) or {"image" if key == "image" else "path": location}
            )
            if "image" in source and key != "image":  # it brings its own
                filled.pop("app", None)
                filled.pop("requirements", None)
            if "path" in source and value.startswith("$"):
                filled["path"] = os.path.abspath(os.path.expanduser(location))
            return filled
    return written

"""Checks a YAML mapping against a pydantic model, and says where it is wrong."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.scalars import as_text, doubt, plain, spelt_in
from rollmark.files.yaml_file import PlacedDict

Model = TypeVar("Model", bound=BaseModel)

_UNIT_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `"90"`, `"90s"`, `"30m"` or `"1h 30m"`."""
    text = str(plain(value)).strip().lower()
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    if parts and all(unit in _UNIT_SECONDS for _, unit in parts):
        seconds = sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
    else:
        try:
            seconds = float(text)
        except ValueError:
            raise ValueError(f"{value!r} is not a duration; write seconds, or 90s, 30m, 2h, 1d") from None
    if not 0 < seconds < math.inf:
        raise ValueError(f"a duration must be above zero and finite, not {value!r}")
    return seconds


Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=float | str)]
Text = Annotated[str, BeforeValidator(as_text, json_schema_input_type=str | float | bool)]
TextOrEmpty = Annotated[
    Text,
    BeforeValidator(lambda one: "" if one is None else one, json_schema_input_type=str | float | bool | None),
]


class FileModel(BaseModel):
    """Base of every model of a file that users write: frozen, and no unknown key passes."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, written: Any) -> Any:
        """An empty key is unset: its lines may all be commented out, or an overlay may take it away."""
        if not isinstance(written, dict) or None not in written.values():
            return written
        passes_on = cls.model_config["extra"] == "allow"  # to a library, to which null may mean something
        known = {
            field.alias or name
            for name, field in cls.model_fields.items()
            if not (field.is_required() or (passes_on and field.default is None))
        }
        return {key: value for key, value in written.items() if value is not None or key not in known}


def parse_model(model: type[Model], data: object, file: object) -> Model:
    """Raises one UsageError that holds every problem, each with its file and line."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [
            f"{place_of(data, detail['loc'], file)}: {_explain(model, detail)}" for detail in error.errors()
        ]
        raise UsageError(*dict.fromkeys(problems)) from None


def place_of(data: Any, path: Sequence[object], file: object) -> str:
    """`file:line` of the deepest key along `path` that was written."""
    place = data.place if isinstance(data, PlacedDict) else file
    for step in path:
        if isinstance(data, dict) and step in data:
            place = data.places.get(step, place) if isinstance(data, PlacedDict) else place
            data = data[step]
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
            place = data.place if isinstance(data, PlacedDict) else place
    return str(place)


def doubts(data: Any, key: str, file: object) -> Iterator[str]:
    """For the free-form values under `key`: each that may have been meant as text, with its line."""
    for path, written in spelt_in(data.get(key), (key,)):
        if found := doubt(path, written.text, written.value):
            yield f"{place_of(data, path, file)}: {found}"


def _explain(model: type[BaseModel], detail: ErrorDetails) -> str:
    path, kind, given = detail["loc"], detail["type"], detail["input"]
    parent = f" in {'.'.join(map(str, path[:-1]))}" if len(path) > 1 else ""
    if kind in ("extra_forbidden", "invalid_key"):
        return f"unknown key {path[-1]!r}{parent}{did_you_mean(path[-1], _keys_at(model, path[:-1]))}"
    if kind == "missing":
        return f"missing key {path[-1]!r}{parent}"
    if kind == "value_error":
        message = str(detail["ctx"]["error"])
    elif kind == "literal_error":
        expected = detail["ctx"]["expected"]
        message = (
            f"{as_text(given)!r} is not one of {expected}{did_you_mean(given, re.findall(_QUOTED, expected))}"
        )
    else:
        wanted = "expected a mapping" if kind in ("model_type", "dict_type") else detail["msg"]
        found = "an empty value" if given is None else repr(given)[:60]
        if kind == "string_type":
            found += "; put text in quotes if it is null or ~, holds ': ', or starts with { or ["
        message = f"{wanted.replace('Input should be', 'expected')}, not {found}"
    return f"{'.'.join(map(str, path))}: {message}" if path else message


_QUOTED = re.compile("'([^']*)'")


def _keys_at(model: type[BaseModel], path: Sequence[object]) -> dict[str, Any]:
    keys = _keys_of(model)
    for step in path:
        if step in keys:  # other steps are list indexes, or keys that the user chose
            keys = _keys_of(keys[str(step)])
    return keys


def _keys_of(annotation: Any) -> dict[str, Any]:
    """Key → annotation, for the models inside an annotation such as `list[Node] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    return {key: inner for argument in get_args(annotation) for key, inner in _keys_of(argument).items()}

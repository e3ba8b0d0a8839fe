"""Writes the JSON Schemas in this folder from the models that read the files. `make schemas` runs it."""

import json
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from rollmark.envs.spec import EnvSpec
from rollmark.suite.app_config import AppConfig
from rollmark.suite.entry import Entry
from rollmark.suite.templates import Template

MODELS: dict[str, Any] = {
    "suite": list[Entry],
    "compute-template": Template,
    "app-config": AppConfig,
    "env-spec": EnvSpec,
}
MEANINGS = yaml.safe_load(Path(__file__).with_name("keys.yaml").read_text())


def meanings(model: type[BaseModel]) -> dict[tuple[str, ...], str]:
    """What keys.yaml says of a model's keys. It must name each one that has an effect, and no other."""
    written = {
        tuple(keys.split(", ")): meaning
        for base in model.__mro__
        for keys, meaning in MEANINGS.get(base.__name__, {}).items()
    }
    wanted = {field.alias or name for name, field in model.model_fields.items() if not field.description}
    if differing := wanted ^ {key for keys in written for key in keys}:
        raise ValueError(f"in schemas/keys.yaml, add or remove under {model.__name__}: {sorted(differing)}")
    return written


class WithMeanings(GenerateJsonSchema):
    """An editor shows a key's description beside it."""

    def model_schema(self, schema: Any) -> dict[str, Any]:
        made = super().model_schema(schema)
        for keys, meaning in meanings(schema["cls"]).items():
            for key in keys:
                made["properties"][key]["description"] = meaning
        return made


def schema_files() -> dict[Path, dict[str, Any]]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        Path(__file__).with_name(f"{name}.schema.json"): dialect
        | TypeAdapter(model).json_schema(schema_generator=WithMeanings)
        for name, model in MODELS.items()
    }


if __name__ == "__main__":
    for path, schema in schema_files().items():
        path.write_text(json.dumps(schema, indent=1) + "\n")

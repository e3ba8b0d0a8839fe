"""Reads the JSON Schemas that pydantic writes, and draws values from them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from random import Random
from typing import Any

from pydantic import TypeAdapter

from rollmark.envs.spec import Json

MAX_DEPTH = 8  # a schema may refer to itself
MAX_CHOICES = 4096
GUESSED_RANGE = 3  # an integer with no bounds is most often a choice among a few
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_WORDS = ("yes", "no", "up", "down", "wait", "hello world")


def resolved(schema: Any, root: Json | None = None, depth: int = 0) -> Json:
    """The schema with references filled in, and "X or null" as X with `nullable` set."""
    if not isinstance(schema, dict) or depth > MAX_DEPTH:
        return {}
    root = root or schema
    node = {key: value for key, value in schema.items() if key not in ("$ref", "$defs", "allOf", "oneOf")}
    if "$ref" in schema:
        target = root.get("$defs", {}).get(str(schema["$ref"]).rpartition("/")[2])
        return {**resolved(target, root, depth + 1), **node}
    if len(schema.get("allOf", ())) == 1:
        return {**resolved(schema["allOf"][0], root, depth), **node}
    if isinstance(node.get("type"), list):
        node["anyOf"] = [{"type": kind} for kind in node.pop("type")]
    if options := node.pop("anyOf", None) or schema.get("oneOf"):
        kept = [resolved(option, root, depth + 1) for option in options if option != {"type": "null"}]
        node["nullable"] = len(kept) < len(options)
        return {**kept[0], **node} if len(kept) == 1 else {**node, "anyOf": kept}
    if "properties" in node:
        node["properties"] = {
            name: resolved(item, root, depth + 1) for name, item in node["properties"].items()
        }
    if "items" in node:
        node["items"] = resolved(node["items"], root, depth + 1)
    if "prefixItems" in node:
        node["prefixItems"] = [resolved(item, root, depth + 1) for item in node["prefixItems"]]
    return node


def bounds(schema: Json) -> tuple[float, float]:
    """Both ends are allowed values."""
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    whole = schema.get("type") == "integer"
    if (end := schema.get("exclusiveMinimum")) is not None:
        low = max(low, math.floor(end) + 1 if whole else end + 1e-6 * max(1, abs(end)))
    if (end := schema.get("exclusiveMaximum")) is not None:
        high = min(high, math.ceil(end) - 1 if whole else end - 1e-6 * max(1, abs(end)))
    return low, high


def choices(schema: Json) -> Sequence[Any] | None:
    """Every value other than null, if they are few."""
    if "const" in schema:
        return [schema["const"]]
    if "enum" in schema:
        return schema["enum"]
    if schema.get("type") == "boolean":
        return [False, True]
    low, high = bounds(schema)
    if schema.get("type") == "integer" and high - low < MAX_CHOICES:
        return range(math.ceil(low), math.floor(high) + 1)
    return None


def types_of(schema: Json) -> set[str]:
    """The JSON types that it names, in any of its alternatives."""
    listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
    own = {schema.get("type"), *(_TYPES.get(type(value)) for value in listed)}
    return set(filter(None, own)).union(*map(types_of, schema.get("anyOf", ())))


def from_text(text: str, schema: Json) -> Any:
    """The number or the boolean that it spells, if the schema takes that and takes no text."""
    types = types_of(schema)
    if "string" in types:
        return text
    for kind, name in ((int, "integer"), (float, "number"), (bool, "boolean")):
        if name in types:
            with suppress(ValueError):
                return _reader(kind).validate_python(text)
    return text


@cache
def _reader(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def part_at(schema: Json, step: str | int) -> Json:
    """The schema of a field or an item. Empty if it does not say."""
    if options := schema.get("anyOf"):
        return {"anyOf": [part_at(option, step) for option in options]}
    if isinstance(step, int):
        first = schema.get("prefixItems", ())
        return first[step] if step < len(first) else schema.get("items", {})
    return schema.get("properties", {}).get(step) or resolved(schema.get("additionalProperties"))


def draw(schema: Json, random: Random) -> Any:
    """A valid value, as far as types and bounds go. Patterns and validators are beyond it."""
    if values := choices(schema):
        return random.choice(values)
    if schema.get("anyOf"):
        return draw(random.choice(schema["anyOf"]), random)
    if schema.get("examples"):
        return random.choice(schema["examples"])
    match schema.get("type"):
        case "integer":
            low, high = _finite(*bounds(schema), GUESSED_RANGE - 1)
            return random.randint(math.ceil(low), math.floor(high))
        case "number":
            return random.uniform(*_finite(*bounds(schema), 1))
        case "string":
            return random.choice(_WORDS).ljust(schema.get("minLength", 0), "a")[: schema.get("maxLength")]
        case "array":
            length = min(schema.get("minItems", 1), schema.get("maxItems", math.inf))
            return [
                draw(item, random) for item in schema.get("prefixItems") or [schema.get("items", {})] * length
            ]
        case "object":
            return {name: draw(field, random) for name, field in fields_to_fill(schema).items()}
    return None


def fields_to_fill(schema: Json) -> dict[str, Json]:
    """The required fields, and the optional ones that offer a choice; failing both, all of them."""
    fields = {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}
    required = schema.get("required", ())
    chosen = {name: field for name, field in fields.items() if name in required or choices(field)}
    return chosen or fields


def _finite(low: float, high: float, width: float) -> tuple[float, float]:
    if math.isinf(low):
        low = min(0, high - width)
    return low, high if math.isfinite(high) else low + width

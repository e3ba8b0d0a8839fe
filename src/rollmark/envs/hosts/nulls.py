"""A stock server sends NaN and the infinities as null. Where its schema allows no null, that is undone."""

import math
from typing import Any

from rollmark.envs.session import Reply
from rollmark.envs.spec import Json


def restore_nans(reply: Reply, schema: Json) -> None:
    """`schema` is the observation's, with its references resolved. An infinity comes back as NaN too."""
    fields = schema.get("properties", {})
    if fields.keys() - {"reward", "done"} != reply["observation"].keys():
        return  # the env answered with another class than it declares
    reply["observation"] = _restored(reply["observation"], schema)
    reply["reward"] = _restored(reply["reward"], fields.get("reward", {}))


def _restored(value: Any, schema: Any) -> Any:
    if not (schema and isinstance(schema, dict)):
        return value
    if value is None:
        may_be_null = schema.get("nullable") or schema.get("default", 0) is None  # no default is validated
        return math.nan if schema.get("type") == "number" and not may_be_null else None
    if isinstance(value, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties")
        return {key: _restored(item, fields.get(key, others)) for key, item in value.items()}
    if isinstance(value, list) and "prefixItems" in schema and len(value) == len(schema["prefixItems"]):
        return list(map(_restored, value, schema["prefixItems"]))
    if isinstance(value, list):
        return [_restored(item, schema.get("items")) for item in value]
    return value

"""Finds the field of an observation that says which actions are legal, and reads it."""

import itertools
from collections.abc import Sequence
from typing import Any

from rollmark.envs.json_schema import choices, resolved
from rollmark.envs.paths import names_in
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError, did_you_mean

FLAGS_FIELD = "action_mask"  # also where the `gym:` app puts a mask, whatever the env calls it
MASK_FIELDS = ("legal_actions", "allowed_actions", "valid_actions", FLAGS_FIELD, "legal_moves")
NO_MASK = "false"  # the spec's `mask: false`, which is read as text


def find_mask(spec: EnvSpec, schema: Json) -> str | None:
    """The mask's field, with dots between nested names. The spec's is checked as far as the schema goes."""
    node = resolved(schema.get("observation"))
    observed = node.get("properties", {})
    if spec.mask is None:
        return next((name for name in MASK_FIELDS if name in observed), None)
    if spec.mask == NO_MASK:
        return None
    if spec.gym:
        return spec.mask
    field = spec.mask if "observation" in observed else spec.mask.removeprefix("observation.")
    for name in names_in(field):
        if not (known := node.get("properties")):
            break  # a free-form mapping, which only play can tell about
        if name not in known and node.get("additionalProperties"):
            return field
        if name not in known:
            raise missing_mask(spec, did_you_mean(name, known) or f" (it sends {', '.join(known)})")
        node = known[name]
    if (kind := node.get("type", "array")) not in ("array", "object"):
        raise UsageError(f"{spec.name}: mask names {spec.mask!r}, whose type is {kind}; a mask is a list")
    return field


def missing_mask(spec: EnvSpec, hint: str = "") -> UsageError:
    place = "is in neither its info nor its observation" if spec.gym else "it does not send"
    return UsageError(f"{spec.name}: mask names {spec.mask!r}, which {place}{hint}")


def is_flags(field: str, mask: list[Any], count: int) -> bool:
    """Whether it has a flag for each of `count` actions (0 if unknown), rather than the legal ones."""
    if field == FLAGS_FIELD:
        return True
    if field in MASK_FIELDS and not all(type(item) is bool for item in mask):
        return False
    if count not in (0, len(mask)) or not all(item in (0, 1) for item in mask):
        return False
    # Of two actions, [0, 1] could be either.
    return len(mask) > 2 or "mask" in field.lower() or all(type(item) is bool for item in mask)


def legal_values(field: str, mask: Any, main_field: str | None, fields: dict[str, Json]) -> Sequence[Any]:
    """Each is a value of the main field, or a mapping of several fields to theirs."""
    main = fields.get(main_field or "", {})
    if isinstance(mask, dict) and all(flag in (0, 1) for flag in mask.values()):
        named = {str(value): value for value in choices(main) or ()}  # JSON's keys are text
        whole = main.get("type") == "integer"
        keys = [key for key, flag in mask.items() if flag]
        return [named.get(key, int(key) if whole and key.isdecimal() else key) for key in keys]
    if not isinstance(mask, list) or not mask:
        return ()
    if isinstance(mask[0], list) and "mask" in field.lower():
        mask = list(itertools.chain.from_iterable(mask))  # a board of flags, row by row
    elif isinstance(mask[0], list) and main.get("type") != "array" and len(mask[0]) == len(fields):
        return [dict(zip(fields, values, strict=False)) for values in mask]
    values = choices(main) or ()
    if len(fields) > 1 and len(mask) > len(values) > 0:
        combined = itertools.product(*(choices(one) or () for one in fields.values()))
        every = list(itertools.islice(combined, len(mask) + 1))
        if len(every) == len(mask) and is_flags(field, mask, len(every)):
            return [dict(zip(fields, one, strict=True)) for one in itertools.compress(every, mask)]
    lists_booleans = main.get("type") == "boolean" and "mask" not in field.lower()
    if not lists_booleans and is_flags(field, mask, len(values)):
        return list(itertools.compress(values or range(len(mask)), mask))
    return mask

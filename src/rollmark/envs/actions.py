"""Which actions an env takes, from its spec, its schema and the masks in its observations."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random
from typing import Any

from rollmark.envs.exact_json import dumps
from rollmark.envs.json_schema import (
    bounds,
    choices,
    draw,
    fields_to_fill,
    from_text,
    part_at,
    resolved,
    types_of,
)
from rollmark.envs.masks import FLAGS_FIELD, NO_MASK, find_mask, legal_values, missing_mask
from rollmark.envs.paths import ABSENT, names_in, value_at
from rollmark.envs.spec import EnvSpec, Json
from rollmark.files.scalars import KeyPath, doubt
from rollmark.system.notes import note_once

MAX_LISTED_ACTIONS = 4096
LIST_TOOLS = {"type": "list_tools"}
_REMEMBERED_MASKS = 256
_LISTS_TOOLS = re.compile(r"list_?tools(_?action)?", re.IGNORECASE)


class Actions:
    """Checkpoints hold it pickled, so a new attribute must not be set in `__init__` alone."""

    observed_fields: tuple[str, ...] = ()

    def __init__(self, spec: EnvSpec, schema: Json) -> None:
        self._spec = spec
        self.schema = {"type": "object", **resolved(schema.get("action"))}
        self.fields = fields_to_fill(self.schema)
        self.observed_fields = tuple(resolved(schema.get("observation")).get("properties", ()))
        # Whether the env's actions are calls of MCP tools.
        self.takes_tools = {"tool_name", "arguments"} <= schema.get("action", {}).get("properties", {}).keys()
        written = self._as_meant(spec.listed_actions, {"items": self.schema}, ("actions",))
        self.listed: list[Json] = written or every_action(self.fields)
        self.mask_field = find_mask(spec, schema)
        # The field that a mask speaks of, and that a bare value stands for.
        names = self.schema.get("required") or self.fields or (self.listed[0] if self.listed else ())
        self.main_field: Any = next(iter(names), None)

    @cached_property
    def _sent_as(self) -> str | None:
        """A `gym:` env's schema cannot say whether it has a mask, so each observation does."""
        return FLAGS_FIELD if self._spec.gym and self._spec.mask != NO_MASK else self.mask_field

    @cached_property
    def _mask_names(self) -> tuple[str, ...]:
        return names_in(self._sent_as or "")

    @cached_property
    def _legal_by_mask(self) -> dict[bytes, list[Json]]:
        return {}

    def advice_on_guesses(self) -> str:
        """Empty if the valid values of every field are known."""
        masked = self.main_field if self.mask_field else None
        unknown = [name for name, field in self.fields.items() if name != masked and not _is_bounded(field)]
        if self.listed or self.takes_tools or (self.fields and not unknown):
            return ""
        return (
            f"/schema does not say which values {' and '.join(unknown) or 'an action'} can take, so random "
            f"actions are guesses. {self.how_to_list()}"
        )

    def allowed_values(self, observation: Json) -> Sequence[Any]:
        """Values of the main field, or mappings of several fields. Empty if the env does not say."""
        if not self._sent_as:
            return ()
        mask = value_at(observation, self._mask_names, None)
        return legal_values(self._sent_as, mask, self.main_field, self.fields)

    def mask(self, listed: Sequence[Json], observation: Json) -> list[bool]:
        """A mask that allows nothing, as at an episode's end, restricts nothing."""
        mask = self.matches(listed, self.allowed_values(observation))
        return mask if any(mask) else [True] * len(listed)

    def matches(self, listed: Sequence[Json], values: Sequence[Any]) -> list[bool]:
        """Which of the actions are among the `allowed_values`."""
        try:
            wanted = set(values)
            return [action.get(self.main_field) in wanted for action in listed]
        except TypeError:  # lists and mappings
            parts = [self.complete(value).items() for value in values]
            return [any(part <= action.items() for part in parts) for action in listed]

    def check_mask(self, first: Json) -> None:
        """Raises if an episode's first observation lacks the mask that the spec names."""
        if self._spec.mask and self._sent_as and value_at(first, self._mask_names) is ABSENT:
            raise missing_mask(self._spec)

    def complete(self, action: Any) -> Json:
        """A policy may give the main field's value alone."""
        return (
            action if isinstance(action, dict) or hasattr(action, "model_dump") else {self.main_field: action}
        )

    def random_player(self, random: Random) -> Callable[[Json], Json]:
        """For one episode."""
        if self.takes_tools and not self.listed:
            return _random_tool_calls(random)
        is_first = True

        def act(observation: Json) -> Json:
            nonlocal is_first
            if is_first:
                is_first = False
                self.check_mask(observation)
            if self.listed:
                return random.choice(self._legal_listed(observation))
            action, values = draw(self.schema, random), self.allowed_values(observation)
            if not values:
                return action
            value = random.choice(values)
            if not isinstance(value, dict):
                return {**action, self.main_field: value}
            return {name: action[name] for name in self.schema.get("required", ()) if name in action} | value

        return act

    def _legal_listed(self, observation: Json) -> list[Json]:
        """Most envs send the same few masks again and again."""
        key = dumps(value_at(observation, self._mask_names, None))
        if (legal := self._legal_by_mask.get(key)) is None:
            legal = list(itertools.compress(self.listed, self.mask(self.listed, observation)))
            if len(self._legal_by_mask) < _REMEMBERED_MASKS:
                self._legal_by_mask[key] = legal
        return legal

    def _as_meant(self, value: Any, schema: Json, path: KeyPath) -> Any:
        """`yes`, `007` or `42` in a field that takes text is that text, and `"42"` in a number's is 42."""
        if isinstance(value, dict | list):
            steps = value.items() if isinstance(value, dict) else enumerate(value)
            items = {step: self._as_meant(item, part_at(schema, step), (*path, step)) for step, item in steps}
            return items if isinstance(value, dict) else list(items.values())
        if isinstance(value, str):
            return from_text(value, schema)
        if not isinstance(value, int | float):
            return value
        text, types = self._spec.spelling(path) or json.dumps(value), types_of(schema)
        takes_value = not types.isdisjoint(["boolean"] if isinstance(value, bool) else ["integer", "number"])
        if ("string" in types) == takes_value and (found := doubt(path, text, value)):
            note_once(f"the actions of {self._spec.name}: {found}")
        return text if "string" in types and not takes_value else value

    def how_to_list(self) -> str:
        example = ", ".join(f"{name}: VALUE" for name in self.schema.get("required") or self.fields)
        if self.takes_tools:
            example = "type: call_tool, tool_name: NAME, arguments: {…}"
        return "To list them, " + self._spec.how_to_add(f"actions: [{{{example or 'FIELD: VALUE'}}}, …]")


def only_lists_tools(action: Json) -> bool:
    """That works in an env whose every tool is broken, so it is no sign that the env works."""
    return any(isinstance(value, str) and _LISTS_TOOLS.fullmatch(value) for value in action.values())


def every_action(fields: dict[str, Json]) -> list[Json]:
    """Empty unless they are few enough to list."""
    options = [choices(field) or () for field in fields.values()]
    if not fields or math.prod(map(len, options)) > MAX_LISTED_ACTIONS:
        return []
    return [dict(zip(fields, values, strict=True)) for values in itertools.product(*options)]


def _is_bounded(field: Json) -> bool:
    if choices(field) or field.get("examples"):
        return True
    parts = field.get("prefixItems") or field.get("anyOf") or list(fields_to_fill(field).values())
    if parts or "items" in field:
        return all(map(_is_bounded, parts or [field["items"]]))
    return all(map(math.isfinite, bounds(field)))


def _random_tool_calls(random: Random) -> Callable[[Json], Json]:
    tools: list[Json] = []

    def call(observation: Json) -> Json:
        tools[:] = tools or observation.get("tools") or []
        if not tools:
            return LIST_TOOLS
        tool = random.choice(tools)
        arguments = draw({"type": "object", **resolved(tool.get("input_schema"))}, random)
        return {"type": "call_tool", "tool_name": tool["name"], "arguments": arguments}

    return call

"""Which actions an env takes, from its spec, its schema and the masks in its observations."""

import itertools
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from rollmark.envs.json_schema import bounds, choices, draw, fields_to_fill, resolved
from rollmark.envs.spec import EnvSpec, Json

MASK_FIELDS = ("legal_actions", "allowed_actions", "valid_actions", "action_mask")
MAX_LISTED_ACTIONS = 4096
LIST_TOOLS = {"type": "list_tools"}


class Actions:
    def __init__(self, spec: EnvSpec, schema: Json) -> None:
        self._spec = spec
        self.schema = {"type": "object", **resolved(schema.get("action"))}
        self.fields = fields_to_fill(self.schema)
        # Whether the env's actions are calls of MCP tools.
        self.takes_tools = {"tool_name", "arguments"} <= schema.get("action", {}).get("properties", {}).keys()
        self.listed: list[Json] = spec.actions or every_action(self.fields)
        observed = schema.get("observation", {}).get("properties", {})
        self.mask_field = next((name for name in MASK_FIELDS if name in observed), None)
        # The field that a mask speaks of, and that a bare value stands for.
        self.main_field = next(iter(self.schema.get("required") or self.fields or [None]))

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
        """Values of the main field; empty if the env does not say."""
        mask = observation.get(self.mask_field) if self.mask_field else None
        if not isinstance(mask, list):
            return ()
        if self.mask_field != "action_mask":
            return mask
        values = choices(self.fields.get(self.main_field, {})) or range(len(mask))
        return [value for value, allowed in zip(values, mask, strict=False) if allowed]

    def mask(self, listed: Sequence[Json], observation: Json) -> list[bool]:
        """A mask that allows nothing, as at an episode's end, restricts nothing."""
        values = self.allowed_values(observation)
        mask = [action.get(self.main_field) in values for action in listed]
        return mask if any(mask) else [True] * len(listed)

    def complete(self, action: Any) -> Json:
        """A policy may give the main field's value alone."""
        return (
            action if isinstance(action, dict) or hasattr(action, "model_dump") else {self.main_field: action}
        )

    def random_player(self, random: Random) -> Callable[[Json], Json]:
        """For one episode."""
        if listed := self.listed:
            return lambda seen: random.choice(self._allowed(seen) if self.mask_field else listed)
        if self.takes_tools:
            return _random_tool_calls(random)

        def drawn(observation: Json) -> Json:
            action = draw(self.schema, random)
            if values := self.allowed_values(observation):
                value = random.choice(values)
                return value if isinstance(value, dict) else {**action, self.main_field: value}
            return action

        return drawn

    def _allowed(self, observation: Json) -> list[Json]:
        return list(itertools.compress(self.listed, self.mask(self.listed, observation)))

    def how_to_list(self) -> str:
        example = ", ".join(f"{name}: VALUE" for name in self.schema.get("required") or self.fields)
        if self.takes_tools:
            example = "type: call_tool, tool_name: NAME, arguments: {…}"
        return "To list them, " + self._spec.how_to_add(f"actions: [{{{example or 'FIELD: VALUE'}}}, …]")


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

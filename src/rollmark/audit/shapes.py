"""The kinds of action that an env takes, and the fields of each."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rollmark.audit.plans import Path, dotted, get, put, words_in
from rollmark.audit.source import SourceFacts
from rollmark.envs.actions import Actions
from rollmark.envs.json_schema import bounds, choices, resolved
from rollmark.envs.spec import Json

MAX_KINDS = 48
_IDLE = ("noop", "no_op", "wait", "none", "nothing", "pass", "skip", "stay", "hold", "idle")
_VERB_FIELDS = {"action", "type", "tool", "command", "op", "operation", "kind", "move"}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


class ActionSlot(NamedTuple):
    """A field of an action."""

    path: Path
    schema: Json
    is_required: bool

    @property
    def name(self) -> str:
        return next((step for step in reversed(self.path) if isinstance(step, str)), "")

    @property
    def type(self) -> str:
        """That of its first alternative, and text if it has none."""
        return (self.schema.get("anyOf") or [self.schema])[0].get("type", "string")

    @property
    def is_choice(self) -> bool:
        return bool(choices(self.schema))


class Shapes:
    def __init__(self, actions: Actions, tools: list[Json], source: SourceFacts) -> None:
        self.schema = actions.schema
        if tools:
            self.schema = {"anyOf": list(map(_call_of, tools))}
        elif _hides_its_fields(self.schema):
            self.schema = _guessed(list(actions.fields), actions.listed, source) or self.schema
        self.is_guessed = not tools and self.schema is not actions.schema
        fields = set(self.schema.get("properties", ()))
        required = set(self.schema.get("required", ()))
        written = [one for one in source.mappings if one and required <= one.keys() <= fields]
        # Whole actions, from the spec and from the env's own agents and tests.
        self.examples = [*actions.listed[:200], *(one for one in written if None not in one.values())]
        self.kinds = list(_kinds(self.schema))[:MAX_KINDS]  # the emptiest action of each
        self.has_one_kind = len(self.kinds) == 1
        self._source, self._offers = source, list[str]()
        if self.has_one_kind and (
            texts := [one for one in self.open_slots(self.kinds[0]) if self.verbs(one)]
        ):
            slot = max(texts, key=lambda one: len(self.verbs(one)))
            self.kinds += [put(self.kinds[0], slot.path, verb) for verb in self.verbs(slot)[:MAX_KINDS]]
        idle = [kind for kind in self.kinds if any(str(value).lower() in _IDLE for value in kind.values())]
        self.has_idle = bool(idle)
        self.idle = (idle or self.kinds)[0]  # the nearest to doing nothing

    @property
    def naming_field(self) -> str | None:
        """The free text that takes the name of an action on offer."""
        fields = self.schema.get("properties", {})
        texts = [name for name, one in fields.items() if one.get("type") == "string" and not choices(one)]
        return next((name for name in texts if words_in(name) & {"action", "tool", "command", "name"}), None)

    def take_offers(self, offers: Sequence[str]) -> None:
        if offers and not self._offers and (field := self.naming_field):
            self._offers = list(offers)
            offered = [{**self.kinds[0], field: name} for name in offers[:MAX_KINDS]]
            self.kinds += [kind for kind in offered if kind not in self.kinds]

    def fill_in_texts(self) -> None:
        """For an env that refuses a required text that is empty."""
        self.kinds = [
            {name: "-" if value == "" else value for name, value in kind.items()} for kind in self.kinds
        ]
        self.idle = {name: "-" if value == "" else value for name, value in self.idle.items()}

    def slots(self, action: Json) -> list[ActionSlot]:
        return list(_slots(self.schema, action, (), True))

    def open_slots(self, action: Json) -> list[ActionSlot]:
        """Those that take more than a few values."""
        return [slot for slot in self.slots(action) if not slot.is_choice and slot.type != "object"]

    def name_of(self, action: Json) -> str:
        """For an id: the value that says what the action does, or else the name of its main field."""
        slots = [slot for slot in self.slots(action) if get(action, slot.path) != "call_tool"]
        given = [slot for slot in slots if get(action, slot.path) not in (None, "", [], {})]
        for slot in given:
            value = str(get(action, slot.path))
            is_an_answer = slot.name in self._source.answers and not self._source.verbs.get(slot.name)
            is_an_answer &= "const" not in slot.schema and not words_in(slot.name) <= _VERB_FIELDS
            leads = slot == slots[0] or "const" in slot.schema or words_in(slot.name) & _VERB_FIELDS
            if leads and slot.is_choice and slot.type == "string" and not is_an_answer:
                return _as_name(value)
            verbs = [verb for verb in self.verbs(slot) if value.lower().startswith(verb.lower())]
            if leads and verbs:
                return _as_name(max(verbs, key=len))
        main = [slot for slot in given if not slot.is_choice] or given or slots
        return main[0].name if main else "action"

    def field_of(self, action: Json, slot: ActionSlot) -> str:
        """For an id. In a union, fields of several kinds of action may have one name."""
        return f"{self.name_of(action)}.{slot.name}" if "anyOf" in self.schema else dotted(slot.path)

    def verbs(self, slot: ActionSlot) -> list[str]:
        """The words that a free text is told apart by, if the source has several."""
        verbs = self._source.verbs.get(slot.name, [])
        if self._offers and slot.name == self.naming_field:
            verbs = [*verbs, *self._offers]
        return verbs if len(verbs) > 1 and slot.type == "string" and not slot.is_choice else []


def _as_name(value: str) -> str:
    return re.sub(r"[^\w.-]+", "-", value).strip("-") or "action"


def blank(schema: Json) -> Any:
    """The emptiest valid value."""
    if (values := choices(schema)) and schema.get("type") != "integer":
        return values[0]
    if schema.get("anyOf"):
        return blank(schema["anyOf"][0])
    match schema.get("type", "object" if "properties" in schema else "string"):
        case "integer" | "number":
            low, high = bounds(schema)
            return min(max(0, low), high)
        case "array":
            items = schema.get("prefixItems") or [schema.get("items", {})] * schema.get("minItems", 0)
            return list(map(blank, items))
        case "object":
            fields = schema.get("properties", {})
            return {
                name: blank(field)
                for name, field in fields.items()
                if name in schema.get("required", ()) or "const" in field
            }
    return " " * schema.get("minLength", 0)


def option_for(schema: Json, value: Any) -> Json:
    """The alternative of a union that the value belongs to."""

    def fit(option: Json) -> tuple[bool, bool, int]:
        fields, given = option.get("properties", {}), value if isinstance(value, dict) else {}
        tags = {name: field["const"] for name, field in fields.items() if "const" in field}
        has_tags = all(given.get(name, tag) == tag for name, tag in tags.items())
        return option.get("type") == _TYPES.get(type(value)), has_tags, len(given.keys() & fields.keys())

    return max(schema["anyOf"], key=fit) if schema.get("anyOf") else schema


def _slots(schema: Json, value: Any, path: Path, is_required: bool) -> Iterator[ActionSlot]:
    option = option_for(schema, value)
    fields = option.get("properties", {})
    if isinstance(value, dict) and (fields or value):
        for name in {**fields, **value}:
            if (name != "metadata" or path) and name[:1] != "$":
                field = fields.get(name) or _schema_like(value.get(name))
                is_needed = name in option.get("required", ()) or "const" in field
                yield from _slots(field, value.get(name), (*path, name), is_needed)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield ActionSlot(path, option, is_required)
        for at, item in enumerate(value[:4]):
            yield from _slots(option.get("items", {}), item, (*path, at), True)
    elif path:
        yield ActionSlot(path, schema, is_required)


def _schema_like(value: Any) -> Json:
    return {"type": _TYPES[type(value)]} if type(value) in _TYPES else {}


def _kinds(schema: Json) -> Iterator[Any]:
    if schema.get("anyOf"):
        for option in schema["anyOf"]:
            yield from _kinds(option)
        return
    empty = blank(schema)
    fields = schema.get("properties", {})
    for name in [*schema.get("required", ()), *fields]:
        field = fields.get(name, {})
        if any("properties" in option for option in field.get("anyOf", ())):
            yield from ({**empty, name: kind} for kind in _kinds(field))
            return
        if 1 < len(values := choices(field) or ()) <= MAX_KINDS and field.get("type") != "boolean":
            yield from ({**empty, name: value} for value in values)
            return
    yield empty


def _call_of(tool: Json) -> Json:
    arguments = {"type": "object", **resolved(tool.get("input_schema"))}
    fields = {"type": {"const": "call_tool"}, "tool_name": {"const": tool["name"]}, "arguments": arguments}
    return {"type": "object", "properties": fields, "required": list(fields)}


def _hides_its_fields(schema: Json) -> bool:
    named = [field for name, field in schema.get("properties", {}).items() if name != "metadata"]
    has_only_a_tag = len(named) == 1 and schema.get("additionalProperties") is True and not choices(named[0])
    return has_only_a_tag or not (named or "anyOf" in schema)


def _guessed(named: list[str], listed: list[Json], source: SourceFacts) -> Json:
    """The source's action classes; or else the spec's actions, and the source's mappings with the tag."""
    classes = [
        one
        for one in source.action_classes
        if one["properties"].keys() - {"metadata"} and set(named) <= one["properties"].keys()
    ]
    if classes:
        return classes[0] if len(classes) == 1 else {"anyOf": classes}
    tags = set(named) or {next(iter(one)) for one in listed if one} or {"type", "action_type", "action"}
    options: dict[tuple[str, str], Json] = {}
    for mapping in (*listed, *source.mappings):
        for tag in sorted(tags & mapping.keys()):
            if isinstance(mapping[tag], str):
                fields = options.setdefault((tag, mapping[tag]), {})
                fields |= {name: _schema_like(value) for name, value in mapping.items()}
                fields[tag] = {"const": mapping[tag]}
    kinds = [{"type": "object", "properties": fields} for fields in options.values()]
    return {"anyOf": kinds} if len(kinds) > 1 else {}

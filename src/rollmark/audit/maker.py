"""Draws actions, and changes them a little. Words come from the schema, the source and the env's replies."""

import json
import math
import re
from functools import partial
from typing import Any

from rollmark.audit.heard import Heard
from rollmark.audit.plans import (
    ALLOWED,
    NUMBER,
    TOKEN,
    Copy,
    Path,
    Plan,
    as_type,
    dotted,
    filled,
    get,
    put,
    words_in,
)
from rollmark.audit.player import PlanPlayer
from rollmark.audit.probes import COMMON_ANSWERS, USUAL_FORMS, fitted, meaningless, odd_values, soups
from rollmark.audit.shapes import ActionSlot, blank
from rollmark.audit.source import MAX_PHRASE, MAX_TEXT
from rollmark.audit.templates import filled_in, matching, templates_in, with_other_value
from rollmark.envs.json_schema import bounds, choices, resolved
from rollmark.envs.spec import Json

MAX_DEPTH = 5
LIKELY = 0.5  # the share of draws that take a value which the field is known to be for

_ENUMERATED = re.compile(
    r"(?:[:(]|\bof)\s*(['\"`]?[\w.-]+['\"`]?(?:\s*(?:,? or |[,|/])\s*['\"`]?[\w.-]+['\"`]?)+)"
)
_MOVES = ("up", "down", "left", "right", "north", "south", "east", "west", "wait", "look", "help", "quit")


class Maker:
    def __init__(self, player: PlanPlayer, heard: Heard) -> None:
        self._player, self._source, self._shapes = player, player.source, player.shapes
        self._random, self._heard = player.random, heard
        self._pools: dict[tuple[str, str], list[list[Any]]] = {}
        self._likely: dict[tuple[str, str], list[list[Any]]] = {}
        self._templates: dict[str, list[str]] = {}
        self._probes: dict[tuple[Path, str], list[Any]] = {}

    def hear(self, reply: Any, action: Json | None) -> None:
        before = self._heard.size
        self._heard.add(reply, repr(action), self._player.setting.unsteady)
        if self._heard.size != before:
            self._pools.clear()
            self._likely.clear()

    def action(self) -> Json:
        random = self._random
        if self._shapes.examples and random.random() < 0.25:
            return random.choice(self._shapes.examples)
        action = self._value(ActionSlot((), self._shapes.schema, True))
        if self._heard.offers and random.random() < 0.6:
            action = self._as_offered(action)
        may_have_mask = self._player.actions.mask_field or self._player.spec.gym
        if may_have_mask and random.random() < 0.7:
            action[ALLOWED] = random.randrange(2**16)
        return action

    def _as_offered(self, action: Json) -> Json:
        """With a name that a reply offered, and that one's parameters."""
        name = self._random.choice(list(self._heard.offers))
        fields = self._shapes.schema.get("properties", {})
        if not (naming := self._shapes.naming_field):
            return action
        action = {**action, naming: name}
        free = [key for key, one in fields.items() if one.get("type") == "object" and "properties" not in one]
        if (holder := next((key for key in free if key != "metadata"), None)) and self._heard.offers[name]:
            slots = [ActionSlot((holder, key), {}, True) for key in self._heard.offers[name]]
            action[holder] = {slot.name: self._value(slot) for slot in slots}
        return action

    def changed(self, action: Json) -> Json:
        """With one field drawn again, edited or left out."""
        random = self._random
        slots = [slot for slot in self._shapes.slots(action) if "const" not in slot.schema]
        if not slots or (ALLOWED in action and random.random() < 0.3):
            return self.action()
        slot = random.choice(slots)
        value = get(action, slot.path)
        if not slot.is_required and len(slot.path) == 1 and value is not None and random.random() < 0.1:
            return {name: item for name, item in action.items() if name != slot.path[0]}
        if value and not slot.is_choice and not isinstance(value, Copy) and random.random() < 0.6:
            return put(action, slot.path, self._edited(slot, value))
        return put(action, slot.path, self._value(slot))

    def renamed(self, plan: Plan) -> Plan:
        """With one thing in place of another throughout, as a plan from another case needs."""
        texts = [
            (step, slot.path, text)
            for step, action in enumerate(plan)
            for slot in self._shapes.open_slots(action)
            if isinstance(text := get(action, slot.path), str) and 0 < len(text) <= MAX_PHRASE
        ]
        nouns = [noun for _, _, text in texts for noun in text.split()[-1:]]
        if not (nouns and self._heard.names):
            return plan
        old = self._random.choice([noun for noun in nouns if noun not in self._heard.names] or nouns)
        new, plan = self._random.choice(list(self._heard.names)), list(plan)
        for step, path, text in texts:
            words = [new if word == old else word for word in text.split(" ")]
            plan[step] = put(plan[step], path, " ".join(words))
        return plan

    def _value(self, slot: ActionSlot) -> Any:
        random, schema = self._random, slot.schema
        if values := choices(schema):
            is_edge = len(values) > 8 and random.random() < 0.2
            return random.choice([values[0], values[-1]] if is_edge else values)
        if schema.get("anyOf"):
            return self._value(slot._replace(schema=random.choice(schema["anyOf"])))
        if len(slot.path) > MAX_DEPTH:
            return blank(schema)
        given = [*schema.get("examples", ()), *([schema["default"]] if schema.get("default") else [])]
        if given and random.random() < 0.15:
            return random.choice(given)
        kind = schema.get("type") or random.choice(
            ["string"] * 5 + ["integer", "integer", "boolean", "array"]
        )
        if kind == "boolean":
            return random.random() < 0.7
        if kind == "object" or "properties" in schema:
            return self._object(slot)
        slot = slot._replace(schema={**schema, "type": kind})
        if random.random() < 0.06 and (probes := self._probes_for(slot)):
            return random.choice(probes)
        if kind == "array":
            return self._list(slot)
        if (likely := self._likely_value(slot)) is not None:
            return likely
        if kind == "string" and random.random() < 0.04 and self._heard.values:
            return Copy(random.choice(list(self._heard.values.values())))
        return self._text(slot) if kind == "string" else self._number(slot)

    def _object(self, slot: ActionSlot) -> Json:
        random, schema = self._random, slot.schema
        fields = {name: one for name, one in schema.get("properties", {}).items() if name != "metadata"}
        if not fields and schema.get("additionalProperties", True) and "properties" not in schema:
            extra = resolved(schema.get("additionalProperties"))
            names = [self._key(slot) for _ in range(random.randint(1, 4))]
            fields = dict.fromkeys(names, extra)
        share = random.choice([0.5, 0.9, 1.0])
        return {
            name: self._value(ActionSlot((*slot.path, name), one, True))
            for name, one in fields.items()
            if name in schema.get("required", ()) or "const" in one or random.random() < share
        }

    def _key(self, slot: ActionSlot) -> str:
        if (own := self._source.keys_of.get(slot.name)) and self._random.random() < 0.7:
            return self._random.choice(list(own))
        if self._source.keys and self._random.random() < 0.7:
            return self._random.choice(self._source.keys)
        return self._word(slot)

    def _list(self, slot: ActionSlot) -> list[Any]:
        random, schema = self._random, slot.schema
        if "prefixItems" in schema:
            return [
                self._value(ActionSlot((*slot.path, at), one, True))
                for at, one in enumerate(schema["prefixItems"])
            ]
        if self._heard.lists and random.random() < 0.2:
            options = random.choice(list(self._heard.lists.values()))
            if random.random() < 0.7:
                options = random.sample(options, random.randint(1, len(options)))
            return fitted(slot, options)
        length = max(schema.get("minItems", 0), random.choice([1, 1, 1, 2, 2, 3, 4, 8]))
        return fitted(slot, [self._item(slot) for _ in range(length)])

    def _item(self, slot: ActionSlot) -> Any:
        item = ActionSlot(
            (*slot.path, 0),
            {"description": slot.schema.get("description"), **slot.schema.get("items", {})},
            True,
        )
        is_word = item.type == "string" and not item.is_choice and "anyOf" not in item.schema
        return (self._likely_value(item) or self._word(item)) if is_word else self._value(item)

    def _likely_value(self, slot: ActionSlot) -> Any:
        """One that the field's description lists, or that a reply shows under its name. Often None."""
        if (key := (slot.name, slot.type)) not in self._likely:
            self._likely[key] = list(filter(None, [self._described(slot), self._namesakes(slot)]))
        pools = self._likely[key]
        if pools and self._random.random() < LIKELY:
            return self._random.choice(self._random.choice(pools))
        return None

    def _described(self, slot: ActionSlot) -> list[str]:
        found = _ENUMERATED.search(slot.schema.get("description") or "") if slot.type == "string" else None
        return [word for word in TOKEN.findall(found[1]) if word != "or"] if found else []

    def _namesakes(self, slot: ActionSlot) -> list[Copy]:
        """The places whose names have the most in common with the field's, or that its description names."""
        name, described = words_in(slot.name), slot.schema.get("description") or ""

        def likeness(path: Path) -> int:
            last = dotted(path).rpartition(".")[2]
            is_named = "_" in last and last in described
            return 10 if is_named else len(name & words_in(".".join(dotted(path[1:]).split(".")[-2:])))

        rated = {path: likeness(path) for path in self._heard.places}
        most = max([1, *rated.values()])
        return [Copy(path, slot.type) for path, rating in rated.items() if rating == most]

    def _number(self, slot: ActionSlot) -> float:
        random = self._random
        low, high = bounds(slot.schema)
        known = self._pools_for(slot, "number")
        if known and random.random() < 0.45:
            value = random.choice(random.choice(known)) + random.choice([0, 0, 0, 1, -1])
        elif math.isfinite(high - low):
            value = random.choice([low, high, *(random.uniform(low, high) for _ in range(4))])
        else:
            value = random.choice([random.randint(-1, 9), random.randint(0, 100), random.gauss(0, 1)])
        value = min(max(value, low), high)
        return round(value) if slot.type == "integer" else value

    def _text(self, slot: ActionSlot) -> str:
        random = self._random
        draw = random.random()
        if "sql" in f"{slot.name} {slot.schema.get('description')}".lower() and random.random() < 0.4:
            text = self._query(slot)
        elif (verbs := self._shapes.verbs(slot)) and random.random() < 0.6:
            described = [verb for verb in verbs if verb in (slot.schema.get("description") or "")]
            verb = random.choice(described if described and random.random() < 0.7 else verbs)
            text = f"{verb} {self._noun(slot)}".strip()
        elif random.random() < 0.25 and (parsed := self._parsed_text(slot)):
            return fitted(slot, parsed)
        elif draw < 0.6:
            text = self._word(slot)
        elif draw < 0.8:
            text = " ".join(self._word(slot) for _ in range(random.choice([2, 2, 2, 3, 4])))
        elif draw < 0.86:
            text = random.choice([" ", ", "]).join(
                self._word(slot) for _ in range(random.choice([8, 30, 100]))
            )
        elif draw < 0.92 and self._source.texts:
            text = random.choice(self._source.texts)
        else:
            text = str(self._whole_number(slot))
        forms = self._player.setting.forms if random.random() < 0.95 else USUAL_FORMS
        return fitted(slot, text, random.choice(forms))

    def _noun(self, slot: ActionSlot) -> str:
        """What a verb may act on. Most often it is something that a reply has named."""
        heard, draw = self._heard, self._random.random()
        if draw < 0.2:
            return ""
        if draw < 0.65 and heard.names:
            return self._random.choice(list(heard.names))
        if draw < 0.8 and heard.words:
            return self._random.choice(list(heard.words))
        return self._word_or_number(slot)

    def _whole_number(self, slot: ActionSlot) -> float:
        if self._random.random() < 0.3:
            return self._random.randint(1, 3)
        return self._number(ActionSlot(slot.path, {"type": "integer"}, True))

    def _word_or_number(self, slot: ActionSlot) -> str:
        return self._word(slot) if self._random.random() < 0.65 else str(self._whole_number(slot))

    def _parsed_text(self, slot: ActionSlot) -> str:
        """After an example or a pattern. Empty if the env has none."""
        random, source = self._random, self._source
        word, number = partial(self._word_or_number, slot), partial(self._whole_number, slot)
        if slot.name not in self._templates:
            described = (
                f"{slot.schema.get('description') or ''}\n{self._shapes.schema.get('description', '')}"
            )
            self._templates[slot.name] = list(templates_in(described))
        patterns = [slot.schema["pattern"]] if "pattern" in slot.schema else source.patterns
        templates = [pool for pool in (self._templates[slot.name], list(self._heard.templates)) if pool]
        ways = ["template"] * len(templates) + ["pattern"] * bool(patterns) + ["json"] * source.parses_json
        match random.choice(ways or [""]):
            case "template":
                text = filled_in(random.choice(random.choice(templates)), word, random)
                return text if random.random() < 0.4 else with_other_value(text, word, number, random)
            case "pattern":
                return matching(random.choice(patterns), word, number, random)
            case "json":
                value = self._object(ActionSlot((*slot.path, *[0] * (MAX_DEPTH - 3)), {}, True))
                return json.dumps(filled(value, lambda copy: word()))
        return ""

    def _query(self, slot: ActionSlot) -> str:
        """Words at random are never SQL."""
        random = self._random
        if random.random() < 0.5:
            row = "SELECT " + ", ".join(["0"] * random.randint(1, 5))
            return " UNION ALL ".join([row] * random.randint(1, 5))
        names = [word for word in self._heard.words if word.isidentifier()] or [self._word(slot)]
        columns = ", ".join(random.choices(names, k=random.randint(1, 2)))
        return f"SELECT {random.choice(['*', columns])} FROM {random.choice(names)}"

    def _word(self, slot: ActionSlot) -> str:
        return str(self._random.choice(self._random.choice(self._pools_for(slot, "string"))))

    def _pools_for(self, slot: ActionSlot, kind: str) -> list[list[Any]]:
        """Each is drawn from equally often, so the words of a small one come up the most."""
        if (slot.name, kind) not in self._pools:
            source, heard, name = self._source, self._heard, words_in(slot.name)
            in_source = [value for word in sorted(name) for value in source.named.get(word, ())]
            in_replies = [value for value, path in heard.values.items() if name & words_in(str(path[-2:]))]
            pools: list[Any] = [in_source, in_replies, list(heard.values)]
            if kind == "number":
                spelt = [as_type(word, "number") for word in heard.words if NUMBER.fullmatch(word)]
                pools += [source.numbers, spelt]
                pools = [
                    [one for one in pool if not isinstance(one, str) and abs(one) < 1e9] for pool in pools
                ]
            else:
                described = TOKEN.findall(
                    f"{slot.schema.get('description') or ''} {slot.schema.get('pattern', '')}"
                )
                listed = [item for options in source.lists for item in options]
                pools = [[one for one in pool if isinstance(one, str)] for pool in pools]
                pools += [
                    described,
                    list(heard.words),
                    source.compared,
                    listed,
                    source.phrases,
                    COMMON_ANSWERS + _MOVES,
                ]
            self._pools[slot.name, kind] = list(filter(None, pools))
        return self._pools[slot.name, kind]

    def _probes_for(self, slot: ActionSlot) -> list[Any]:
        if (key := (slot.path, slot.type)) not in self._probes:
            forms = self._player.setting.forms
            empty = [value for _, value in meaningless(slot, forms, is_confined=False)]
            self._probes[key] = [
                *empty,
                *odd_values(slot),
                *soups(slot, self._source, [], forms[:1]),
            ]
        return self._probes[key]

    def _edited(self, slot: ActionSlot, value: Any) -> Any:
        random = self._random
        if isinstance(value, list):
            return fitted(slot, self._edited_items(value, lambda: self._item(slot)))
        if isinstance(value, str):
            if len(value) <= MAX_PHRASE and random.random() < 0.15:
                at = random.randrange(len(value))
                return fitted(slot, value[:at] + random.choice(["", *"0123456789,-/( "]) + value[at + 1 :])
            if not value.replace(" ", "").isalpha() and len(value) <= MAX_TEXT and random.random() < 0.5:
                word, number = partial(self._word, slot), partial(self._whole_number, slot)
                return fitted(slot, with_other_value(value, word, number, random))
            words = self._edited_items(re.split(" ", value), lambda: self._word(slot))
            return fitted(slot, " ".join(words))
        if type(value) in (int, float) and math.isfinite(value):
            low, high = bounds(slot.schema)
            step = random.choice(
                [1, -1, random.gauss(0, 0.3) * value, random.gauss(0, 0.03) * value, -2 * value]
            )
            moved = min(max(value + step, low), high)
            return round(moved) if slot.type == "integer" else moved
        return self._value(slot)

    def _edited_items(self, items: list[Any], draw: Any) -> list[Any]:
        random = self._random
        at = random.randrange(len(items))
        match random.randrange(6):
            case 0:
                return items[:at] + items[at + 1 :]
            case 1:
                return items[:at] + items[random.randint(at, len(items)) :]
            case 2:
                return [*items[:at], draw(), *items[at + 1 :]]
            case 3:
                return [*items[:at], draw(), *items[at:]]
            case 4:
                return [*items, items[at] if random.random() < 0.3 else draw()]
        return [*items, draw()]

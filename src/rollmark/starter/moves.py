"""The actions that have led somewhere in an env, and new ones that are like them."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rollmark.audit.heard import KEYS, Heard
from rollmark.audit.maker import Maker
from rollmark.audit.plans import TOKEN, Case, Path, Plan, get, leaves, put, shown, words_in
from rollmark.audit.player import PlanPlayer
from rollmark.audit.shapes import ActionSlot
from rollmark.envs.json_schema import choices
from rollmark.envs.spec import Json

SHORT_TEXT = 24
MAX_PARAMETERS = 40
WRITTEN_ANSWERS = 30  # that are tried on a case


class Moves:
    def __init__(self, player: PlanPlayer, cases: Sequence[Case]) -> None:
        self._random, self._shapes, self._source = player.random, player.shapes, player.source
        self._heard = {case: Heard() for case in cases}
        self._makers = {case: Maker(player, self._heard[case]) for case in cases}
        self._known: dict[tuple[Case, str], Plan] = defaultdict(list)  # by kind
        self._endings: Plan = []
        self._fields: dict[str, set[Path]] = defaultdict(set)  # by kind, those that have had an effect
        self._names: dict[tuple[Case, str], list[str]] = defaultdict(list)  # that led somewhere, by field
        self._kinds = {self._shapes.name_of(kind): kind for kind in self._shapes.kinds}
        self._parameters = self._keys_of_free_mappings()

    def hear(self, case: Case, reply: Json, action: Json | None) -> None:
        self._makers[case].hear(reply, action)

    def add(self, case: Case, action: Json, *, is_an_ending: bool) -> None:
        known = self._known[case, self._shapes.name_of(action)]
        if action not in known:
            known.append(action)
            if is_an_ending:
                self._endings.append(action)
        for path, value in leaves(action):
            if isinstance(value, str) and value:
                self._names[case, str(path[-1])].append(value)

    def note_effect(self, action: Json, slot: ActionSlot) -> None:
        self._fields[self._shapes.name_of(action)].add(slot.path)

    def doubtful_slots(self, action: Json) -> list[ActionSlot]:
        """Those that `plainer` would change, since they have had no effect so far."""
        fields = self._fields[self._shapes.name_of(action)]
        slots = (slot for slot in self._shapes.slots(action) if slot.path not in fields)
        return [slot for slot in slots if without(action, slot) != action]

    def plainer(self, action: Json) -> Json:
        for slot in self.doubtful_slots(action):
            action = without(action, slot)
        return action

    def with_written_answers(self, first: Json, action: Json) -> Plan:
        """The action with texts from the env's files. Those that use most of the task's words come first."""
        kind = self._shapes.name_of(action)
        slots = [
            slot
            for slot in self._shapes.open_slots(action)
            if slot.type == "string" and slot.is_required and get(action, slot.path) != kind
        ]
        if not slots:
            return []
        task = " ".join(value for _, value in shown(first) if isinstance(value, str))
        task_words = set(TOKEN.findall(task.lower()))

        def likeness(text: str) -> float:
            words = set(TOKEN.findall(text.lower()))
            return len(words & task_words) / (len(words) + 4)

        written = (part for text in self._source.texts for part in (text, *text.split("\n\n")))
        unseen = [text for text in dict.fromkeys(written) if text not in task]
        likeliest = heapq.nlargest(WRITTEN_ANSWERS, unseen, key=likeness)
        return [put(action, slot.path, text) for text in likeliest for slot in slots[:2]]

    def ending(self, case: Case) -> Plan:
        """One action, or none if no action is known to end an episode."""
        return [self.varied(case, self._random.choice(self._endings))] if self._endings else []

    def next_after(self, case: Case, plan: Plan) -> Json:
        random, draw = self._random, self._random.random()
        kinds = [known for (its, _), known in self._known.items() if its == case or draw > 0.8]
        if not kinds or random.random() < 0.08:
            return self._makers[case].action()
        if self._parameters and random.random() < 0.25:
            return self._with_every_parameter(case, plan)
        if plan and draw < 0.3:
            action = random.choice([plan[-1], random.choice(plan)])
        else:
            action = random.choice(random.choice(kinds))
        return self.varied(case, action) if random.random() < 0.6 else action

    def varied(self, case: Case, action: Json) -> Json:
        """With other values in some of the fields that have an effect."""
        random, kind = self._random, self._shapes.name_of(action)
        slots = [
            slot for slot in self._shapes.slots(action) if slot.path in self._fields[kind] or slot.is_required
        ]
        options = [
            (slot, pools)
            for slot in slots
            if get(action, slot.path) != kind and (pools := self._values_for(case, slot))
        ]
        if not options or random.random() < 0.25:
            return self._makers[case].changed(action)
        for slot, pools in random.sample(options, random.randint(1, min(3, len(options)))):
            action = put(action, slot.path, random.choice(random.choice(pools)))
        return action

    def _values_for(self, case: Case, slot: ActionSlot) -> list[Sequence[Any]]:
        """A choice's values, or names: those that led somewhere, those in replies, and those in files."""
        if slot.is_choice:
            return [choices(slot.schema) or ()]
        if slot.type != "string":
            return []
        words, heard = words_in(slot.name), self._heard[case].values
        pools = (
            self._names[case, slot.name],
            [value for value, path in heard.items() if words & words_in(str(path[-2:]))]
            or self._names_in_replies(case),
            [value for word in sorted(words) for value in self._source.named.get(word, ())],
        )
        return [texts for pool in pools if (texts := [value for value in pool if isinstance(value, str)])]

    def _names_in_replies(self, case: Case) -> list[str]:
        """What the replies have named, such as files, tables and ids."""
        heard = self._heard[case].values.items()
        return [
            value
            for value, path in heard
            if path[-1] == KEYS or (isinstance(value, str) and " " not in value)
        ]

    def _with_every_parameter(self, case: Case, plan: Plan) -> Json:
        """One name under all keys at once, since no schema says which of them an action takes."""
        random = self._random
        holder, keys = random.choice(list(self._parameters.items()))
        offered = [self._kinds[name] for name in self._heard[case].offers if name in self._kinds]
        action = random.choice(offered) if offered else self._makers[case].action()
        earlier = [value for _, value in leaves(plan[-1].get(holder))] if plan else []
        name = random.choice(
            earlier if earlier and random.random() < 0.4 else self._names_in_replies(case) or [""]
        )
        return action | {holder: dict.fromkeys(keys, name)}

    def _keys_of_free_mappings(self) -> dict[str, list[str]]:
        """By field. The source may call the mapping by a shorter name, as with `params` and `args`."""
        found = {}
        for name, field in self._shapes.schema.get("properties", {}).items():
            options = field.get("anyOf") or [field]
            if name != "metadata" and any(
                one.get("type") == "object" and "properties" not in one for one in options
            ):
                looked_up = self._source.keys_of.items()
                keys = [key for holder, own in looked_up if holder[:3] == name[:3] for key in own]
                if keys:
                    found[name] = list(dict.fromkeys(keys))[:MAX_PARAMETERS]
        return found


def without(action: Json, slot: ActionSlot) -> Json:
    """Without that field. One that is required stays, but for the end of a long text."""
    *above, name = slot.path
    holder, value = get(action, tuple(above)), get(action, slot.path)
    if not slot.is_required and isinstance(holder, dict):
        return put(action, tuple(above), {key: item for key, item in holder.items() if key != name})
    if isinstance(value, str) and len(value) > SHORT_TEXT and not slot.is_choice:
        return put(action, slot.path, value[: SHORT_TEXT // 2])
    return action

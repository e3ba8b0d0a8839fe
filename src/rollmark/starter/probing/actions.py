"""A list of actions that the env answers, where its schema alone leaves random play guessing."""

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any

from rollmark.envs.actions import Actions
from rollmark.envs.json_schema import bounds, choices, draw
from rollmark.envs.reported_errors import reported_error
from rollmark.envs.session import Fault
from rollmark.envs.spec import Json
from rollmark.starter.probing.clues import Clues, is_name, quoted_names, words_of
from rollmark.starter.probing.prober import Prober, Seen, differences, echoing, seen_in
from rollmark.system.deadline import Deadline

SEARCH_SECONDS = 60
MAX_KINDS = 128  # values of the main field that are tried
MAX_VALUES = 8  # of each other field
MAX_VARIANTS = 8  # of one kind
GUESSED_INTEGERS = 16
USUAL_MAIN_FIELDS = ("type", "action_type", "action")
# Harmless wherever they are run. A random word would only show how the env takes a syntax error.
SAMPLES = {"code": ["print(1)", "x = 1 + 1"], "sql": ["SELECT 1"]}
_NONSENSE: dict[Any, Any] = {"integer": 9973, "string": "no-such-action"}
_TEXT = {"type": "string"}
# Pydantic's words, which some envs pass on in a reply's error field.
_MISSING = re.compile(r"(\w+):?\s+Field required")
_INVALID = re.compile(r"\d+ validation errors? for ")
_NAMES_THEM_ALL = re.compile(r"Input should be '|expected tags: '")


class _OutOfTime(Exception):
    pass


class ActionSearch:
    """The main field says which kind of action it is. The others are kept where they make a difference.

    Each trial is the first step of an episode.
    """

    def __init__(self, prober: Prober, clues: Clues) -> None:
        self._player, self._clues, self._actions = prober, clues, prober.actions
        self._fields: dict[str, Json] = dict(self._actions.schema.get("properties", {}))
        self._fields.pop("metadata", None)
        self._deadline = Deadline(SEARCH_SECONDS)
        self._first = prober.reset(prober.spec.task(0))["observation"]
        self._unsteady: set[str] = set()

    def find(self) -> list[Json]:
        """Empty if the schema or a mask says enough, or if no whole list is found."""
        actions, main = self._actions, self._actions.main_field
        is_open_mask = actions.allowed_values(self._first) and not choices(self._fields.get(main, {}))
        if actions.takes_tools or is_open_mask or "anyOf" in actions.schema:
            return []
        if actions.listed:
            return self._with_optional_text()
        if not actions.advice_on_guesses() and not all(map(choices, actions.fields.values())):
            return []  # a list would lose its continuous values
        with suppress(_OutOfTime):
            for name in [main] if main else _MISSING.findall(self._objection_to({}))[:1] or USUAL_MAIN_FIELDS:
                if kinds := self._kinds(name):
                    return [variant for kind in kinds for variant in self._variants(name, kind)]
        return []

    def _with_optional_text(self) -> list[Json]:
        """The schema's list has no text in it, and the text may be the code to run or a command's target."""
        actions, found = self._actions, []
        unsent = unsent_text(actions)
        main = next((name for name in unsent if words_of(name) & SAMPLES.keys()), None)
        if main or (unsent and len(actions.fields) == 1):
            with suppress(_OutOfTime):
                main = main or actions.main_field
                found = [variant for kind in self._kinds(main) for variant in self._variants(main, kind)]
        return found if any(action.keys() & unsent for action in found) else []

    def _kinds(self, main: str) -> list[Json]:
        field = self._fields.get(main, _TEXT)
        required = [name for name in self._actions.schema.get("required", ()) if name in self._fields]
        base = {name: (self._values(name) or [draw(self._fields[name], Random(0))])[0] for name in required}
        if samples := self._samples(main):
            return [action for value in samples if (action := self._accepted(base | {main: value}))]
        if values := choices(field):
            kinds = [self._accepted(base | {main: value}) for value in values[:MAX_KINDS]]
            return kinds if all(kinds) and len(values) <= MAX_KINDS else []  # none may be left out
        return self._guessed_kinds(main, base) if field.get("type") in _NONSENSE else []

    def _samples(self, name: str) -> list[str]:
        """A `query` is as often a search, so it is SQL only where the env speaks of that."""
        words, said = words_of(name), f"{self._player.spec.name} {self._fields} {self._first}"
        if "query" in words and "sql" in said.lower():
            words.add("sql")
        return next((samples for word, samples in SAMPLES.items() if word in words), [])

    def _guessed_kinds(self, main: str, base: Json) -> list[Json]:
        """Those that the env does not answer as it answers nonsense."""
        field = self._fields.get(main, _TEXT)
        nonsense = base | {main: _NONSENSE[field["type"]]}
        self._note_unsteady(nonsense)
        values: list[Any]
        if is_integer := field["type"] == "integer":
            low = int(max(0, bounds(field)[0]))
            values = list(range(low, low + GUESSED_INTEGERS))
        else:
            guesses = quoted_names(objection := self._objection_to(nonsense))
            if not _NAMES_THEM_ALL.search(objection):
                is_kind = words_of(main) & {"action", "command", "type"}
                guesses += [*self._guesses(main), *(self._guesses("action_type") if is_kind else ())]
            values = [value for value in guesses if isinstance(value, str) and value != nonsense[main]]
        tried = [self._accepted(base | {main: value}) for value in list(dict.fromkeys(values))[:MAX_KINDS]]
        kinds = [action for action in tried if action]
        if self._answer(nonsense) is not None:
            shrugs = [(more, self._answer(more | nonsense)) for more in ({}, self._every_field())]
            kinds = [
                kind
                for kind in kinds
                if any(
                    shrug
                    and self._differ(self._answer(more | kind), echoing(shrug, nonsense[main], kind[main]))
                    for more, shrug in shrugs
                )
            ]
        is_endless = is_integer and kinds and kinds[-1][main] == values[-1]
        return kinds if len(kinds) > 1 and not is_endless else []

    def _variants(self, main: str, kind: Json) -> list[Json]:
        """A field is tried with all the others filled in, since some work only together."""
        whole = self._every_field() | kind
        whole = whole if self._answer(whole) is not None else kind
        self._note_unsteady(whole)
        options = {}
        for name in [name for name in self._fields | kind if name != main]:
            others = whole if name in kind else {key: value for key, value in whole.items() if key != name}
            answers = [(value, self._answer(whole | {name: value})) for value in self._values(name)]
            accepted = [(value, answer) for value, answer in answers if answer is not None]
            plain = self._answer(others) if accepted else None
            if any(plain is None or self._differ(answer, plain) for _, answer in accepted):
                options[name] = [value for value, _ in accepted]
        variants = [kind | dict(zip(options, row, strict=True)) for row in _rows(list(options.values()))]
        return [variant for variant in variants if self._answer(variant) is not None] or [kind]

    def _every_field(self) -> Json:
        return {name: values[0] for name in self._fields if (values := self._values(name))}

    def _values(self, name: str) -> list[Any]:
        field = self._fields.get(name, _TEXT)
        if values := choices(field):
            return list(values[:: math.ceil(len(values) / MAX_VALUES)])
        if field.get("type") in ("integer", "number"):
            low, high = bounds(field)
            drawn = [draw(field, Random(seed)) for seed in range(3)]
            return sorted({round(value, 2) if low < round(value, 2) < high else value for value in drawn})
        is_list = field.get("type") == "array" and field.get("items", {}).get("type") == "string"
        if not (is_list or field.get("type") == "string"):
            return []
        words = [value for value in dict.fromkeys(self._guesses(name)) if isinstance(value, str)][:MAX_VALUES]
        return [words] if is_list and words else words

    def _guesses(self, name: str) -> Iterator[Any]:
        """The likeliest first: what the env offers, what its schema says, and what its files hold."""
        field, noun = self._fields.get(name, {}), words_of(name.removesuffix("_id").rpartition("_")[2])
        for key, offered in self._first.items():
            if noun <= words_of(key) and isinstance(offered, list | dict):
                names = (
                    item.get(name, item.get("id")) if isinstance(item, dict) else item for item in offered
                )
                yield from filter(is_name, names)
        yield from filter(is_name, field.get("examples", ()))
        yield from quoted_names(description := field.get("description", ""))
        if listing := re.search(r":\s*((?:[\w-]+\s*[,|]\s*)+(?:or )?[\w-]+)", description):
            yield from (word for word in re.findall(r"[\w-]+", listing[1]) if word != "or")
        for values in sorted(self._clues.named(name), key=len, reverse=True):
            yield from values

    def _accepted(self, action: Json) -> Json:
        """The action, with a guess for each field that the env says it lacks. Empty if it is refused."""
        if self._answer(action) is not None:
            return action
        missing = _MISSING.findall(self._objection_to(action))
        filled = action | {name: (self._values(name) or ["text"])[0] for name in missing}
        return filled if missing and self._answer(filled) is not None else {}

    def _answer(self, action: Json) -> Seen | None:
        """None if the env refuses it or raises."""
        if self._deadline.passed:
            raise _OutOfTime
        with suppress(Fault):
            reply = self._player.first_step(action)
            return None if _INVALID.search(reported_error(reply) or "") else seen_in(reply)
        return None

    def _objection_to(self, action: Json) -> str:
        try:
            return reported_error(self._player.first_step(action)) or ""
        except Fault as fault:
            return fault.cause

    def _note_unsteady(self, action: Json) -> None:
        first, *others = (self._answer(action) or {} for _ in range(3))
        self._unsteady.update(*(differences(first, other) for other in others))

    def _differ(self, one: Seen | None, other: Seen | None) -> bool:
        return one is not None and other is not None and bool(differences(one, other) - self._unsteady)


def unsent_text(actions: Actions) -> list[str]:
    """The text fields of the schema that no listed action has."""
    return [
        name
        for name, field in actions.schema.get("properties", {}).items()
        if field.get("type") == "string" and not any(name in action for action in actions.listed)
    ]


def _rows(options: list[list[Any]]) -> list[tuple[Any, ...]]:
    """Every combination if they are few, or else every value at least once."""
    if math.prod(map(len, options)) <= MAX_VARIANTS:
        return list(itertools.product(*options))
    return [tuple(values[row % len(values)] for values in options) for row in range(max(map(len, options)))]

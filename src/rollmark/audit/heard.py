"""What an env's replies have said, as a store of values for the search to send."""

import re
from dataclasses import dataclass, field
from typing import Any

from rollmark.audit.plans import TOKEN, Path, dotted, shown, words_in
from rollmark.audit.templates import templates_in

MAX_HEARD = 600
MAX_TEMPLATES = 60
MAX_ITEMS = 40  # of one list
KEYS = "$"  # in the path of a value that was heard as a key

_QUOTED = re.compile(r"(?<=[\[ ])'([\w./-]+)'[,\]]")
_NAME = re.compile(r"[\w./@-]{1,40}( [\w-]{1,30})?")


@dataclass
class Heard:
    """For one case. Mappings keep the order, on which an exact repeat depends."""

    values: dict[Any, Path] = field(default_factory=dict)  # short ones, and where each first stood
    words: dict[str, None] = field(default_factory=dict)
    names: dict[str, None] = field(default_factory=dict)  # the values of one or two words
    places: dict[Path, None] = field(default_factory=dict)  # where such a name or a whole number has stood
    lists: dict[Path, list[Any]] = field(default_factory=dict)
    templates: dict[str, None] = field(default_factory=dict)
    offers: dict[str, list[str]] = field(default_factory=dict)  # named actions, with their parameters

    @property
    def size(self) -> int:
        return len(self.values) + len(self.words) + len(self.places)

    def add(self, reply: Any, sent: str, unsteady: frozenset[str]) -> None:
        """`sent` is the action, whose echo is no news."""
        for name, listed in reply["observation"].items():
            if isinstance(listed, list) and words_in(name) & {"action", "tool", "command"}:
                self.offers |= dict(filter(None, map(_offer, listed[:60])))
        for path, value in shown(reply):
            if dotted(path) in unsteady:
                continue
            for key in path[2:]:  # a mapping's keys are often names of things
                if isinstance(key, str) and len(self.values) < MAX_HEARD and key not in sent:
                    self.values.setdefault(key, (*path[: path.index(key)], KEYS))
            if isinstance(value, str) and len(self.templates) < MAX_TEMPLATES:
                self.templates |= dict.fromkeys(one for one in templates_in(value) if one not in sent)
            if not isinstance(value, list):
                self._add_value(value, path, sent)
                self._add_name(value, path)
                continue
            if value and len(self.lists) < 40:
                self.lists[path] = value[:200]
            for at, item in enumerate(value[:MAX_ITEMS]):
                self._add_value(item, path, sent)
                self._add_name(item, (*path, at))

    def _add_value(self, value: Any, path: Path, sent: str) -> None:
        if isinstance(value, str) and len(self.words) < MAX_HEARD:
            self.words |= dict.fromkeys(word for word in TOKEN.findall(value[:4000]) if word not in sent)
        if isinstance(value, str) and len(value) < 400 and len(self.values) < 2 * MAX_HEARD:
            # A refusal often quotes what it would take, and names the field in its first words.
            for name in _QUOTED.findall(value):
                if name not in sent:
                    self.values[name] = (*path, value[:30])
        is_short = type(value) in (int, float) or (isinstance(value, str) and 0 < len(value) <= 400)
        if is_short and len(self.values) < MAX_HEARD and value == value and repr(value) not in sent:
            self.values.setdefault(value, path)

    def _add_name(self, value: Any, path: Path) -> None:
        is_name = isinstance(value, str) and _NAME.fullmatch(value)
        if is_name and len(self.names) < MAX_HEARD:
            self.names[value] = None
        if (is_name or type(value) is int) and len(self.places) < MAX_HEARD:
            self.places[path] = None


def _offer(item: Any) -> tuple[str, list[str]] | None:
    """Of a list such as `available_actions`."""
    if isinstance(item, str) and " " not in item:
        return item, []
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        return None
    parameters = next((value for value in item.values() if isinstance(value, dict)), {})
    return item["name"], list(parameters.get("properties", parameters))

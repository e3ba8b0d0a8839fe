"""YAML that remembers where each key was written."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rollmark.errors import UsageError
from rollmark.files.scalars import Written, with_spelling
from rollmark.files.text import MIB, read_text

MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # after aliases are expanded
MAX_CHARACTERS = 64 * MIB  # likewise
EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$")  # YAML 1.1 reads 1e-4 as text
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_HINTS = {
    "\t": "YAML is indented with spaces, not tabs",
    "\xa0": "there is a non-breaking space here or just above; type a plain one",
    "```": "remove the Markdown fence",
}


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class PlacedDict(dict[Any, Any]):
    """A mapping, with the place where it starts and the place of each key."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place
        self.places: dict[Any, Place] = {}

    def put(self, key: Any, value: Any, place: Place) -> None:
        self[key] = value
        self.places[key] = place


def read_yaml(path: Path, problems: list[str] | None = None) -> Any:
    return parse_yaml(read_text(path), str(path), problems)


def parse_yaml(text: str, file: str, problems: list[str] | None = None) -> Any:
    """Duplicate keys are added to `problems` if it is given; everything else raises UsageError."""
    try:
        _check_limits(text, file)
        loader = _Loader(text, file)
        document = loader.only_document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        if "nesting depth" in str(error.problem):  # the scanner looks ahead, and meets its own limit first
            raise UsageError(f"{file}:{line}: {_TOO_DEEP}") from None
        near = "".join(text.split("\n")[max(0, line - 2) : line])
        hint = next((f" ({hint})" for sign, hint in _HINTS.items() if sign in near), "")
        context = (error.context or "").removesuffix("while scanning for the next token")
        if context and error.context_mark and error.context_mark.line + 1 != line:
            context += f" on line {error.context_mark.line + 1}"
        problem = f"{context}, {error.problem}" if context else error.problem
        raise UsageError(f"{file}:{line}: not valid YAML: {problem}{hint}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:  # the last two from a tag, as in `!!bool 2`
        raise UsageError(f"{file}: not valid YAML: {str(error).splitlines()[0]}") from None
    if problems is not None:
        problems.extend(loader.duplicates)
    elif loader.duplicates:
        raise UsageError(*loader.duplicates)
    return document


def merge(base: Any, overlay: Any) -> Any:
    """Mappings merge recursively; scalars, lists and null replace. Neither argument is changed."""
    if not (isinstance(base, PlacedDict) and isinstance(overlay, PlacedDict)):
        return overlay
    merged = without(base)
    merged.place = overlay.place
    for key, value in overlay.items():
        merged.put(key, merge(base.get(key), value), overlay.places[key])
    return merged


def without(mapping: PlacedDict, *keys: str) -> PlacedDict:
    copy = PlacedDict(mapping.place)
    for key, value in mapping.items():
        if key not in keys:
            copy.put(key, value, mapping.places[key])
    return copy


class _Size(NamedTuple):
    values: int
    characters: int
    depth: int


def _check_limits(text: str, file: str) -> None:
    """Works on parser events: building a very deep document would overflow libyaml's stack."""
    values = characters = deepest = 0
    anchors: dict[str | None, _Size] = {}
    unclosed: list[tuple[str | None, _Size]] = []  # each with the totals at its start
    for event in yaml.parse(text, _SafeLoader):
        problem = None
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchors[event.anchor] = _Size(1, len(event.value), 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, _Size(values, characters, deepest)))
            values, deepest = values + 1, len(unclosed)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            anchors[anchor] = _Size(
                values - before.values, characters - before.characters, deepest - len(unclosed)
            )
            deepest = max(deepest, before.depth)
        elif isinstance(event, yaml.AliasEvent):
            size = anchors.get(event.anchor, _Size(1, 0, 0))
            values, characters = values + size.values, characters + size.characters
            deepest = max(deepest, len(unclosed) + size.depth)
            if any(anchor == event.anchor for anchor, _ in unclosed):
                problem = f"the alias *{event.anchor} contains itself"
        if deepest > MAX_DEPTH:
            problem = _TOO_DEEP
        elif values > MAX_VALUES:
            problem = f"more than the limit of {MAX_VALUES:,} values, with aliases expanded"
        elif characters > MAX_CHARACTERS:
            problem = f"more than the limit of {MAX_CHARACTERS // MIB} MiB of text, with aliases expanded"
        if problem:
            raise UsageError(f"{file}:{event.start_mark.line + 1 if event.start_mark else 1}: {problem}")


_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text)
        self.file = file
        self.duplicates: list[str] = []

    def only_document(self) -> Any:
        """A `---` with nothing after it starts no document."""
        document = None
        while self.check_node():
            node = self.get_node()
            if document is not None and node.tag != "tag:yaml.org,2002:null":
                raise UsageError(
                    f"{self._place(node)}: a second YAML document starts here, and a file can hold only one; "
                    "remove the `---` above it, or put each document in a file of its own"
                )
            if document is None:
                document = self.construct_document(node)
        return document

    def placed_mapping(self, node: yaml.MappingNode) -> PlacedDict:
        mapping = PlacedDict(self._place(node))
        inherited: list[Any] = []
        for key_node, value_node in node.value:
            place = self._place(key_node)
            value = self.construct_object(value_node, deep=True)
            if key_node.tag == "tag:yaml.org,2002:merge":
                inherited.extend(value if isinstance(value, list) else [value])
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise UsageError(f"{place}: a key must be plain text; quote a value that starts with '{{'")
            key = self.construct_object(key_node)
            key = key.text if isinstance(key, Written) else key  # a key is a name: `on`, `007`, `1.10`
            if key in mapping:
                first = mapping.places[key].line
                self.duplicates.append(f"{place}: duplicate key {key!r}, first given on line {first}")
            mapping.put(key, value, place)
        for base in inherited:
            if not isinstance(base, PlacedDict):
                raise UsageError(f"{mapping.place}: '<<' takes a mapping or a list of mappings")
            for key, value in base.items():
                if key not in mapping:
                    mapping.put(key, value, base.places[key])
        return mapping

    def written_bool(self, node: yaml.ScalarNode) -> Any:
        return with_spelling(self.construct_yaml_bool(node), node.value)

    def written_float(self, node: yaml.ScalarNode) -> Any:
        return with_spelling(self.construct_yaml_float(node), node.value)

    def written_int(self, node: yaml.ScalarNode) -> Any:
        # YAML 1.1 reads 0600 as octal, which nobody means by a timeout.
        is_decimal = node.value.lstrip("+-").isdigit()
        return with_spelling(int(node.value) if is_decimal else self.construct_yaml_int(node), node.value)

    def _place(self, node: yaml.Node) -> Place:
        return Place(self.file, node.start_mark.line + 1)


for _tag, _constructor in {
    "map": _Loader.placed_mapping,
    "bool": _Loader.written_bool,
    "float": _Loader.written_float,
    "int": _Loader.written_int,
    # A date, and a lone `=` or `<<` as a value, are text.
    **dict.fromkeys(["timestamp", "value", "merge"], _SafeLoader.construct_yaml_str),
}.items():
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _constructor)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+0123456789"))

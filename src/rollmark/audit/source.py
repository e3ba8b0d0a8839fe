"""What an env's folder tells the search: the words that it knows, and where it grades. Nothing is run."""

import ast
import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import EllipsisType
from typing import Any

from rollmark.audit.plans import leaves, words_in
from rollmark.files.source_files import source_files
from rollmark.trajectories.manifest import MANIFEST

MAX_FILE_BYTES = 2**19
MAX_FILES = 400
MAX_STRINGS = 6000
MAX_PHRASE = 60
MAX_TEXT = 2000

_DATA = (".json", ".jsonl", ".yaml", ".yml", ".txt", ".csv", ".md")
_GRADES = re.compile(r"grad(e|ing)|reward|scor(e|ing)|rubric|verif|judg|evaluat", re.I)
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Function:
    name: str
    lines: range  # of its body
    grades: bool  # by its name, or because it sets a reward
    mentions: frozenset[str]  # the names and attributes in it
    largest: float  # of the numbers in it, and of the constants that it names


@dataclass
class SourceFacts:
    compared: list[str] = field(default_factory=list)  # strings that the code tests a value against
    phrases: list[str] = field(default_factory=list)  # all short strings
    texts: list[str] = field(default_factory=list)  # longer ones, which may be whole answers
    numbers: list[float] = field(default_factory=list)
    lists: list[list[str]] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # that the code looks up in mappings
    keys_of: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by the mapping's name
    named: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # by a word of their name
    named_lists: dict[str, list[list[str]]] = field(default_factory=lambda: defaultdict(list))  # likewise
    mappings: list[dict[str, Any]] = field(default_factory=list)  # literals and classes, which may be actions
    action_classes: list[dict[str, Any]] = field(default_factory=list)  # as JSON Schemas
    patterns: list[str] = field(default_factory=list)  # regular expressions
    parses_json: bool = False
    # By an attribute or a key, such as `action.command`: the strings that the code compares it with.
    verbs: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    answers: set[str] = field(default_factory=set)  # those that it compares with something that varies
    tables: dict[str, frozenset[str]] = field(default_factory=dict)  # what each global's value mentions
    payouts: dict[str, list[float | None]] = field(default_factory=dict)  # by file; None if computed
    functions: dict[str, list[Function]] = field(default_factory=dict)  # by file
    handlers: set[tuple[str, int]] = field(default_factory=set)  # the first line of each `except` block
    raises: set[tuple[str, int]] = field(default_factory=set)

    def function_at(self, file: str, line: int) -> Function | None:
        around = [function for function in self.functions.get(file, ()) if line in function.lines]
        return min(around, key=lambda function: len(function.lines), default=None)

    def add_key(self, holder: ast.expr, key: str) -> None:
        if key:
            self.keys.append(key)
            self.keys_of[getattr(holder, "attr", None) or getattr(holder, "id", "")].append(key)

    def add(self, value: Any, name: str = "") -> None:
        if isinstance(value, list):
            strings = [item for item in value if isinstance(item, str) and 0 < len(item) <= MAX_PHRASE]
            if len(strings) > 1:
                self.lists.append(strings)
                for word in words_in(name):
                    self.named_lists[word].append(strings)
            for item in value[:200]:
                self.add(item, name)
        elif isinstance(value, str | int | float) and not isinstance(value, bool) and value != "":
            if not isinstance(value, str):
                self.numbers.append(value)
            elif len(value) <= MAX_PHRASE:
                self.phrases.append(value)
            elif len(value) <= MAX_TEXT:
                self.texts.append(value)
            else:
                return
            for word in words_in(name):
                self.named[word].append(value)


def read_source(folder: Path | None, only: Collection[str] | None = None) -> SourceFacts:
    source = SourceFacts()
    files = _files(folder) if folder else []
    for path in [path for path in files if only is None or os.path.relpath(path, folder) in only]:
        with (
            suppress(OSError, SyntaxError, ValueError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            if path.suffix == ".py":
                _read_code(source, ast.parse(path.read_bytes()), os.path.relpath(path, folder))
            else:
                _read_data(source, path)
    for name in ("compared", "phrases", "texts", "numbers", "keys", "patterns"):
        setattr(source, name, _each_once(getattr(source, name)))
    source.lists = list(map(list, _each_once(list(map(tuple, source.lists)))))
    source.named = {word: _each_once(values) for word, values in source.named.items()}
    return source


def _each_once(values: list[Any]) -> list[Any]:
    """Without what JSON cannot carry."""
    kept = (value for value in dict.fromkeys(values) if not re.search("[\ud800-\udfff]", str(value)))
    return list(kept)[:MAX_STRINGS]


def _files(folder: Path) -> list[Path]:
    found = [
        path
        for path in source_files(folder, (".py", *_DATA))
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
        if not path.with_name(MANIFEST).exists()  # an earlier audit's own folder
    ]
    return sorted(found, key=lambda path: (path.suffix != ".py", "test" in path.name))[:MAX_FILES]


def _read_data(source: SourceFacts, path: Path) -> None:
    text = path.read_text("utf-8-sig")
    if path.suffix in (".json", ".jsonl"):
        for document in [text] if path.suffix == ".json" else text.splitlines()[:200]:
            for steps, value in leaves(json.loads(document)):
                keys = [step for step in steps if isinstance(step, str)]
                source.add(value, keys[-1] if keys else "")
                for holder, key in pairwise(["", *keys]):  # a mapping's keys are often names of things
                    source.add(key, holder)
    elif path.suffix == ".md":
        source.add(re.findall(r"`([^`\n]+)`", text))
        source.add([block.strip() for block in re.findall(r"(?s)```\w*\n(.*?)```", text)])
    else:
        for line in text.splitlines()[:500]:
            name, _, value = line.rpartition(": ")
            for cell in value.strip(" -\"'").split(","):
                source.add(cell.strip(), name)


def _read_code(source: SourceFacts, tree: ast.Module, file: str) -> None:
    constants = _constants(tree)
    documents = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    payouts = source.payouts.setdefault(file, [])
    source.functions[file] = list(_functions(tree, constants, bool(_GRADES.search(Path(file).stem))))
    source.tables |= {name: _mentions(value) for line in tree.body for name, value in _named_values(line)}
    _read_dispatch(source, tree, constants)
    for node in ast.walk(tree):
        for name, value in _named_values(node):
            source.add(_literal(value, constants), name)
            if name.rpartition(".")[2] == "reward":
                payouts += _amounts(value)
        match node:
            case ast.Constant() if id(node) not in documents:
                source.add(node.value)
            case ast.List() | ast.Tuple() | ast.Set():
                source.add(_literal(node, constants))
            case ast.Dict():
                pairs = zip(node.keys, node.values, strict=True)
                mapping = {_text(key): _literal(value, constants) for key, value in pairs if _text(key)}
                source.add(list(mapping))
                if all(isinstance(value, str) for value in mapping.values()):  # such as a table of answers
                    source.add(list(mapping.values()))
                source.mappings.append(mapping)
            case ast.ClassDef():
                source.mappings.append(_fields(node, constants))
                if node.name.endswith("Action"):
                    source.action_classes.append(_class_schema(node, constants))
                assigned = [line.value for line in node.body if isinstance(line, ast.Assign)]
                source.add([_literal(value, constants) for value in assigned], node.name)
            case ast.Compare():
                _read_comparison(source, [node.left, *node.comparators], constants)
            case ast.MatchValue():
                source.compared += filter(None, [_text(node.value)])
            case ast.Subscript():
                source.add_key(node.value, _text(node.slice))
            case ast.Call(func=ast.Attribute(attr="get" | "pop", value=holder), args=[key, *_]):
                source.add_key(holder, _text(key))
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith") as method, args=[start, *_]):
                _read_comparison(source, [method.value, start], constants)
            case ast.Call(func=ast.Attribute(value=ast.Name(id="re")), args=[pattern, *_]):
                if isinstance(text := _literal(pattern, constants), str):
                    source.patterns.append(text)
            case ast.Attribute(attr="loads" | "literal_eval" | "safe_load" | "model_validate_json"):
                source.parses_json = True
            case ast.arguments():
                for argument, default in zip(reversed(node.args), reversed(node.defaults), strict=False):
                    source.add(_literal(default, constants), argument.arg)
            case ast.ExceptHandler():
                source.handlers.add((file, node.body[0].lineno))
            case ast.Raise():
                source.raises.update((file, line) for line in range(node.lineno, (node.end_lineno or 0) + 1))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Action"):
            given = {word.arg: _literal(word.value, constants) for word in node.keywords if word.arg}
            source.mappings.append(given)


def _read_comparison(source: SourceFacts, sides: list[ast.expr], constants: dict[str, Any]) -> None:
    name = " ".join(ast.unparse(side) for side in sides if _literal(side, {}) is None)[:100]
    for side in sides:
        value = _literal(side, constants)
        source.add(value, name)
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and 0 < len(item) <= MAX_PHRASE:
                source.compared.append(item)


def _read_dispatch(source: SourceFacts, tree: ast.Module, constants: dict[str, Any]) -> None:
    """Also through variables, as in `verb = action.command.split()[0]`."""
    aliases: dict[str, str] = {}

    def field_in(node: ast.AST) -> str:
        match node:
            case ast.Name():
                return aliases.get(node.id, "")
            case ast.Attribute(value=ast.Name(id=holder)) if holder != "self" and not aliases.get(holder):
                return node.attr if holder.islower() else ""
            case ast.Call(func=ast.Attribute(attr="get"), args=[key, *_]) | ast.Subscript(slice=key) if _text(
                key
            ):
                return _text(key)
            case ast.Call(func=ast.Name(id="str"), args=[inner]) | ast.Call(func=inner):
                return field_in(inner)
            case ast.Subscript(slice=ast.Constant(value=int(index))) if index > 0:
                return ""  # a later word is what the verb acts on
            case ast.Attribute(value=inner) | ast.Subscript(value=inner) | ast.BoolOp(values=[inner, *_]):
                return field_in(inner)
        return ""

    def add(subject: ast.expr, other: ast.expr) -> None:
        if not (name := field_in(subject)):
            return
        value = _literal(other, constants)
        if value is None and ast.unparse(other).islower():
            source.answers.add(name)
        for verb in value if isinstance(value, list) else [value]:
            if isinstance(verb, str) and verb.strip() and verb.strip() not in source.verbs[name]:
                source.verbs[name].append(verb.strip())

    for node in sorted(ast.walk(tree), key=lambda node: getattr(node, "lineno", 0)):
        named = list(_named_values(node)) if isinstance(node, ast.stmt) else []
        for at, (name, value) in enumerate(named):
            is_later_word = at > 0 and value is named[0][1]  # as in `verb, noun = text.split()`
            aliases[name] = "" if is_later_word else field_in(value)
        match node:
            case ast.Compare(ops=[ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()], comparators=[other]):
                add(node.left, other)
            case ast.Call(func=ast.Attribute(attr="startswith", value=subject), args=[start]):
                add(subject, start)
            case ast.Match():
                for pattern in (inner for case in node.cases for inner in ast.walk(case.pattern)):
                    if isinstance(pattern, ast.MatchValue):
                        add(node.subject, pattern.value)


def _mentions(node: ast.AST) -> frozenset[str]:
    named = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name | ast.Attribute))
    return frozenset(inner.id if isinstance(inner, ast.Name) else inner.attr for inner in named)


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target, *_]):
            yield ast.unparse(target), node.value
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            values = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value] * len(targets)
            yield from zip(map(ast.unparse, targets), values, strict=False)
        case ast.AnnAssign() | ast.AugAssign() if node.value:
            yield ast.unparse(node.target), node.value
        case ast.keyword(arg=str(name)):
            yield name, node.value
        case ast.Dict():
            yield from ((_text(key), value) for key, value in zip(node.keys, node.values, strict=True))


def _amounts(value: ast.expr) -> list[float | None]:
    if isinstance(value, ast.IfExp):
        return [*_amounts(value.body), *_amounts(value.orelse)]
    if isinstance(value, ast.Constant) and value.value is None:
        return []
    amount = _literal(value, {})
    return [float(amount) if isinstance(amount, int | float) else None]


def _constants(tree: ast.Module) -> dict[str, Any]:
    """The module's own, and the members of its enums."""
    scopes = [
        ("", tree.body),
        *((f"{one.name}.", one.body) for one in tree.body if isinstance(one, ast.ClassDef)),
    ]
    return {
        prefix + name: _literal(value, {})
        for prefix, body in scopes
        for line in body
        if not (prefix and isinstance(line, ast.AnnAssign))  # a model's field
        for name, value in _named_values(line)
    }


def _fields(node: ast.ClassDef, constants: dict[str, Any]) -> dict[str, Any]:
    declared = [line for line in node.body if isinstance(line, ast.AnnAssign)]
    return {
        ast.unparse(line.target): _literal(line.value, constants)
        for line in declared
        if "ClassVar" not in ast.unparse(line.annotation)
    }


def _class_schema(node: ast.ClassDef, constants: dict[str, Any]) -> dict[str, Any]:
    fields, required = {}, []
    for line in node.body:
        if isinstance(line, ast.AnnAssign):
            name = ast.unparse(line.target)
            fields[name] = _annotated(line.annotation, constants) | _bounds_in(line, constants)
            if not _is_a_default(line.value):
                required.append(name)
    return {"type": "object", "properties": fields, "required": required}


def _is_a_default(value: ast.expr | None) -> bool:
    match value:
        case ast.Call(func=ast.Name(id="Field"), args=[] | [ast.Constant(value=EllipsisType())]):
            return any(word.arg in ("default", "default_factory") for word in value.keywords)
    return value is not None


def _bounds_in(line: ast.AnnAssign, constants: dict[str, Any]) -> dict[str, float]:
    """As in `Field(ge=1, le=5)`."""
    words = [node for node in ast.walk(line) if isinstance(node, ast.keyword)]
    given = {_BOUNDS[word.arg]: _literal(word.value, constants) for word in words if word.arg in _BOUNDS}
    return {name: value for name, value in given.items() if isinstance(value, int | float)}


def _annotated(annotation: ast.expr, constants: dict[str, Any]) -> dict[str, Any]:
    """The schema of the first type that it names."""
    for node in ast.walk(annotation):
        if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("Literal"):
            values = _literal(node.slice, constants)
            if values is not None:
                return {"enum": values} if isinstance(values, list) else {"const": values}
    for name in re.findall(r"\w+", ast.unparse(annotation)):
        if members := [value for key, value in constants.items() if key.startswith(f"{name}.") and value]:
            return {"enum": members}
        if name.lower() in _JSON_TYPES:
            return {"type": _JSON_TYPES[name.lower()]}
    return {}


def _literal(node: ast.expr | None, constants: dict[str, Any]) -> Any:
    """A scalar or a list of them, or else None. A mapping gives its keys."""
    match node:
        case ast.Constant(value=str() | int() | float()):
            return node.value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items) | ast.Dict(keys=items):
            return [value for item in items if (value := _literal(item, constants)) is not None]
        case ast.Name() | ast.Attribute() if constants:
            return constants.get(ast.unparse(node).removesuffix(".value"))
    return None


def _text(node: ast.expr | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _functions(node: ast.AST, constants: dict[str, Any], grades: bool) -> Iterator[Function]:
    """Those that play can reach: not a client's, a script's or a route's."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            if "Client" not in "".join(map(ast.unparse, child.bases)):
                yield from _functions(child, constants, grades or bool(_GRADES.search(child.name)))
        elif isinstance(child, _Function):
            routes = re.findall(
                r"\.(?:get|post|put|delete|websocket)\('(.*?)'",
                "".join(map(ast.unparse, child.decorator_list)),
            )
            if child.name in ("main", "state", "close") or set(routes) - {"/reset", "/step"}:
                continue
            assigned = (name for inner in ast.walk(child) for name, _ in _named_values(inner))
            pays = (
                grades
                or bool(_GRADES.search(child.name))
                or any(name.endswith("reward") for name in assigned)
            )
            lines = range(child.body[0].lineno, (child.end_lineno or 0) + 1)
            named = (inner for inner in ast.walk(child) if isinstance(inner, ast.Constant | ast.Name))
            numbers = [
                value for inner in named if isinstance(value := _literal(inner, constants), int | float)
            ]
            is_grader = pays and child.name not in ("reset", "__init__")
            yield Function(child.name, lines, is_grader, _mentions(child), max(numbers, default=0))
        else:
            yield from _functions(child, constants, grades)

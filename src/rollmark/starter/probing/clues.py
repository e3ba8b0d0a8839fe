"""Names that an env's files hold. They are only guesses at tasks and actions, which play then tests."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rollmark.errors import UsageError
from rollmark.files.scalars import Written
from rollmark.files.source_files import source_files, syntax_nodes
from rollmark.files.text import read_text
from rollmark.files.yaml_file import read_yaml

MAX_FILES = 300
MAX_FILE_BYTES = 500_000

Value = str | int
_DATA = (".yaml", ".yml", ".json")
_NOT_THE_ENVS = re.compile(r"[._].*|tests?|test_.*|.*venv.*|node_modules|site-packages|release_tests.*")
_NAME = re.compile(r"[A-Za-z0-9][\w.:/-]{0,63}")


class Clues:
    """Lists of short names or integers, each with the words that its file gives it."""

    def __init__(self, folder: Path | None = None) -> None:
        self.reset_arguments: list[str] = []
        self.speaks_of_grader = False
        self._lists: dict[tuple[Path, str], dict[Value, None]] = {}
        for file in islice(_files(folder), MAX_FILES) if folder else ():
            self.speaks_of_grader |= bool(
                words_of(str(file.relative_to(str(folder)))) & {"grader", "grading"}
            )
            self._add(file.parent, file.parent.name, [file.stem])
            self._add(file.parent.parent, file.parent.parent.name, [file.parent.name])
            with suppress(UsageError, ValueError, RecursionError):  # it is not ours to judge
                self._read(file)

    def named(self, name: str, within: str = "") -> list[list[Value]]:
        """The lists whose label has every word of `name`, in files whose name ends with `within`."""
        wanted = words_of(name)
        return [
            list(values)
            for (file, label), values in self._lists.items()
            if wanted <= words_of(label) and file.name.endswith(within)
        ]

    def _read(self, file: Path) -> None:
        if file.suffix in _DATA:
            self._read_data(file, "", read_yaml(file, problems=[]))
            return
        for node in syntax_nodes(read_text(file)):
            for label, values in _lists_in(node):
                self._add(file, label, values)
            found = [*self.reset_arguments, *_reset_arguments(node)]
            self.reset_arguments = list(dict.fromkeys(found))

    def _read_data(self, file: Path, label: str, value: Any, parent: str = "") -> None:
        """A label is the last two keys: `tasks id`, or `action_type enum`."""
        if isinstance(value, dict):
            self.speaks_of_grader |= "grader" in value
            for key, item in value.items():
                self._read_data(file, str(key), item, label)
        elif isinstance(value, list):
            for item in value:
                self._read_data(file, label, item, parent)
        else:
            self._add(file, f"{parent} {label}", [value.text if isinstance(value, Written) else value])

    def _add(self, file: Path, label: str, values: Iterable[Any]) -> None:
        if names := list(filter(is_name, values)):
            self._lists.setdefault((file, label), {}).update(dict.fromkeys(names))


def is_name(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str) and bool(_NAME.fullmatch(value)))


def words_of(name: str) -> set[str]:
    """`VALID_TASKS` and `validTask` have the same."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return {re.sub(r"ies$", "y", word.lower()).removesuffix("s") for word in words}


def quoted_names(text: str) -> list[Value]:
    """What a description or an error message quotes, such as the values that it would accept."""
    return [name for name in dict.fromkeys(re.findall(r"""['"`]([\w.:/-]+)['"`]""", text)) if is_name(name)]


def _files(folder: Path) -> Iterator[Path]:
    for file in source_files(folder, (".py", *_DATA)):
        names = [name for name in file.relative_to(folder).parts if name != "__init__.py"]
        is_the_envs = not any(map(_NOT_THE_ENVS.fullmatch, names))
        if is_the_envs and file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            yield file


def _lists_in(node: ast.AST) -> Iterator[tuple[str, list[Any]]]:
    match node:
        case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=value):
            yield _label(target), _constants(getattr(node, "annotation", None)) + _constants(value)
        case ast.Compare(left=left, comparators=[right]):
            yield _label(left), _constants(right)
        case ast.Match(subject=subject, cases=cases):
            patterns = [part for case in cases for part in ast.walk(case.pattern)]
            yield _label(subject), [part.value for part in patterns if isinstance(part, ast.Constant)]
        case ast.ClassDef(name=name, bases=bases, body=body) if any("Enum" in _label(b) for b in bases):
            yield (
                name,
                [value for line in body if isinstance(line, ast.Assign) for value in _constants(line.value)],
            )
        case ast.keyword(arg=str(name), value=value):
            yield name, _constants(value)
        case ast.Dict(keys=keys, values=values):
            for key, value in zip(keys, values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(value, ast.Constant):
                    yield str(key.value), [value.value]


def _label(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return ""


def _constants(node: ast.AST | None) -> list[Any]:
    match node:
        case ast.Constant(value=value):
            return [value]
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Set(elts=parts):
            return [part.value for part in parts if isinstance(part, ast.Constant)]
        case ast.Dict(keys=keys):
            return [key.value for key in keys if isinstance(key, ast.Constant)]
        case ast.Subscript(slice=inner) | ast.Call(func=ast.Name(id="frozenset" | "set"), args=[inner]):
            return _constants(inner)
    return []


def _reset_arguments(node: ast.AST) -> Iterator[str]:
    """Of a `reset` function, what it takes from its `kwargs`, and the fields of a `ResetRequest`."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and "reset" in words_of(node.name):
        yield from (argument.arg for argument in (*node.args.args, *node.args.kwonlyargs))
        for inner in ast.walk(node):
            match inner:
                case ast.Call(
                    func=ast.Attribute(attr="get" | "pop"), args=[ast.Constant(value=str(name)), *_]
                ):
                    yield name
    elif isinstance(node, ast.ClassDef) and "reset" in words_of(node.name):
        yield from (_label(line.target) for line in node.body if isinstance(line, ast.AnnAssign))

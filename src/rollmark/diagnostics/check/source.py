"""Tells a score that only success brings, which random play may never see, from one that nothing brings."""

import ast
from pathlib import Path

from rollmark.files.source_files import source_files, syntax_nodes


def is_never_set(folder: Path, name: str) -> bool:
    """Whether the folder holds the env's `step`, and no line there gives a field of that name a value."""
    files = (file for file in source_files(folder) if file.is_file() and not _is_not_served(file, folder))
    nodes = [node for file in files for node in syntax_nodes(file.read_bytes())]
    functions = (node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    if not (name.isidentifier() and {"step", "step_async"}.intersection(functions)):
        return False
    return not any(_gives_a_value(node, name) for node in nodes)


def _is_not_served(file: Path, folder: Path) -> bool:
    """OpenEnv's template has a client, which copies the reward out of each reply."""
    parts = file.relative_to(folder).with_suffix("").parts
    return parts[-1] == "client" or "tests" in parts


def _gives_a_value(node: ast.AST, name: str) -> bool:
    values: list[ast.expr | None] = []
    match node:
        case ast.keyword(arg=given, value=value) if given == name:
            values = [value]
        case ast.Dict(keys=keys):
            values = [one for key, one in zip(keys, node.values, strict=True) if _is(key, name)]
        case ast.Attribute(attr=given, ctx=ast.Store()):
            return given == name
        case ast.Subscript(slice=key, ctx=ast.Store()):
            return _is(key, name)
        case ast.Call(func=ast.Name(id="setattr"), args=[_, key, _]):
            return _is(key, name)
    return not all(_is(value, None) for value in values)


def _is(node: ast.expr | None, constant: object) -> bool:
    return isinstance(node, ast.Constant) and node.value == constant

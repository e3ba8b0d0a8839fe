"""Digests of the Python files of an env and of a policy, which a resumed run must find unchanged."""

import ast
import hashlib
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from rollmark.envs.spec import EnvSpec
from rollmark.files.source_files import source_files, syntax_nodes
from rollmark.rollout.policies import CodePolicy, FilePolicy, Policy


def env_files(spec: EnvSpec) -> dict[str, str]:
    return _digests("env:", spec.folder, source_files(spec.folder)) if spec.path else {}


def policy_files(policy: Policy) -> dict[str, str]:
    """For a file, that and the modules beside it which it imports. For a callable, its own source."""
    if isinstance(policy, FilePolicy):
        return _digests("policy:", policy.path.parent, _with_imports(policy.path.parent, {policy.path}))
    if isinstance(policy, CodePolicy):
        return {f"of {policy.identity}": _digest(_source_of(policy.code).encode())}
    return {}


def module_files(prefix: str, folder: Path, name: str) -> dict[str, str]:
    """The module or package `name` in `folder`, and those beside it which it imports."""
    return _digests(prefix, folder, _with_imports(folder, _files_of_module(folder, name)))


def _digests(prefix: str, folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    readable = (path for path in sorted(paths) if path.is_file() and os.access(path, os.R_OK))
    return {f"{prefix}{path.relative_to(folder)}": _digest(path.read_bytes()) for path in readable}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _files_of_module(folder: Path, name: str) -> set[Path]:
    return {folder / f"{name}.py", *source_files(folder / name)}


def _with_imports(folder: Path, files: set[Path]) -> set[Path]:
    """A policy often lies in a project's root, among scripts that have nothing to do with it."""
    found, unread = set(files), list(files)
    while unread:
        for name in _imported_names(unread.pop()):
            modules = _files_of_module(folder, name)
            unread.extend(modules - found)
            found |= modules
    return found


def _imported_names(file: Path) -> Iterator[str]:
    try:
        source = file.read_bytes()
    except OSError:
        return
    for node in syntax_nodes(source):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _source_of(code: Callable[..., Any]) -> str:
    """Not its whole file, which may be the script that gains `resume=True`. Empty if Python has none."""
    while isinstance(code, partial):
        code = code.func
    if not (inspect.isroutine(code) or inspect.isclass(code)):
        code = type(code)
    try:
        if not (inspect.isfunction(code) and code.__name__ == "<lambda>"):
            return inspect.getsource(code)
        nodes = ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
    except (OSError, TypeError, SyntaxError):
        return ""
    line = code.__code__.co_firstlineno
    return "".join(
        ast.unparse(node) for node in nodes if isinstance(node, ast.Lambda) and node.lineno == line
    )

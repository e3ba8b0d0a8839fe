"""The source files in a user's folder, read without running them."""

import ast
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def source_files(folder: Path, suffixes: tuple[str, ...] = (".py",)) -> Iterator[Path]:
    """In a fixed order, without hidden folders, virtual environments and node_modules."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _holds_no_source(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(suffixes))


def syntax_nodes(source: bytes | str) -> Iterator[ast.AST]:
    """No node if it does not parse: Python reports that when the file runs, if it ever does."""
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError, RecursionError):
        return ast.walk(ast.parse(source))
    return iter(())


def _holds_no_source(folder: Path) -> bool:
    is_venv = os.path.exists(folder / "pyvenv.cfg")
    return is_venv or folder.name.startswith(".") or folder.name == "node_modules"

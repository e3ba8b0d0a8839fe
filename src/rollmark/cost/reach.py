"""Finds the changed statements that no episode ran. Nothing is known of their cost or their behaviour."""

import ast
import filecmp
import glob
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

LinesRun = Mapping[Path, set[int]]


class Statement(NamedTuple):
    text: str  # without comments or layout; of a block, its first line
    lines: range


class ChangedFile(NamedTuple):
    removed: list[Statement]
    added: list[Statement]


class LineTracer:
    """Traces this thread and those that start later. With no files it costs nothing."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._root, self._files = root, files
        if files:
            from coverage import Coverage

            patterns = [glob.escape(str(root / file)) for file in files]
            self._coverage = Coverage(data_file=None, config_file=False, include=patterns)
            self._coverage.start()

    def stop(self) -> dict[Path, set[int]]:
        if not self._files:
            return {}
        self._coverage.stop()
        data = self._coverage.get_data()
        return {file: set(data.lines(str(self._root / file)) or ()) for file in self._files}


def changed_files(base: Path, head: Path) -> dict[Path, ChangedFile]:
    """The Python files whose statements differ between two copies of a repository."""
    changed = {}
    for file in sorted({path.relative_to(root) for root in (base, head) for path in root.rglob("*.py")}):
        if have_same_content(base / file, head / file):
            continue
        old, new = _statements(base / file), _statements(head / file)
        matcher = SequenceMatcher(None, [one.text for one in old], [one.text for one in new])
        change = ChangedFile([], [])
        for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            if kind == "delete":
                change.removed.extend(old[old_start:old_end])
            elif kind != "equal":
                change.added.extend(new[new_start:new_end])
        if change.removed or change.added:
            changed[file] = change
    return changed


def have_same_content(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def unreached(changed: Mapping[Path, ChangedFile], base: LinesRun, head: LinesRun) -> list[str]:
    """Such as `grader.py:12`. A file that the env never imported, as a test's, does not count."""
    places = []
    for file, change in changed.items():
        places += [f"{file}:{line}" for line in _not_run(change.added, head[file])]
        places += [f"{file}:{line} of the base" for line in _not_run(change.removed, base[file])]
    return places


def _not_run(statements: Sequence[Statement], lines_run: set[int]) -> Iterator[int]:
    for statement in statements:
        if lines_run and lines_run.isdisjoint(statement.lines):
            yield statement.lines.start


def _statements(file: Path) -> list[Statement]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # if the env needs the file, it will not start
        return []
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and _is_executed(node)]
    return [
        Statement(ast.unparse(node).partition("\n")[0], range(node.lineno, (node.end_lineno or 0) + 1))
        for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset))
    ]


def _is_executed(node: ast.stmt) -> bool:
    match node:
        case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None) | ast.Expr(value=ast.Constant()):
            return False
    return True

"""The benchmarks use Rollmark's internals, and are too slow to run here."""

import ast
import pkgutil

import pytest

from tests.support import REPOSITORY

SCRIPTS = sorted((REPOSITORY / "benchmarks").glob("*.py"))


def test_the_benchmarks_import_only_what_exists():
    names = {
        f"{node.module}.{alias.name}": script.name
        for script in SCRIPTS
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rollmark")
        for alias in node.names
    }
    assert "rollmark.run_rollout" in names
    for name, script in names.items():
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            pytest.fail(f"{script}: {error}")

"""The names that `rollmark` exports: their types, their documentation, and the scripts that use them."""

import ast
import inspect
import re
import subprocess
import sys

import pytest

import rollmark
from tests.support import REPOSITORY

# Each is promised for ever. Add to the list, and never take from it.
PROMISED = """
    EnvError EnvironmentFactory InfraError RollmarkError RolloutPool SessionFactory UsageError load_history
    make_env make_vector_env open_env ray_driver record_extras report_metric report_note report_skip
    run_rollout scripted_model suite_script wait_for_nodes
""".split()  # noqa: SIM905
SCRIPTS = sorted([*REPOSITORY.glob("*_tests/*.py"), REPOSITORY / "wait_cluster.py"])


def test_the_exports_are_those_promised():
    assert rollmark.__all__ == PROMISED
    with pytest.raises(AttributeError, match="make_envs"):
        rollmark.make_envs  # noqa: B018


def test_importing_it_loads_no_other_package():
    code = "import sys; before = set(sys.modules); import rollmark; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    ours = {name for name in loaded.split() if name.partition(".")[0] not in sys.stdlib_module_names}
    assert ours == {"rollmark", "rollmark.aliases"}


@pytest.mark.integration  # some import Ray or OpenEnv
@pytest.mark.parametrize("name", PROMISED)
def test_an_export_is_documented(name):
    export = getattr(rollmark, name)
    if not name.endswith("Error"):
        assert "Example:" in export.__doc__
        for parameter in inspect.signature(export).parameters:
            assert f" {parameter}: " in export.__doc__


@pytest.mark.integration  # mypy takes seconds
def test_a_type_checker_knows_every_export_and_no_other(tmp_path):
    (tmp_path / "user.py").write_text(
        "import rollmark\n" + "".join(f"reveal_type(rollmark.{name})\n" for name in [*PROMISED, "make_envs"])
    )
    # Reading other packages' types would take minutes, and ours are what is in question.
    options = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, "user.py"]
    variables = {"MYPYPATH": str(REPOSITORY / "src")}
    report = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout
    types = dict(zip(PROMISED, re.findall(r'Revealed type is "(.*)"', report), strict=False))
    assert [name for name in PROMISED if not types[name].startswith("def (")] == []
    assert re.search(r"episodes: (builtins\.)?int.*Summary$", types["run_rollout"])
    assert 'has no attribute "make_envs"' in report


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: str(path.relative_to(REPOSITORY)))
def test_a_script_that_users_copy_uses_nothing_internal(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            used.add(ast.unparse(node))
    ours = {name for name in used if re.fullmatch(r"rollmark\.[\w.]+", name)}
    assert ours
    assert ours <= {f"rollmark.{name}" for name in PROMISED}

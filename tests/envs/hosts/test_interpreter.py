"""Real uv, and no network: the packages are tiny wheels made here."""

import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distributions, version
from pathlib import Path

import pytest

from rollmark.envs.hosts.interpreter import advice_on_missing_module, interpreter_for, own_packages_file
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError

PROJECT = """\
[project]
name = "maze"
version = "1"
requires-python = ">=3.10"
dependencies = ["walls"]
optional-dependencies = {server = ["doors"]}
"""
BASE = {"uvicorn": "1", "websockets": "1"}


def publish(index, name, number):
    about = f"{name.replace('-', '_')}-{number}"
    with zipfile.ZipFile(index / f"{about}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            f"{about}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}"
        )
        wheel.writestr(
            f"{about}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(f"{about}.dist-info/RECORD", "")


@pytest.fixture
def env(tmp_path, monkeypatch):
    """Locked when `walls` was at 1. It is now at 2."""
    (index := tmp_path / "index").mkdir()
    for name in ("walls", "doors", "openenv-core", *BASE):
        publish(index, name, 1)
    publish(index, "openenv", version("openenv"))
    (settings := tmp_path / "uv.toml").write_text(
        f'no-index = true\noffline = true\nfind-links = ["{index}"]'
    )
    monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("ROLLMARK_HOME", str(tmp_path / "my home"))
    (folder := tmp_path / "my env" / "server").mkdir(parents=True)
    (folder / "app.py").touch()
    (folder.parent / "pyproject.toml").write_text(PROJECT)
    lock = [sys.executable, "-m", "uv", "lock", "-q", "--python", sys.executable]
    subprocess.run(lock, cwd=folder.parent, check=True)
    publish(index, "walls", 2)
    return folder.parent


def python_for(folder, *requirements):
    return interpreter_for(load_spec({"path": str(folder), "requirements": list(requirements)}))


def installed(folder, *requirements):
    packages = Path(python_for(folder, *requirements)).parents[1].glob("lib/*/site-packages")
    return {found.name: found.version for found in distributions(path=list(map(str, packages)))}


def test_a_lock_gives_its_versions_and_a_project_the_newest_and_neither_touches_the_folder(env):
    before = sorted(env.rglob("*"))
    assert installed(env, "uv.lock") == {**BASE, "walls": "1"}
    assert installed(env, "pyproject.toml") == {**BASE, "walls": "2"}
    assert sorted(env.rglob("*")) == before


def test_a_line_beside_the_file_wins(env):
    assert installed(env, "uv.lock", "walls==2", "--extra server") == {**BASE, "walls": "2", "doors": "1"}
    (env / "requirements.txt").write_text("walls @ git+https://nowhere.invalid/walls\r\n", encoding="utf-16")
    assert installed(env, "requirements.txt", "walls==1") == {**BASE, "walls": "1"}


def test_openenv_is_added_only_for_an_env_that_imports_it_and_lists_neither_name(env):
    (env / "server" / "app.py").write_text("from openenv.core import create_app")
    assert "openenv" in installed(env, "pyproject.toml")
    assert "openenv" not in installed(env, "pyproject.toml", "openenv-core")


def test_a_copy_shares_the_interpreter_until_an_included_file_changes(env):
    (env / "requirements.txt").write_text("-r server/more.txt")
    (env / "server" / "more.txt").write_text("walls==1")
    copy = shutil.copytree(env, env.with_name("copy"))
    assert python_for(copy, "requirements.txt") == python_for(env, "requirements.txt")
    (copy / "server" / "more.txt").write_text("walls==2")
    assert installed(copy, "requirements.txt")["walls"] == "2"


def test_what_cannot_be_installed_is_refused_with_its_cause(env):
    with pytest.raises(UsageError, match=r"there is no requirements\.txt in"):
        python_for(env, "requirements.txt")
    with pytest.raises(UsageError, match=r"(?s)cannot be installed.*walls==3"):
        python_for(env, "pyproject.toml", "walls==3")
    (env / "poetry.lock").write_text("[[package]]")
    with pytest.raises(UsageError, match=r"name its pyproject\.toml"):
        python_for(env, "poetry.lock")
    (env / "pyproject.toml").write_text("[project")
    with pytest.raises(UsageError, match="not valid TOML"):
        python_for(env, "pyproject.toml")


def test_the_advice_names_the_most_exact_file_that_lists_packages(env):
    assert "`requirements: uv.lock`" in advice_on_missing_module(load_spec(env))
    (env / "uv.lock").unlink()
    assert own_packages_file(env) == "pyproject.toml"
    (env / "pyproject.toml").write_text("[tool.ruff]")
    assert own_packages_file(env) is None
    (env / "server" / "requirements.txt").touch()
    assert own_packages_file(env) == "server/requirements.txt"

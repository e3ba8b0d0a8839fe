import importlib.metadata
import subprocess
import sys

import pytest

from rollmark.envs.hosts import app_loader

PROJECT = '[tool.setuptools]\npackage-dir = { "maze" = ".", "maze.web" = "web" }'


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.setattr(app_loader, "import_openenv", lambda: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    folder, before = tmp_path / "worlds" / "my_repo", set(sys.modules)

    def load(target, source, files):
        for name, text in {"web/serve.py": source, **files}.items():
            (folder / name).parent.mkdir(exist_ok=True, parents=True)
            (folder / name).write_text(text)
        return app_loader.import_app(folder, target)

    yield load
    for name in set(sys.modules) - before:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("target", "source", "walls"),
    [
        ("web.serve:app", "from maze.walls import app", "walls.py"),
        ("web.serve:app", "from ..walls import app\nimport maze.walls", "walls.py"),
        ("maze.web.serve:app", "from ..walls import app", "walls.py"),
        ("web.serve:app", "from my_repo.walls import app", "walls.py"),
        ("worlds.my_repo.web.serve:app", "from ..walls import app", "walls.py"),
        ("web.serve:app", "from walls import app", "src/walls.py"),
        ("web.serve:app", "from walls import app", "web/walls.py"),
    ],
)
def test_an_app_imports_its_own_modules_as_if_it_were_installed(imported, target, source, walls):
    assert imported(target, source, {"pyproject.toml": PROJECT, walls: "app = 7"}) == 7


@pytest.mark.parametrize("module", ["inference", "maze.inference", "worlds.other"])
def test_a_module_that_is_nowhere_is_the_error(imported, module):
    with pytest.raises(ModuleNotFoundError, match=f"'{module}'"):
        imported("web.serve:app", f"import {module}", {"pyproject.toml": PROJECT})


def test_an_app_may_ask_for_its_own_version(imported):
    source = "from importlib.metadata import version\napp = version('my_maze')"
    project = '[project]\nname = "My-Maze"\nversion = "1.2"\n[tool.other]\nversion = "9"'

    assert imported("web.serve:app", source, {"pyproject.toml": project}) == "1.2"
    with pytest.raises(importlib.metadata.PackageNotFoundError):
        importlib.metadata.version("another-maze")


def test_a_folders_own_copy_of_openenv_is_the_one_that_it_gets(tmp_path):
    (tmp_path / "openenv").mkdir()
    (tmp_path / "openenv/__init__.py").write_text("app = 'its own'")
    (tmp_path / "serve.py").write_text("from openenv import app")
    script = f"from {app_loader.__name__} import *; print(import_app(Path({str(tmp_path)!r}), 'serve:app'))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "its own\n"

"""Imports a folder's OpenEnv app. As a script, serves it: `app_loader.py FOLDER APP SOCKET_FD [REPLIES]`.

The script runs on the env's own interpreter, so it uses only the standard library, uvicorn and, before
Python 3.11, tomli. REPLIES is the path of `envs/replies.py`, which a container cannot see and does without.
"""

from __future__ import annotations

import gc
import importlib
import importlib.metadata
import importlib.util
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):  # noqa: UP036 (an env's own interpreter may be older)
    import tomllib
else:
    import tomli as tomllib

_WEB_INTERFACE = "openenv.core.env_server.web_interface"
_NOT_THE_APPS = ("__init__", "__main__", "conftest", "tests", "test")


class ModuleClash(ImportError):
    """This process already holds another folder's module of the same name, such as `server`."""


class _OwnDistribution(importlib.metadata.Distribution):
    """An env may ask `importlib.metadata` for its own version, though it is not installed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._about = _pyproject(folder).get("project", {})

    def find_spec(self, *arguments: Any) -> None:
        """It finds no modules."""

    def find_distributions(self, context: Any = None) -> list[_OwnDistribution]:
        names = (getattr(context, "name", None) or "", self._about.get("name", ""))
        asked, own = (re.sub(r"[-_.]+", "-", name).lower() for name in names)
        return [self] if asked and asked == own else []

    def read_text(self, filename: str) -> str | None:
        text = f"Name: {self._about['name']}\nVersion: {self._about.get('version', '0')}\n"
        return text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return self._folder / path


def import_openenv() -> None:
    """Without its optional web page, whose Gradio takes three quarters of the import time."""
    if "openenv.core" in sys.modules or _WEB_INTERFACE in sys.modules:
        return
    sys.modules[_WEB_INTERFACE] = None  # type: ignore[assignment]
    try:
        with suppress(ImportError):  # old releases cannot do without it; the app then imports it whole
            importlib.import_module("openenv.core.env_server")
    finally:
        del sys.modules[_WEB_INTERFACE]


def import_app(folder: Path, target: str) -> Any:
    """As uvicorn would from inside the folder; failing that, as if the env were installed."""
    module, _, name = target.partition(":")
    if not (folder / "openenv" / "__init__.py").is_file():  # the env's own copy comes first
        import_openenv()
    _refuse_clashes(folder)
    sys.path.insert(0, str(folder))
    sys.meta_path.append(_OwnDistribution(folder))
    packages = _package_names(folder)
    package = None
    while True:
        before = set(sys.modules)
        try:
            inside = f"{package}.{module.removeprefix(package + '.')}" if package else module
            return getattr(importlib.import_module(inside), name)
        except ImportError as error:
            missing = (error.name or "").partition(".")[0]
            if package is None and ("relative import" in str(error) or missing in packages):
                package = missing if missing in packages else packages[0]
            elif missing in sys.modules or not _add_to_path(missing, folder, module):
                raise
        for added in [one for one in set(sys.modules) - before if _is_from(folder, one)]:
            del sys.modules[added]
        if package:
            _import_as_package(folder, package)


def _package_names(folder: Path) -> list[str]:
    """A repository is seldom named as its package is, which `package-dir = {NAME = "."}` names."""
    setuptools = _pyproject(folder).get("tool", {}).get("setuptools", {})
    declared = [name for name, place in setuptools.get("package-dir", {}).items() if name and place == "."]
    return [*declared[:1], re.sub(r"\W", "_", folder.name)]


def _pyproject(folder: Path) -> dict[str, Any]:
    """Empty if it is missing or broken, since uvicorn would serve the env all the same."""
    try:
        return tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig", errors="replace"))
    except (OSError, tomllib.TOMLDecodeError):
        return {}


def _add_to_path(missing: str, folder: Path, module: str) -> bool:
    """Finds a module of the env's own: in `src`, beside the app, or the folder above, such as `envs`."""
    beside_app = folder.joinpath(*module.split(".")[:-1])
    above = [parent.parent for parent in list(folder.parents)[:2] if parent.name == missing]
    for place in (folder / "src", beside_app, *above):
        is_there = missing and ((place / missing).is_dir() or (place / f"{missing}.py").is_file())
        if is_there and str(place) not in sys.path:
            sys.path.append(str(place))
            return True
    return False


def _import_as_package(folder: Path, package: str) -> None:
    if package in sys.modules:
        if not _is_from(folder, package):
            raise ModuleClash(f"another module named {package!r} is already imported")
        return
    start = folder / "__init__.py"
    spec = importlib.util.spec_from_file_location(package, start, submodule_search_locations=[str(folder)])
    assert spec and spec.loader
    sys.modules[package] = module = importlib.util.module_from_spec(spec)
    if start.exists():
        spec.loader.exec_module(module)


def _refuse_clashes(folder: Path) -> None:
    for entry in folder.iterdir():
        importable = entry.suffix == ".py" or (entry.is_dir() and any(entry.glob("*.py")))
        name = entry.stem
        if importable and name in sys.modules and name not in _NOT_THE_APPS and not _is_from(folder, name):
            raise ModuleClash(f"another module named {name!r} is already imported")


def _is_from(folder: Path, name: str) -> bool:
    module = sys.modules[name]
    places = [getattr(module, "__dict__", {}).get("__file__")]
    with suppress(Exception):  # lazy modules answer attribute look-ups in their own ways
        places += vars(module).get("__path__", [])
    return any(
        place and Path(place).is_relative_to(folder) and "site-packages" not in place for place in places
    )


def _patch_server(folder: str, replies_file: str) -> None:
    spec = importlib.util.spec_from_file_location("rollmark_replies", replies_file)
    assert spec and spec.loader
    with suppress(ImportError):  # an app without OpenEnv's /ws
        spec.loader.exec_module(replies := importlib.util.module_from_spec(spec))
        replies.patch_server(folder)


def _serve(folder: str, target: str, descriptor: str, replies_file: str = "") -> None:
    gc.disable()  # imports make many objects, and little garbage
    import uvicorn

    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    app = import_app(Path(folder), target) if folder else uvicorn.importer.import_from_string(target)()
    gc.freeze()
    gc.enable()
    if replies_file:
        _patch_server(folder, replies_file)
    interface: Any = "wsgi" if hasattr(app, "wsgi_app") else "auto"  # Flask
    config = uvicorn.Config(app, interface=interface, log_level="warning", backlog=4096)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    del sys.path[0]  # this file's neighbours must not shadow the env's modules
    _serve(*sys.argv[1:])

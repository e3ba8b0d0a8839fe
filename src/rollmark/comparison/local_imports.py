"""Makes a local cluster import a revision's own code and packages.

Its nodes use the runner's Python. If the project is installed there, as by `pip install -e .`, both sides of
a comparison would import the same code, and every change would look like none.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from uv import find_uv_bin

from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import last_lines
from rollmark.runner.snapshot import Snapshot
from rollmark.system.venvs import INSTALL_TIMEOUT


class Uninstallable(RollmarkError):
    """A revision asks for packages that cannot be had, and so its test fails."""


def own_code_paths(checkout: Path, snapshot: Snapshot, links: Path) -> list[Path]:
    """Folders for PYTHONPATH that hold the snapshot's copy of all that Python imports from the checkout."""
    links.mkdir(parents=True, exist_ok=True)
    for name, source in _installed_from(checkout).items():
        link = links / (f"{name}{source.suffix}" if source.is_file() else name)
        if not link.is_symlink():
            link.symlink_to(snapshot.path_of(source))
    searched = [Path(entry).resolve() for entry in sys.path[1:] if entry]  # the first is the script's folder
    inside = [snapshot.path_of(folder) for folder in searched if is_source(folder, checkout)]
    return [*inside, links] if any(links.iterdir()) else inside


def python_path(first: Sequence[Path], inherited: str | None) -> str:
    return os.pathsep.join(str(entry) for entry in [*first, inherited] if entry)


def own_variables(checkout: Path, snapshot: Snapshot, variables: Mapping[str, str]) -> dict[str, str]:
    """Those that lead into the checkout, such as GITHUB_WORKSPACE, pointed at the snapshot's copy."""

    def own(entry: str) -> str:
        path = Path(entry)
        is_inside = path.is_absolute() and Path(os.path.realpath(path)).is_relative_to(checkout)
        if is_inside and os.path.exists(snapshot.path_of(path)):
            return str(snapshot.path_of(path))
        return entry

    moved = {name: os.pathsep.join(map(own, value.split(os.pathsep))) for name, value in variables.items()}
    return {name: value for name, value in moved.items() if value != variables[name] and name != "PWD"}


def install_beside(requirements: Sequence[str], working_dir: Path, target: Path) -> None:
    """Puts in `target` what the runner's Python lacks for them, and leaves that Python as it is."""
    plan = _uv_install(working_dir, requirements, "--dry-run").splitlines()
    if lacking := [line.removeprefix(" + ") for line in plan if line.startswith(" + ")]:
        _uv_install(working_dir, lacking, "--no-deps", f"--target={target}")


def _uv_install(folder: Path, requirements: Sequence[str], *options: str) -> str:
    """What it reports. A virtual environment that uv made has no pip."""
    command = [
        find_uv_bin(),
        "pip",
        "install",
        "--color=never",
        f"--python={sys.executable}",
        "-r-",
        *options,
    ]
    try:
        done = subprocess.run(
            command,
            input="\n".join(requirements),
            cwd=folder,
            capture_output=True,
            errors="replace",
            timeout=INSTALL_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise InfraError(f"installing its packages took over {INSTALL_TIMEOUT} s") from None
    if done.returncode:
        kind = InfraError if "error sending request" in done.stderr else Uninstallable
        raise kind(f"its packages cannot be installed: {last_lines(done.stderr)}")
    return done.stderr


@cache
def _installed_from(checkout: Path) -> dict[str, Path]:
    """Import name → its source in the checkout."""
    found = {}
    for package in metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        project = Path(url2pathname(urlsplit(origin.get("url", "")).path)).resolve()
        if "dir_info" not in origin or not is_source(project, checkout):
            continue
        is_editable = origin["dir_info"].get("editable")
        for name in _import_names(package):
            if source := _imported_from(name) if is_editable else _source_in(project, name):
                found[name] = source
            elif not is_editable:
                raise UsageError(
                    f"{package.name} is installed as a copy of {project}, where `{name}` cannot be "
                    f"found, so every revision would run that copy; install it with `pip install -e`"
                )
    return {name: source for name, source in found.items() if is_source(source, checkout)}


def _import_names(package: metadata.Distribution) -> set[str]:
    tops = {file.parts[0].removesuffix(".py") for file in package.files or [] if file.suffix == ".py"}
    named = (package.read_text("top_level.txt") or "").split()
    hooks = ("_editable", "__editable")  # of installers
    return {name for name in (*tops, *named) if name.isidentifier() and not name.startswith(hooks)}


def _imported_from(name: str) -> Path | None:
    spec = find_spec(name)
    place = spec and next(iter(spec.submodule_search_locations or []), spec.origin)
    return Path(place).resolve() if place else None


def _source_in(project: Path, name: str) -> Path | None:
    usual = [folder / f"{name}{suffix}" for folder in (project, project / "src") for suffix in ("", ".py")]
    if found := next((path for path in usual if path.exists()), None):
        return found
    # `openenv init` makes the project's folder itself the package.
    return project if (project / "__init__.py").exists() else None


def is_source(path: Path, checkout: Path) -> bool:
    """A virtual environment may be inside the checkout, and is no part of any revision."""
    prefix = Path(os.path.realpath(sys.prefix))
    is_in_venv = prefix.is_relative_to(checkout) and path.is_relative_to(prefix)
    return path.is_relative_to(checkout) and not is_in_venv

"""A virtual environment for a spec's `requirements`, built once per machine.

uv installs from an env's own files, since it alone reads `uv.lock`. Plain lines are pip's.
"""

import hashlib
import os
import platform
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rollmark.envs.manifest import sources_in
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError, did_you_mean
from rollmark.files.home import state_dir
from rollmark.files.text import read_text
from rollmark.system.venvs import Command, build_once, pip_install, python_in

LOCK, PROJECT = "uv.lock", "pyproject.toml"

_USUAL_FILES = (LOCK, PROJECT, "requirements.txt", "server/requirements.txt")
_FILE_SUFFIXES = (".toml", ".lock", ".txt", ".in")
_FILE_NAME = re.compile(r"(.*/)?(uv\.lock|poetry\.lock|pyproject\.toml|requirements[^/]*\.(txt|in))")
_INCLUDED = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.M)
_LOCAL_PACKAGE = re.compile(
    r'^\s*((-e|--editable)[\s=]*)?\.|file:|\b(path|editable|directory)\s*=\s*"(?!\.")|\bworkspace\s*=', re.M
)
_IMPORTS_OPENENV = re.compile(rb"^\s*(from|import)\s+openenv(_core)?\b", re.M)
_CHOOSES_EXTRAS = re.compile(r"--(extra|group)[\s=]|--all-extras")
_TOOLS = ("uvicorn", "websockets", "tomli; python_version < '3.11'")  # what `app_loader` needs
_UV = (sys.executable, "-m", "uv")


class NotInstallable(UsageError):
    """The installer refused the spec's `requirements`."""


def own_packages_files(folder: Path) -> list[str]:
    """The folder's files that list packages, the most exact first."""
    return [
        name
        for name in _USUAL_FILES
        if (folder / name).is_file() and (name.endswith(".txt") or _lists_packages(folder / PROJECT))
    ]


def own_packages_file(folder: Path) -> str | None:
    """What to write after `requirements:`."""
    return next(iter(own_packages_files(folder)), None)


def tells_of_missing_module(failure: str) -> bool:
    """An env fails in another process, so only the text of its exception arrives."""
    return "No module named" in failure


def advice_on_missing_module(spec: EnvSpec) -> str:
    """It names no package: a module's name need not be its package's, and may be a stranger's."""
    if spec.requirements:
        return "No file of the env and no package in its `requirements` provides that module."
    if file := own_packages_file(spec.folder):
        return f"To run the env with its own packages, {spec.how_to_add(f'requirements: {file}')}"
    line = spec.how_to_add("requirements: [PACKAGE]")
    return f"Either a file of the env is missing, or a package. For a package, install it or {line}"


def interpreter_for(spec: EnvSpec) -> str:
    if not spec.requirements:
        return sys.executable
    files = [spec.folder / line for line in spec.requirements if _is_file(spec, line)]
    lines = [line for line in spec.requirements if spec.folder / line not in files]
    wants_openenv = not files or _imports_openenv(spec.folder)
    folder = state_dir().absolute() / "interpreters" / _key(spec, files, lines, wants_openenv)

    def steps() -> Iterator[Command]:
        if files:
            yield from _from_files(folder, files, lines)
        else:
            yield [sys.executable, "-Im", "venv", folder]
            yield pip_install(folder, *_arguments(lines))
        install = _uv_install if files else pip_install
        # Many envs leave OpenEnv to their base image. Its old name, openenv-core, must never meet the new.
        if wants_openenv and not _has_openenv(folder):
            yield install(folder, f"openenv=={version('openenv')}")
        yield install(folder, *_TOOLS)

    return str(build_once(folder, f"the requirements of {spec.name}", steps(), NotInstallable, spec.folder))


def _is_file(spec: EnvSpec, line: str) -> bool:
    if line.startswith("-") or "://" in line:
        return False
    path = spec.folder / line
    if not os.path.isfile(path):
        if _FILE_NAME.fullmatch(line):  # pip would fetch a stranger's package of that name
            hint = did_you_mean(line, [name for name in _USUAL_FILES if (spec.folder / name).exists()])
            raise UsageError(f"{spec.name}: requirements: there is no {line} in {spec.folder}{hint}")
        return False
    if path.suffix == ".lock" and path.name != LOCK and "[[package]]" in read_text(path):
        raise UsageError(f"{spec.name}: requirements: {line} cannot be read; name its {PROJECT} instead")
    return path.suffix in _FILE_SUFFIXES


def _arguments(lines: list[str]) -> list[str]:
    """As in a requirements file, a line is one requirement or an option such as `-r FILE`."""
    return [part for line in lines for part in (shlex.split(line) if line[:1] == "-" else [line])]


def _key(spec: EnvSpec, files: list[Path], lines: list[str], wants_openenv: bool) -> str:
    """By content, so that a copy of the folder shares the interpreter, unless it installs from the folder."""
    named = [spec.folder / part for part in _arguments(lines)]
    queue = [*files, *named, *(file.with_name(PROJECT) for file in files if file.name == LOCK)]
    contents: dict[Path, bytes] = {}
    is_local = any(part.startswith(".") for part in _arguments(lines))
    while queue:
        if os.path.isfile(path := queue.pop()) and path.resolve() not in contents:
            contents[path.resolve()] = path.read_bytes()
            if path.suffix in _FILE_SUFFIXES:
                text = read_text(path)
                is_local = is_local or bool(_LOCAL_PACKAGE.search(text))
                queue += [path.parent / name for name in _INCLUDED.findall(text)]
    parts = (
        sys.version,
        _TOOLS,
        spec.requirements,
        list(contents.values()),
        is_local and spec.path,
        wants_openenv,
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _from_files(folder: Path, files: list[Path], lines: list[str]) -> Iterator[Command]:
    """A line beside a file wins over what the file says of that package."""
    yield [*_UV, "venv", "--no-project", "--python", _python_for(files), folder]
    packages = {
        found[0]: line for line in lines if (found := re.match(r"\w[\w.-]*(?=$|[\s\[<>=!~@;])", line))
    }
    for lock in [file for file in files if file.name == LOCK]:
        extras = [line for line in lines if _CHOOSES_EXTRAS.match(line)]
        # Frozen, as the envs' own Dockerfiles have it. The env itself runs from its folder.
        yield [
            *("env", f"UV_PROJECT_ENVIRONMENT={folder}", *_UV, "sync", "--project", lock.parent),
            *("--python", python_in(folder), "--frozen", "--inexact", "--no-dev", "--no-install-project"),
            *(f"--no-install-package={name}" for name in packages),
            *_arguments(extras),
        ]
        files, lines = [file for file in files if file != lock], [one for one in lines if one not in extras]
    if files or lines:
        (overrides := folder / "overrides.txt").write_text("\n".join(packages.values()))
        listed = [f"--requirements={file}" for file in files]
        yield _uv_install(folder, f"--overrides={overrides.as_uri()}", *listed, *_arguments(lines))


def _uv_install(folder: Path, *arguments: str) -> Command:
    return [*_UV, "pip", "install", "--python", python_in(folder), *arguments]


def _python_for(files: list[Path]) -> str:
    """Ours if the env allows it. Otherwise uv finds or fetches one."""
    for file in files:
        if file.name in (LOCK, PROJECT):
            table = _read_toml(file)
            wanted = str(table.get("project", table).get("requires-python", ""))
            try:
                if platform.python_version() not in SpecifierSet(wanted):
                    return wanted
            except InvalidSpecifier:
                raise UsageError(f"{file}: requires-python is not a range of versions: {wanted!r}") from None
    return sys.executable


def _read_toml(file: Path) -> Json:
    try:
        return tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file}: not valid TOML: {error}") from None


def _lists_packages(project: Path) -> bool:
    """Many a pyproject.toml holds only the settings of tools."""
    try:
        table = _read_toml(project)
    except UsageError:
        return False
    about, poetry = table.get("project", {}), table.get("tool", {}).get("poetry", {})
    return bool(
        about.get("dependencies") or "dependencies" in about.get("dynamic", ()) or poetry.get("dependencies")
    )


def _imports_openenv(folder: Path) -> bool:
    """A plain FastAPI app does not, and OpenEnv's own requirements would move its pins."""
    return any(map(_IMPORTS_OPENENV.search, sources_in(folder)))


def _has_openenv(folder: Path) -> bool:
    """By its distribution, since an editable one has no folder. Below 0.2, `openenv` is another project."""
    installed = [path.name for path in folder.glob("lib/*/site-packages/openenv*.dist-info")]
    return any(re.match(r"openenv_core-\d|openenv-(?!0\.[01]\.)\d", name) for name in installed)

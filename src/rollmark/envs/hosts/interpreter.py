"""A virtual environment for a spec's `requirements`, built once per machine."""

import hashlib
import os
import shlex
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from rollmark.envs.spec import EnvSpec
from rollmark.errors import UsageError
from rollmark.files.home import state_dir
from rollmark.system.venvs import Command, build_once, pip_install


def interpreter_for(spec: EnvSpec) -> str:
    if not spec.requirements:
        return sys.executable
    # As in a requirements file, a line is one requirement or an option such as `-r FILE`.
    arguments = [
        part for line in spec.requirements for part in (shlex.split(line) if line[:1] == "-" else [line])
    ]
    files = [(spec.folder / part).read_bytes() for part in arguments if os.path.isfile(spec.folder / part)]
    local = [spec.path for part in arguments if part.startswith(".")]
    key = hashlib.sha256(repr((sys.version, arguments, files, local)).encode()).hexdigest()[:16]
    folder = state_dir().absolute() / "interpreters" / key
    what = f"the requirements of {spec.name}"
    return str(build_once(folder, what, _steps(folder, arguments), UsageError, spec.folder))


def _steps(folder: Path, arguments: list[str]) -> Iterator[Command]:
    yield [sys.executable, "-Im", "venv", folder]
    yield pip_install(folder, *arguments)
    # openenv-core, the old name, brings the same module; the two must never meet.
    if not any(folder.glob("lib/*/site-packages/openenv")):
        yield pip_install(folder, f"openenv=={version('openenv')}")
    yield pip_install(folder, "uvicorn", "websockets")

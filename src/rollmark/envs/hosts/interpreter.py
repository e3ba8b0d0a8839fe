"""A virtual environment for a spec's `requirements`, built once per machine."""

import hashlib
import os
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, UsageError
from rollmark.files.home import state_dir
from rollmark.files.logs import last_lines

INSTALL_TIMEOUT = 1800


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
    home = state_dir() / "interpreters"
    home.mkdir(parents=True, exist_ok=True)
    python, finished = home / key / "bin" / "python", home / key / "finished"
    with FileLock(home / f"{key}.lock"):
        if not finished.exists():
            print(f"Installing the requirements of {spec.name}, once", file=sys.stderr)
            _run(spec, sys.executable, "-m", "venv", "--clear", home / key)
            _install(spec, python, *arguments)
            # openenv-core, the old name, brings the same module; the two must never meet.
            if not any((home / key).glob("lib/*/site-packages/openenv")):
                _install(spec, python, f"openenv=={version('openenv')}")
            _install(spec, python, "uvicorn", "websockets")
            finished.touch()
    return str(python)


def _install(spec: EnvSpec, python: Path, *arguments: str) -> None:
    _run(spec, python, "-m", "pip", "install", "--no-compile", "--disable-pip-version-check", *arguments)


def _run(spec: EnvSpec, *command: str | Path) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        done = subprocess.run(
            command, cwd=spec.folder, env=variables, capture_output=True, text=True, timeout=INSTALL_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise InfraError(f"{spec.name}: installing its requirements took over {INSTALL_TIMEOUT} s") from None
    if done.returncode:
        said = last_lines(done.stderr or done.stdout, 8)
        kind = InfraError if "NewConnectionError" in done.stderr else UsageError
        raise kind(f"{spec.name}: its requirements cannot be installed:\n{said}")

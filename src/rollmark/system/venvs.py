"""Virtual environments that are built once on a machine, by whichever process comes first."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from rollmark.errors import InfraError, RollmarkError
from rollmark.files.logs import last_lines

Command = list[str | Path]

INSTALL_TIMEOUT = 1800
_FINISHED = "installed"  # the file that marks a whole one
_NO_NETWORK = ("NewConnectionError", "error sending request", "Could not resolve host")  # pip, uv, git


def python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def pip_install(folder: Path, *arguments: str) -> Command:
    # Most of what it installs is never imported, so compiling it all would be wasted.
    options = ["--no-compile", "--disable-pip-version-check"]
    return [python_in(folder), "-Im", "pip", "install", *options, *arguments]


def build_once(
    folder: Path, what: str, steps: Iterable[Command], failure: type[RollmarkError], cwd: Path | None = None
) -> Path:
    """Returns its Python. A step that fails raises `failure`, unless the disk or the network is to blame."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not (python_in(folder).exists() and (folder / _FINISHED).exists()):
                print(f"Installing {what} in {folder}, once.", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
                for step in steps:
                    subprocess.run(
                        step, cwd=cwd, env=variables, capture_output=True, check=True, timeout=INSTALL_TIMEOUT
                    )
                (folder / _FINISHED).touch()
    except subprocess.CalledProcessError as error:
        said = (error.stderr or error.stdout).decode(errors="replace")
        kind = InfraError if any(sign in said for sign in _NO_NETWORK) else failure
        raise kind(f"{what} cannot be installed:\n{last_lines(said, 10)}") from None
    except subprocess.TimeoutExpired:
        raise InfraError(f"installing {what} took over {INSTALL_TIMEOUT} s") from None
    except OSError as error:
        raise InfraError(f"cannot install {what} in {folder}: {error}; ROLLMARK_HOME moves it") from None
    return python_in(folder)

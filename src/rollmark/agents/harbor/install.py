"""Harbor's own Python environment. It needs Python 3.12, and its dependencies conflict with OpenEnv's."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rollmark.errors import InfraError, UsageError
from rollmark.system.venvs import Command, build_once, pip_install, python_in

HARBOR_VERSION = "0.25.0"
REQUIREMENTS = [f"harbor=={HARBOR_VERSION}", "psutil"]
PYTHON_VARIABLE = "ROLLMARK_HARBOR_PYTHON"


def harbor_python(cache: Path | None = None) -> Path:
    """An interpreter that has Harbor. The first call on a machine installs it."""
    if chosen := os.environ.get(PYTHON_VARIABLE):
        if not (found := shutil.which(chosen)):
            raise UsageError(f"{PYTHON_VARIABLE} is {chosen!r}, which is not a program")
        return Path(found).absolute()
    folder = (cache or _user_cache()).absolute() / f"harbor-{HARBOR_VERSION}"
    return build_once(folder, f"Harbor {HARBOR_VERSION}", _steps(folder), InfraError)


def _user_cache() -> Path:
    if home := os.environ.get("ROLLMARK_HOME"):
        return Path(home)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rollmark")


def _steps(folder: Path) -> Iterator[Command]:
    base = next(filter(_is_new_enough, _interpreters()), None)
    if uv := shutil.which("uv"):
        yield [uv, "venv", "--no-project", "--python", base or "3.12", folder]
        yield [uv, "pip", "install", "--python", python_in(folder), *REQUIREMENTS]
    elif base:
        yield [base, "-Im", "venv", folder]
        yield pip_install(folder, *REQUIREMENTS)
    else:
        raise UsageError(
            "Harbor needs Python 3.12 or later and none was found: install python3.12, or run "
            f"`pip install uv`, or set {PYTHON_VARIABLE} to a Python that has {' and '.join(REQUIREMENTS)}"
        )


def _interpreters() -> Iterator[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield sys.executable
    for version in ("3.12", "3.13"):
        yield f"python{version}"
        yield from map(str, sorted(pyenv.glob(f"versions/{version}.*/bin/python")))


def _is_new_enough(python: str) -> bool:
    """Found by running it, since a pyenv shim is on the path even when it leads nowhere."""
    question = "import sys; sys.exit(sys.version_info < (3, 12))"
    try:
        return subprocess.run([python, "-I", "-c", question], capture_output=True).returncode == 0
    except OSError:
        return False

"""Harbor's own Python environment. It needs Python 3.12, and its dependencies conflict with OpenEnv's."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import last_lines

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
    python, finished = folder / "bin" / "python", folder / "installed"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not (finished.exists() and python.exists()):
                print(f"Installing Harbor {HARBOR_VERSION} in {folder}, once.", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                _install(folder, python)
                finished.touch()
    except OSError as error:
        raise InfraError(f"cannot install Harbor in {folder}: {error}; ROLLMARK_HOME moves it") from None
    return python


def _user_cache() -> Path:
    if home := os.environ.get("ROLLMARK_HOME"):
        return Path(home)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rollmark")


def _install(folder: Path, python: Path) -> None:
    base = next(filter(_is_new_enough, _interpreters()), None)
    if uv := shutil.which("uv"):
        _run(uv, "venv", "--no-project", "--python", base or "3.12", folder)
        _run(uv, "pip", "install", "--python", python, *REQUIREMENTS)
    elif base:
        _run(base, "-I", "-m", "venv", folder)
        # Most of what it installs is never imported, so compiling it all would be wasted.
        _run(python, "-I", "-m", "pip", "install", "--no-compile", *REQUIREMENTS)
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


def _run(*command: str | Path) -> None:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        ending = last_lines(done.stdout, 10)
        raise InfraError(f"installing Harbor failed at `{' '.join(map(str, command))}`:\n{ending}")

"""Finds out whether a run reached into the checkout, where it would meet another revision's code.

Linux reports each read of a file there, whichever process makes it and however it came by the path. It does
not see reads from other machines, so for those `place_naming` looks for the path in the test's own text.
"""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from string import Template

from inotify_simple import INotify, flags

import rollmark
from rollmark.errors import InfraError
from rollmark.files.home import state_dir
from rollmark.suite.plan import PlannedTest

MAX_SCANNED_BYTES = 2**20
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".yaml", ".yml", ".toml", ".json", "")


class CheckoutWatch:
    def __init__(self, checkout: Path, not_code: Collection[Path]) -> None:
        self._checkout = checkout
        self._folders: dict[int, Path] = {}  # by watch descriptor
        try:
            self._inotify = INotify()
            for folder in _code_folders(checkout, not_code):
                with suppress(FileNotFoundError, PermissionError):
                    events = flags.ACCESS | flags.CLOSE_NOWRITE | flags.MODIFY
                    self._folders[self._inotify.add_watch(folder, events)] = folder
        except OSError as error:
            raise InfraError(
                f"cannot watch {checkout} for runs that reach into it: {error.strerror}",
                "raise fs.inotify.max_user_watches and max_user_instances with sysctl",
            ) from error

    def files_read(self) -> list[str]:
        """Since the last call. A file that was also written is a run's own state, or is being edited."""
        read, written = set[str](), set[str]()
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW:
                read.add("more files than can be listed")
            elif event.name and not event.mask & flags.ISDIR and not event.name.startswith(".git"):
                name = str((self._folders[event.wd] / event.name).relative_to(self._checkout))
                if event.mask & flags.MODIFY:
                    written.add(name)
                else:
                    read.add(name)
        return sorted(read - written)

    def close(self) -> None:
        self._inotify.close()


def place_naming(checkout: Path, test: PlannedTest) -> str | None:
    """Where a test names the checkout by its full path, also through a variable."""
    texts = {"its script": f"{test.command} {test.prepare}", "a variable": str(test.software.env_vars)}
    for path in test.working_dir.rglob("*"):
        name = str(path.relative_to(test.working_dir))
        # No test reads what is in a hidden folder, such as the workflows that name `$GITHUB_WORKSPACE`.
        is_script = path.suffix in _SCRIPT_SUFFIXES and not name.startswith(".") and path.is_file()
        if is_script and path.stat().st_size <= MAX_SCANNED_BYTES:
            texts[name] = path.read_text(errors="replace")
    # The job has a folder of its own, but may have the runner's other variables.
    variables = {**os.environ, **test.software.env_vars, "PWD": "."}
    pattern = re.compile(rf"(?<![\w./-]){re.escape(str(checkout))}(?![\w.-])(?!/\.?venv/)")
    for place, text in texts.items():
        if pattern.search(Template(text).safe_substitute(variables).replace("~/", f"{Path.home()}/")):
            return place
    return None


def _code_folders(checkout: Path, not_code: Collection[Path]) -> Iterator[Path]:
    """Ignored folders too, since what was built from the checkout is its code as well."""
    shared = (*not_code, state_dir(), Path(sys.prefix), Path(rollmark.__file__).parent)
    left_out = {path.resolve() for path in shared}
    for folder, inner, _ in os.walk(checkout):
        yield Path(folder)
        inner[:] = [
            name
            for name in inner
            if Path(folder, name) not in left_out
            and not name.endswith((".git", ".egg-info", ".dist-info"))
            and not os.path.exists(Path(folder, name, "pyvenv.cfg"))
        ]

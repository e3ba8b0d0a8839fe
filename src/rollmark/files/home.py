"""Where things are on this machine."""

import os
from pathlib import Path


def found_here(path: str, named_in: str) -> str:
    """A node that lacks a path has the same place in its copy of the working folder, `named_in`."""
    return path if os.path.exists(path) else os.path.realpath(os.path.relpath(path, named_in))


def state_dir() -> Path:
    """For what outlives a command and belongs to no project."""
    if home := os.environ.get("ROLLMARK_HOME"):
        return Path(home)
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "rollmark")

"""Calls to git."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from rollmark.errors import UsageError


class GitError(UsageError):
    """Git refused, is missing, or did not answer."""


def git(folder: Path, *arguments: str, env: Mapping[str, str] = {}, timeout: float = 600) -> str:
    """What it prints. It never waits for a password, and never writes the checkout's index on its own."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0", **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # Ctrl-C is the command's to handle
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git could not be run in {folder}: {error}") from None
    if done.returncode:
        raise GitError(f"git, in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).strip()

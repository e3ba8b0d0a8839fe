"""Calls to git."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from rollmark.errors import UsageError

UNSHALLOW = "run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 2147483647`"


class GitError(UsageError):
    """Git refused, is missing, or did not answer."""


def git(folder: Path, *arguments: str, env: Mapping[str, str] = {}, timeout: float = 600) -> str:
    """What it prints. It never waits for a password, and never writes the checkout's index on its own."""
    return os.fsdecode(git_output(folder, *arguments, env=env, timeout=timeout)).strip()


def git_output(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] = {},
    stdin: bytes | IO[bytes] = b"",
    timeout: float = 600,
) -> bytes:
    """As `git`, byte for byte."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0", **env},
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # Ctrl-C is the command's to handle
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git, in {folder}: it did not finish in {timeout:g} s") from None
    except OSError as error:
        raise GitError(f"git could not be run in {folder}: {error}") from None
    if done.returncode:
        raise GitError(f"git, in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def subject_of(folder: Path, commit: str) -> str:
    """The first line of its message."""
    return git(folder, "log", "-1", "--no-show-signature", "--format=%s", "--end-of-options", commit, "--")


def is_shallow(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository", timeout=60) == "true"


def without_credentials(text: str) -> str:
    """Each URL in it loses its password and query. Over HTTP a user's name may be a token, and goes too."""
    text = re.sub(r"(?i)(https?://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1@", text)
    return re.sub(r"(://[^\s?']*)\?[^\s']*", r"\1", text)

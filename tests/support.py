"""Helpers that tests of several packages share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
ROLLMARK = [sys.executable, "-m", "rollmark"]
KEY = "sk-the-users-own-key"  # in the environment of the shared cluster


def rollmark(*arguments, cwd=None, env=None, timeout=300):
    """Run the command as a user does."""
    return subprocess.run(
        [*ROLLMARK, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )


def rollmark_json(*arguments, exit_code=0, **options):
    done = rollmark(*arguments, "--json", **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return json.loads(done.stdout)


def wait_until(condition, seconds, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)
    return value


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files, message="change"):
    """Writes the files, or removes those that are None, in a repository that is made if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink() if text is None else (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def bare_repository(folder):
    """Set up as GitHub's are: it serves partial clones."""
    git(folder.parent, "init", "--bare", "--initial-branch=main", folder)
    git(folder, "config", "uploadpack.allowFilter", "true")
    return folder

"""Which repository and branch `git:REMOTE#BRANCH` means, and how the current checkout reaches it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rollmark.errors import UsageError
from rollmark.system.git import GitError, git, without_credentials

DEFAULT_BRANCH = "rollmark-history"
NAME = "rollmark-store"  # of the remote, in our own clone

_ACCESS_SETTING = re.compile(r"(http|credential|url|ssh)\.|core\.(sshcommand|askpass|gitproxy)$")


@dataclass(frozen=True)
class Remote:
    address: str  # its URL, without credentials
    branch: str
    settings: list[tuple[str, str]] = field(repr=False)  # git config, which may hold credentials

    def variables(self) -> dict[str, str]:
        """The settings as git reads them from the environment, so that no file or command line holds them."""
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {"GIT_CONFIG_COUNT": str(first + len(self.settings))}
        for number, (key, value) in enumerate(self.settings, first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return variables


def find_remote(location: str) -> Remote:
    """Asks no server. Raises UsageError."""
    place = location if location.startswith("git://") else location.removeprefix("git:")
    name, has_branch, branch = place.partition("#")
    if without_credentials(place) != place:
        # A store's location is repeated in messages, on the dashboard and in the commands that they suggest.
        raise UsageError(
            "a git store's URL cannot hold credentials; give git a credential helper, "
            "or add the URL as a remote and write git:NAME"
        )
    branch = branch if has_branch else DEFAULT_BRANCH
    settings = _access_settings()
    try:
        git(Path(), "check-ref-format", f"refs/heads/{branch}")
    except GitError:
        raise UsageError(f"the store {location}: {branch!r} cannot be the name of a branch") from None
    url, push_url = _urls(name, location)
    settings += [(f"remote.{NAME}.url", url), (f"remote.{NAME}.pushurl", push_url)]
    return Remote(without_credentials(url), branch, settings)


def _urls(name: str, location: str) -> tuple[str, str]:
    """To fetch from, and to push to."""
    with suppress(GitError):
        url, push_url = (git(Path(), "remote", "get-url", *flag, "--", name) for flag in ([], ["--push"]))
        top = Path(git(Path(), "rev-parse", "--show-cdup"))
        return _absolute(url, top), _absolute(push_url, top)
    if not re.search("[:/]", name) and not (name and os.path.isdir(name)):
        raise UsageError(
            f"the store {location}: {Path.cwd()} is not in a checkout that has a remote named {name!r}; "
            "write git:REMOTE, git:URL or git:PATH"
        )
    return _absolute(name, Path()), _absolute(name, Path())


def _absolute(url: str, base: Path) -> str:
    is_path = ":" not in url.partition("/")[0]
    return os.path.abspath(base / os.path.expanduser(url)) if is_path else url


def _access_settings() -> list[tuple[str, str]]:
    """The checkout's own, such as the header that actions/checkout leaves. Git finds the user's by itself."""
    words = git(Path(), "config", "--list", "--null", "--show-scope").split("\0")
    settings = []
    for scope, setting in zip(words[::2], words[1::2], strict=False):
        key, has_value, value = setting.partition("\n")
        if scope in ("local", "worktree") and _ACCESS_SETTING.match(key):
            settings.append((key, value if has_value else "true"))
    return settings

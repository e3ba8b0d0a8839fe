"""Where the written workflows can get this Rollmark."""

import importlib.metadata
import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rollmark.system.git import GitError, git, without_credentials


def own_source() -> str:
    """Where pip got Rollmark, if a CI runner can get it there too. Its bare name would fetch a stranger's."""
    try:
        origin = json.loads(importlib.metadata.distribution("rollmark").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        return ""
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    if "dir_info" in origin:
        return _source_of_clone(Path(unquote(urlsplit(url).path)))
    if not url.startswith("https:"):
        return ""
    return f"{vcs['vcs']}+{without_credentials(url)}@{vcs['commit_id']}" if vcs else without_credentials(url)


def _source_of_clone(folder: Path) -> str:
    """Its commit, if that is on an HTTPS remote."""
    with suppress(GitError):
        url = without_credentials(git(folder, "remote", "get-url", "origin"))
        is_pushed = git(folder, "for-each-ref", "--contains", "HEAD", "refs/remotes/origin")
        if url.startswith("https:") and is_pushed and (folder / ".git").exists():
            return f"git+{url}@{git(folder, 'rev-parse', 'HEAD')}"
    return ""

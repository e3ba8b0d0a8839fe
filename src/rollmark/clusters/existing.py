"""Somebody else's cluster, known by the URL of its Ray dashboard. We never start or end it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

from rollmark.clusters.backend import Backend, Capabilities, Cluster, Endpoint
from rollmark.clusters.ray_api import without_credentials
from rollmark.errors import UsageError
from rollmark.files.text import read_text

CLIENT_PORT = 10001


def cluster_at(url: str) -> Cluster:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("--on takes the URL of a Ray dashboard, such as http://head:8265")
    return Cluster(without_credentials(url), ExistingBackend.kind, details={"url": url}, token=_token())


class ExistingBackend(Backend):
    """It has no entry point, since `--on` takes a URL in place of its name."""

    kind = "existing"
    capabilities = Capabilities(installs_software=False)

    @contextmanager
    def connect(self, cluster: Cluster) -> Iterator[Endpoint]:
        url = cluster.details["url"]
        client_address = os.environ.get("RAY_ADDRESS", "")
        if not client_address.startswith("ray://"):
            client_address = f"ray://{urlsplit(url).hostname}:{CLIENT_PORT}"
        try:
            headers = dict(json.loads(os.environ.get("RAY_JOB_HEADERS", "{}")))
        except (TypeError, ValueError):
            raise UsageError("RAY_JOB_HEADERS must be a JSON object of HTTP headers") from None
        yield Endpoint(url, cluster.token, client_address, headers)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError("a cluster that is given by URL is neither launched nor ended")

    render = up = keep = down = find = _refuse


def _token() -> str | None:
    """From where Ray's own tools take it."""
    token = os.environ.get("RAY_AUTH_TOKEN", "")
    default_file = Path.home() / ".ray" / "auth_token"
    if not token and (path := os.environ.get("RAY_AUTH_TOKEN_PATH")):
        token = read_text(Path(path))
    elif not token and os.environ.get("RAY_AUTH_MODE") == "token" and default_file.exists():
        token = read_text(default_file)
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise UsageError("the Ray token must be one line of ASCII text")
    return token or None

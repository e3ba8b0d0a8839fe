"""What a gateway is started with, and its fixed limits."""

import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

from rollmark.errors import UsageError

TOKEN_VARIABLE = "ROLLMARK_SERVE_TOKEN"
MIN_TOKEN_LENGTH = 16
MIN_QUEUE = 1024  # clients that may wait; as many as there are sessions, if those are more
HTTP_REQUESTS = 32  # that the env answers at once; the others queue
MAX_UNANSWERED = 64  # messages that one client may send ahead


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    sessions: int = 64
    processes: int | None = None  # for an env whose sessions may share one
    queue_seconds: float = 45  # the stock client waits 60 for a reply
    idle_seconds: float = 3600
    drain_seconds: float = 30
    rate: int = 10_000  # messages a second, of one session
    out: Path | None = None
    token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        is_plain = self.token.isascii() and self.token.isprintable()
        if self.token and (len(self.token) < MIN_TOKEN_LENGTH or not is_plain):
            raise UsageError(f"{TOKEN_VARIABLE} must be one line of {MIN_TOKEN_LENGTH} or more ASCII signs")
        if not (self.token or is_loopback(self.host)):
            raise UsageError(
                f"--host {self.host} lets other machines run the env, so it needs a token. Set "
                f"{TOKEN_VARIABLE}, and have clients send the header `Authorization: Bearer TOKEN`"
            )

    @property
    def queue(self) -> int:
        return max(MIN_QUEUE, self.sessions)


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"

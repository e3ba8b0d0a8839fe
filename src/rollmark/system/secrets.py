"""Keeps the values of secret variables out of logs, results and artifacts, and from code that is not ours."""

import re
from collections.abc import Mapping

MASK = b"[redacted]"
MIN_SECRET_LENGTH = 8  # masking a shorter value would garble ordinary text
MIN_KEY_LENGTH = 6  # for a value that is known to be a key, and may still be a placeholder such as "x"
_WORDS = "TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|WEBHOOK|(API|ACCESS|PRIVATE|ADMIN)_?KEY"
_SECRET_NAME = re.compile(f"(^|_)({_WORDS})(_|$)", re.I)
_MAY_BE_SECRET = re.compile(f"{_WORDS}|(^|_)KEY(_|$)", re.I)
_NAMES_A_PLACE = re.compile(r"_(PATH|FILE|DIR)$", re.I)


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """Wider than what is masked: withholding one variable too many garbles nothing."""
    return {name: value for name, value in variables.items() if not _MAY_BE_SECRET.search(name)}


def redact(text: str, key: str | None) -> str:
    """For the errors of a service that may repeat the key that it was sent."""
    return text.replace(key, "[key]") if key and len(key) >= MIN_KEY_LENGTH else text


class Redactor:
    """Masks a stream. A secret may be cut between two chunks."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        values = {
            value.encode(errors="surrogateescape")
            for name, value in variables.items()
            if _SECRET_NAME.search(name)
            and not _NAMES_A_PLACE.search(name)
            and len(value) >= MIN_SECRET_LENGTH
        }
        self._secrets = sorted(values, key=len, reverse=True)
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, MASK)
        return data

    def text(self, text: str) -> str:
        return self.whole(text.encode(errors="replace")).decode(errors="replace")

    def feed(self, chunk: bytes) -> bytes:
        """Holds back an end that may be the start of a secret. An empty chunk ends the stream."""
        data = self.whole(self._held + chunk)
        held = max((_overlap(data, secret) for secret in self._secrets), default=0) if chunk else 0
        self._held = data[len(data) - held :]
        return data[: len(data) - held]


def _overlap(data: bytes, secret: bytes) -> int:
    return next((size for size in range(len(secret) - 1, 0, -1) if data.endswith(secret[:size])), 0)

"""The headers sent to a URL. A spec holds the names of variables, and only this module reads their values."""

import os
import re
from collections.abc import Mapping

from rollmark.errors import UsageError
from rollmark.system.secrets import MIN_SECRET_LENGTH, NAMES_VARIABLE, Redactor

SPACE_TOKEN = "HF_TOKEN"
# The Spaces proxy strips this header. It would pass `Authorization` on to the app, which may be a stranger's.
SPACE_HEADER = "X-HF-Authorization"

_VARIABLE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", re.ASCII)
_HEADER_NAME = re.compile(r"[\w!#%&'*+.^`|~-]+", re.ASCII)
_CREDENTIAL = re.compile("auth|cookie|token|secret|password|credential|key", re.I)


def checked_headers(headers: object) -> object:
    """No message quotes what was written, which may be a token."""
    if not isinstance(headers, Mapping) or any(isinstance(value, list | dict) for value in headers.values()):
        raise ValueError("write a mapping, as in `headers: {Authorization: Bearer $MY_TOKEN}`")
    for name, value in ((str(name), str(value)) for name, value in headers.items()):
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError("a header's name is one word, as in `Authorization: Bearer $MY_TOKEN`")
        if _CREDENTIAL.search(name) and not _VARIABLE.search(value):
            raise ValueError(
                f"a spec is copied to clusters and into checkpoints, so put the secret of {name} in a "
                "variable, and write $NAME in its place"
            )
    return headers


class Headers:
    """A spec's headers. A Space also gets HF_TOKEN, if that is set and the spec brings no other."""

    def __init__(self, written: Mapping[str, str], *, for_space: bool) -> None:
        self._written = dict(written)
        has_own = SPACE_HEADER.lower() in map(str.lower, written)
        if for_space and not has_own and _value_of(SPACE_TOKEN):
            self._written[SPACE_HEADER] = f"Bearer ${SPACE_TOKEN}"
        found = (match for value in self._written.values() for match in _VARIABLE.finditer(value))
        self.variables = sorted({match[1] or match[2] for match in found})

    def filled_in(self) -> dict[str, str]:
        if unset := [name for name in self.variables if not _value_of(name)]:
            raise UsageError(
                f"the spec's headers need {' and '.join(unset)}, which is empty or not set on this machine"
            )
        filled = {
            name: _VARIABLE.sub(lambda match: _value_of(match[1] or match[2]), value).strip()
            for name, value in self._written.items()
        }
        for name, value in filled.items():
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"the header {name} holds a line break or a character outside ASCII")
        return filled

    def values(self) -> dict[str, str]:
        """Of the variables that are set here."""
        return {name: value for name in self.variables if (value := _value_of(name))}

    def secrets(self) -> dict[str, str]:
        """Its variables, declared as secrets whatever they are called."""
        secrets = {name: value for name, value in self.values().items() if len(value) >= MIN_SECRET_LENGTH}
        return {**secrets, NAMES_VARIABLE: ",".join(secrets)}

    def redactor(self) -> Redactor:
        return Redactor(self.secrets())


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip()  # a token read from a file often ends in a line break

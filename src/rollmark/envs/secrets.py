"""The secrets that come with an env: from its spec, and from the `.env` files that it may load."""

import re
from contextlib import suppress

from dotenv import dotenv_values

from rollmark.envs.headers import Headers
from rollmark.envs.spec import EnvSpec
from rollmark.system.secrets import remember

# Narrower than for variables, since a task's `secret` or `password` may be the puzzle itself.
_NAMES_A_KEY = re.compile(r"(api_?key|(access|auth|hf)_token)$", re.I)


def remember_secrets_of(spec: EnvSpec) -> None:
    remember(spec.variables())
    remember(Headers(spec.headers, for_space=False).secrets())
    for arguments in (spec.kwargs, *spec.tasks):
        remember({name: str(value) for name, value in arguments.items() if _NAMES_A_KEY.search(name)})
    if spec.path:
        for folder in (spec.folder / "server", spec.folder, *spec.folder.parents):  # as `load_dotenv` looks
            with suppress(OSError, UnicodeError):
                remember({name: value for name, value in dotenv_values(folder / ".env").items() if value})

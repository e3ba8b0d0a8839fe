"""Keeps an embedded env's environment variables from the program that plays it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rollmark.envs.spec import EnvSpec
from rollmark.system.overrides import overridden

_set_by_import: dict[str, dict[str, str]] = {}  # an app is imported only once


class OwnVariables:
    """The spec's `env_vars`, and those that the env sets as it starts, as `load_dotenv` does."""

    def __init__(self, spec: EnvSpec) -> None:
        self._source = repr((spec.path, spec.gym, spec.env_vars))
        self.values: dict[str, str] = {}

    @contextmanager
    def learned(self) -> Iterator[None]:
        """Notes what the block sets, and undoes it."""
        before = dict(os.environ)
        with overridden(os.environ, {}):
            try:
                yield
            finally:
                changed = dict(os.environ.items() - before.items())
                self.values = _set_by_import.setdefault(self._source, changed) | changed

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Unlike `overridden` it copies no more than it sets, since it surrounds every step."""
        before = {name: os.environ.get(name) for name in self.values}
        os.environ.update(self.values)
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value

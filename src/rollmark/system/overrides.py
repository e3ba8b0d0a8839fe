"""Temporary values for settings that a library takes only from variables or from its own globals."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(settings: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    """`settings` is `os.environ` or `vars(module)`. What the block itself changes there is undone too."""
    before = dict(settings)
    try:
        settings.update(values)
        yield
    finally:
        for name in settings.keys() - before.keys():
            del settings[name]
        settings.update(before)

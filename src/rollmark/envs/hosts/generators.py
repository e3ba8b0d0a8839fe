"""Notices an embedded env that seeds a global random generator, which it would share with the policy.

Comparing the generators' states would cost more than a quick step, and could not tell the env's thread from
a policy's. So the functions that seed them are wrapped.
"""

import random
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import numpy.random

# By module: the functions that seed its generator, and the two that get and set its state.
_GENERATORS = {
    random.__name__: (("seed", "setstate"), "getstate", "setstate"),
    numpy.random.__name__: (("seed", "set_state"), "get_state", "set_state"),
    "torch": (("manual_seed", "set_rng_state"), "get_rng_state", "set_rng_state"),
}

Seedings = dict[str, Callable[[], None]]  # by module, what puts its generator back as it was
seedings: ContextVar[Seedings | None] = ContextVar("seedings", default=None)  # set while an env's code runs

_wrapping = threading.Lock()
_wrapped: set[str] = set()


def watch_generators() -> None:
    """Those whose modules are imported by now."""
    with _wrapping:
        for name, (seeders, getter, setter) in _GENERATORS.items():
            module = sys.modules.get(name)
            if name not in _wrapped and hasattr(module, setter):
                _wrapped.add(name)
                get_state, set_state = getattr(module, getter), getattr(module, setter)
                for seeder in seeders:
                    _wrap(module, seeder, get_state, set_state)


def describe(seen: Seedings) -> str:
    return (
        f"it seeds the global generator of {' and '.join(seen)}, which it would share with the policy. "
        "Give it a generator of its own, such as `random.Random(seed)`"
    )


def undo(seen: Seedings) -> None:
    for restore in seen.values():
        restore()
    seen.clear()


def _wrap(module: Any, name: str, get_state: Callable[[], Any], set_state: Callable[[Any], None]) -> None:
    original = getattr(module, name)

    @wraps(original)
    def seed(*arguments: Any, **keywords: Any) -> Any:
        seen = seedings.get()
        if seen is not None and module.__name__ not in seen:
            seen[module.__name__] = partial(set_state, get_state())
        return original(*arguments, **keywords)

    seed.__module__, seed.__qualname__ = module.__name__, name  # so that it is pickled by name
    setattr(module, name, seed)

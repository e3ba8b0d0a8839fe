"""The only module that uses OpenEnv's private names. An app has no public handle on its env class."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AppParts:
    factory: Callable[[], Any]
    action_class: Any
    observation_class: Any
    concurrent: bool


def take_apart(app: Any) -> AppParts | None:
    """None if `/ws` is not OpenEnv's own endpoint."""
    from openenv.core.env_server import HTTPEnvServer

    route = next((route for route in getattr(app, "routes", []) if getattr(route, "path", "") == "/ws"), None)
    for cell in getattr(getattr(route, "endpoint", None), "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            if isinstance(server := cell.cell_contents, HTTPEnvServer):
                factory = server._env_factory
                declared = getattr(factory, "func", factory)
                concurrent = server.max_concurrent_envs > 1 or (
                    inspect.isclass(declared) and getattr(declared, "SUPPORTS_CONCURRENT_SESSIONS", False)
                )
                return AppParts(factory, server.action_cls, server.observation_cls, concurrent)
    return None

"""The only module that uses OpenEnv's and FastAPI's private names: an app has no public handle on its env."""

import inspect
import sys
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
    single_threaded: bool = False  # whether all its sessions must share one thread


def take_apart(app: Any) -> AppParts | None:
    """None if `/ws` is not OpenEnv's own endpoint."""
    if (server := _server_of(app)) is None:
        return None
    factory = server._env_factory
    declared = getattr(factory, "func", factory)
    concurrent = server._max_concurrent_envs > 1 or (
        inspect.isclass(declared) and getattr(declared, "SUPPORTS_CONCURRENT_SESSIONS", False)
    )
    single_threaded = getattr(server, "_requires_single_thread_executor", False)  # older releases lack it
    return AppParts(factory, server.action_cls, server.observation_cls, concurrent, single_threaded)


def admit_every_session(app: Any) -> None:
    """For a caller that counts the sessions itself."""
    _server_of(app)._max_concurrent_envs = sys.maxsize


def use_session_threads(executor: Callable[[], Any]) -> None:
    """Sessions that start from now on call their env through this, and not a ThreadPoolExecutor."""
    from openenv.core.env_server import http_server

    stock = http_server.ThreadPoolExecutor
    http_server.ThreadPoolExecutor = lambda max_workers: (
        executor() if max_workers == 1 else stock(max_workers)
    )


def _server_of(app: Any) -> Any:
    route = next((route for route in getattr(app, "routes", []) if getattr(route, "path", "") == "/ws"), None)
    if route is None:  # before the import, since a plain app may bring a stand-in for OpenEnv
        return None
    from openenv.core.env_server import HTTPEnvServer

    for cell in getattr(getattr(route, "endpoint", None), "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            if isinstance(server := cell.cell_contents, HTTPEnvServer):
                return server
    return None


def has_own_shutdown(app: Any) -> bool:
    """Whether the app's author gave it a shutdown hook or a lifespan."""
    return any(map(_is_authors, [*getattr(app.router, "on_shutdown", ()), app.router.lifespan_context]))


def _is_authors(hook: Any) -> bool:
    if getattr(hook, "__name__", "") == "merged_lifespan":  # FastAPI makes one for each included router
        return any(map(_is_authors, inspect.getclosurevars(inspect.unwrap(hook)).nonlocals.values()))
    return not getattr(hook, "__module__", "").startswith(("openenv.", "fastapi.", "starlette."))

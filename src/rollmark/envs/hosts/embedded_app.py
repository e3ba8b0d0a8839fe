"""An env's app, imported into this process: once, however many hosts play it."""

import os
import threading
from contextlib import AsyncExitStack, chdir, suppress
from typing import Any

from rollmark.envs.background import LoopTask, LoopThread
from rollmark.envs.hosts import generators
from rollmark.envs.hosts.app_loader import ModuleClash, import_app
from rollmark.envs.hosts.openenv_private import AppParts, has_own_shutdown, take_apart
from rollmark.envs.spec import EnvSpec
from rollmark.system.children import STOP_GRACE
from rollmark.system.notes import note_once

_HTTP_ONLY_MIDDLEWARE = ("BaseHTTPMiddleware", "CORSMiddleware", "GZipMiddleware")

loading = threading.RLock()  # held while the working folder is an env's
_loaded: dict[str, "EmbeddedApp"] = {}
_imported_with: dict[str, dict[str, str]] = {}  # a module reads its variables once
_variables: dict[str, dict[str, str]] = {}


class NotEmbeddable(Exception):
    """The app may still run as a server."""


class Inexact(NotEmbeddable):
    """It would run here, but not as it does on a server."""


class EmbeddedApp:
    """Its start-up hooks run when the first host opens, and its shutdown hooks when the last one closes."""

    def __init__(self, parts: AppParts, asgi: Any = None, folder: str = "") -> None:
        self.parts = parts
        self.loop = LoopThread("rollmark-env", folder)
        self.needs_server = ""  # why no further session may start here
        self.seeds_generator = ""  # the same, but only where a policy may draw from it
        self._asgi, self._folder = asgi, folder
        self._hosts = 0
        self._lifespan: tuple[LoopTask, AsyncExitStack] | None = None
        self._sole_instance = threading.Lock()

    def admit(self) -> bool:
        return self.parts.concurrent or self._sole_instance.acquire(blocking=False)

    def release(self) -> None:
        if not self.parts.concurrent:
            self._sole_instance.release()

    def add_host(self) -> None:
        if self._asgi and self._lifespan is None:
            task, stack = LoopTask(self.loop), AsyncExitStack()
            task.run(stack.enter_async_context(self._asgi.router.lifespan_context(self._asgi)))
            self._lifespan = task, stack
        self._hosts += 1

    def remove_host(self) -> None:
        with loading:
            self._hosts -= 1
            if self._hosts or self._lifespan is None:
                return
            (task, stack), self._lifespan = self._lifespan, None
            with suppress(Exception, SystemExit), chdir(self._folder):  # as a server, which only logs it
                task.run(stack.aclose(), STOP_GRACE)
            task.close()
            if has_own_shutdown(self._asgi):  # it may have closed what the module opened as it was imported
                self.needs_server = "its shutdown hooks have already run in this process"


def say_it_is_served(spec: EnvSpec, reason: object) -> None:
    note_once(f"{spec.name} runs as a server, which is slower: {reason}")


def embed(spec: EnvSpec, shares_generators: bool) -> EmbeddedApp:
    """Raises NotEmbeddable. Otherwise the caller is one of the app's hosts."""
    if spec.requirements:
        raise NotEmbeddable("its spec has requirements, so it needs an interpreter of its own")
    key = repr((spec.path, spec.app, spec.gym, spec.kwargs, spec.gym and spec.mask))
    with loading:
        if _imported_with.setdefault(spec.path or key, spec.env_vars) != spec.env_vars:
            raise NotEmbeddable("this process already holds it with other env_vars")
        if key not in _variables:
            _variables[key] = spec.variables()  # once, since `PATH: $PATH:more` would grow
        os.environ.update(_variables[key])  # each time, since `make_env` takes them out again
        generators.watch_generators()
        seen: generators.Seedings = {}
        watching = generators.seedings.set(seen)
        try:
            app = _started(key, spec)
            if seen:
                app.seeds_generator = generators.describe(seen)
        finally:
            generators.seedings.reset(watching)
            if shares_generators:
                generators.undo(seen)
        if shares_generators and app.seeds_generator:
            app.remove_host()
            raise Inexact(app.seeds_generator)
        return app


def _started(key: str, spec: EnvSpec) -> EmbeddedApp:
    if spec.gym and key not in _loaded:
        from rollmark.envs.hosts.gym_app.app import gym_parts

        _loaded[key] = EmbeddedApp(gym_parts(spec.gym, spec.kwargs, spec.mask))
    try:
        with chdir(spec.folder if spec.path else "."):
            if key not in _loaded:
                _loaded[key] = _import(spec)
            app = _loaded[key]
            if app.needs_server:
                raise Inexact(app.needs_server)
            app.add_host()
            return app
    except NotEmbeddable:
        raise
    except ModuleClash as clash:
        raise NotEmbeddable(str(clash)) from clash
    except (Exception, SystemExit) as error:
        raise NotEmbeddable(f"importing {spec.app} raised {type(error).__name__}: {error}") from error


def _import(spec: EnvSpec) -> EmbeddedApp:
    asgi = import_app(spec.folder, spec.app)
    if (parts := take_apart(asgi)) is None:
        raise NotEmbeddable("it has no /ws that OpenEnv's create_app made")
    for kind in (parts.action_class, parts.observation_class):
        if not hasattr(kind, "model_json_schema"):
            raise NotEmbeddable(f"{kind.__name__} is not the pydantic model that OpenEnv needs")
    app = EmbeddedApp(parts, asgi, str(spec.folder))
    if parts.single_threaded:
        app.needs_server = "its class sets REQUIRES_SINGLE_THREAD_EXECUTOR"
    for middleware in asgi.user_middleware:
        if (name := getattr(middleware.cls, "__name__", "")) not in _HTTP_ONLY_MIDDLEWARE:
            app.needs_server = f"its middleware {name} may change what a socket carries"
    return app

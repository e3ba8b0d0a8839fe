"""The app's own env class in this process: OpenEnv's validation and serialisation, and no socket."""

import inspect
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, chdir, suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from rollmark.envs.actions import MAX_LISTED_ACTIONS
from rollmark.envs.background import run_on_loop
from rollmark.envs.ends import End
from rollmark.envs.exact_json import loads
from rollmark.envs.hosts.app_loader import ModuleClash, import_app
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.openenv_private import AppParts, take_apart
from rollmark.envs.hosts.replies import Replies
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.session import Connection, Fault, Reply, encode, validation_fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.splits import ask_instance

_SAME_AFTER_JSON = (int, type(None))
_MAX_KNOWN_BYTES = 256

_loading = threading.Lock()
_loaded: dict[str, "EmbeddedApp"] = {}
_imported_with: dict[str, dict[str, str]] = {}  # a module reads its variables once
_variables: dict[str, dict[str, str]] = {}


class NotEmbeddable(Exception):
    """The app may still run as a server."""


class EmbeddedHost(EnvHost):
    """A class that is not safe for concurrent sessions gets one here, and servers for the rest."""

    placement = "embedded"

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self.app = _embed(spec)
        self._overflow = ServerHost(spec)

    def schema(self) -> Json:
        return {
            "action": self.app.parts.action_class.model_json_schema(),
            "observation": self.app.parts.observation_class.model_json_schema(),
        }

    def ask_about_tasks(self, method: str, split: str | None = None) -> Any:
        with _loading, chdir(self.spec.folder if self.spec.path else "."):  # its data may lie beside it
            return ask_instance(self.app.parts.factory, method, split)

    def connect(self) -> Connection:
        return EmbeddedConnection(self.app, self.spec) if self.app.admit() else self._overflow.connect()

    def room(self, wanted: int) -> int:
        return wanted if self.app.parts.concurrent and not self.app.needs_its_folder else 1

    def close(self) -> None:
        self._overflow.close()


class EmbeddedApp:
    def __init__(self, parts: AppParts, lifespan: AsyncExitStack) -> None:
        self.parts = parts
        self.replies = Replies()
        self.known_actions: dict[bytes, Json] = {}  # flat ones, so that a shallow copy shares nothing
        self.needs_its_folder = False  # it opened a file by a relative path
        self._lifespan = lifespan  # held for as long as the process, like the app's modules
        self._sole_instance = threading.Lock()

    def parse(self, action: bytes) -> Any:
        """Only parsing is remembered: validators must run each time, and the env may change its action."""
        sent = loads(action)
        has_room = len(self.known_actions) < MAX_LISTED_ACTIONS and len(action) <= _MAX_KNOWN_BYTES
        if has_room and isinstance(sent, dict) and {list, dict}.isdisjoint(map(type, sent.values())):
            self.known_actions[action] = sent.copy()
        return sent

    def admit(self) -> bool:
        return not self.needs_its_folder and (self.parts.concurrent or self._sole_instance.acquire(False))

    def release(self) -> None:
        if not self.parts.concurrent:
            self._sole_instance.release()


def _embed(spec: EnvSpec) -> EmbeddedApp:
    if spec.requirements:
        raise NotEmbeddable("its spec has requirements, so it needs an interpreter of its own")
    key = repr((spec.path, spec.app, spec.gym, spec.kwargs, spec.gym and spec.mask))
    with _loading:
        if _imported_with.setdefault(spec.path or key, spec.env_vars) != spec.env_vars:
            raise NotEmbeddable("this process already holds it with other env_vars")
        if key not in _variables:
            _variables[key] = spec.variables()  # once, since `PATH: $PATH:more` would grow
        os.environ.update(_variables[key])  # each time, since `make_env` takes them out again
        if key not in _loaded:
            _loaded[key] = _load_gym(spec) if spec.gym else _load_folder(spec)
        return _loaded[key]


def _load_gym(spec: EnvSpec) -> EmbeddedApp:
    from rollmark.envs.gym.app import gym_parts

    return EmbeddedApp(gym_parts(str(spec.gym), spec.kwargs, spec.mask), AsyncExitStack())


def _load_folder(spec: EnvSpec) -> EmbeddedApp:
    lifespan = AsyncExitStack()
    try:
        with chdir(folder := spec.folder):
            app = import_app(folder, spec.app)
            if (parts := take_apart(app)) is None:
                raise NotEmbeddable("its /ws is not the one that OpenEnv's create_app makes")
            run_on_loop(lifespan.enter_async_context(app.router.lifespan_context(app)))
    except (NotEmbeddable, ModuleClash) as reason:
        raise NotEmbeddable(str(reason)) from None
    except (Exception, SystemExit) as error:
        raise NotEmbeddable(f"importing {spec.app} raised {type(error).__name__}: {error}") from None
    return EmbeddedApp(parts, lifespan)


class EmbeddedConnection:
    """Does what OpenEnv's `/ws` handler does. It cannot time out by itself, so it shows a deadline."""

    def __init__(self, app: EmbeddedApp, spec: EnvSpec) -> None:
        self.deadline = math.inf
        self.retired = False
        self.app, self._spec = app, spec
        self.validate, self._reply_of = _validator(app.parts.action_class), app.replies.of
        self.timeout, self._reset_timeout = spec.step_timeout, spec.reset_timeout
        self._env: Any = None
        self._contexts = AsyncExitStack()

    def reset(self, arguments: Json) -> Reply:
        try:
            return self._reply_of(self.env_reset(arguments))
        except (Exception, SystemExit) as error:
            raise self.fault(error) from None
        finally:
            self.deadline = math.inf

    def env_reset(self, arguments: Json) -> Any:
        """The env's own observation, or its own error. The deadline stays set."""
        self.deadline = time.monotonic() + self._reset_timeout
        if self._env is None:
            self._create()
        if len(arguments) != 1 or type(arguments.get("seed", "")) not in _SAME_AFTER_JSON:
            arguments = loads(encode(arguments))
        if self._reset_takes is not None:
            arguments = {name: value for name, value in arguments.items() if name in self._reset_takes}
        return self._reset(**arguments)

    def step(self, action: bytes) -> Reply:
        self.deadline = time.monotonic() + self.timeout
        try:
            valid = self._validated(action)
            return self._reply_of(self.env_step(valid))
        except (Exception, SystemExit) as error:
            raise self.fault(error) from None
        finally:
            self.deadline = math.inf

    def close(self) -> None:
        if self.retired:
            return
        self.retired = True
        self.deadline = time.monotonic() + self.timeout
        with suppress(Exception):  # the server ignores a failed close too
            if hasattr(self._env, "mcp_session"):
                run_on_loop(self._contexts.aclose())
            self._env.close()
        self.deadline = math.inf
        self.app.release()

    def _validated(self, action: bytes) -> Any:
        sent = known.copy() if (known := self.app.known_actions.get(action)) else self.app.parse(action)
        try:
            return self.validate(sent)
        except ValidationError as error:
            raise refusal(error, sent) from None

    def _create(self) -> None:
        self._env = env = self.app.parts.factory()
        if callable(getattr(env, "mcp_session", None)):
            run_on_loop(self._contexts.enter_async_context(env.mcp_session()))
        reset = _preferred(env, "reset")
        self._reset, self.env_step = _blocking(reset), _blocking(_preferred(env, "step"))
        parameters = inspect.signature(reset).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._reset_takes = None if takes_any else set(parameters)

    def fault(self, error: BaseException) -> Fault:
        if isinstance(error, Fault):
            return error
        if isinstance(error, ValidationError):
            return validation_fault(error.errors(), None)
        if isinstance(error, FileNotFoundError) and self._spec.path and os.getcwd() != str(self._spec.folder):
            self.app.needs_its_folder = not os.path.isabs(str(error.filename or "/"))
        return Fault(End.ENV_ERROR, f"{type(error).__name__}: {error}")


def refusal(error: ValidationError, action: Any) -> Fault:
    return Fault(End.INVALID_ACTION, validation_fault(error.errors(), action).cause, fatal=False)


def _validator(action_class: Any) -> Callable[[Any], Any]:
    """OpenEnv's own, or for an ordinary class the one call that it comes down to."""
    from openenv.core.env_server import Action, CallToolAction, ListToolsAction, deserialize_action

    takes_tools = action_class in (Action, CallToolAction, ListToolsAction)
    overridden = (
        inspect.getattr_static(action_class, "model_validate") is not vars(BaseModel)["model_validate"]
    )
    if not (takes_tools or overridden) and action_class.__pydantic_complete__:
        return action_class.__pydantic_validator__.validate_python
    return lambda sent: (
        deserialize_action(sent, action_class) if isinstance(sent, dict) else Action.model_validate(sent)
    )


def _preferred(env: Any, name: str) -> Callable[..., Any]:
    """Like the server: the async method if the class overrides it."""
    from openenv.core.env_server import Environment

    method = getattr(type(env), f"{name}_async", None)
    overridden = method not in (None, getattr(Environment, f"{name}_async"))
    return getattr(env, f"{name}_async" if overridden else name)


def _blocking(method: Callable[..., Any]) -> Callable[..., Any]:
    if not inspect.iscoroutinefunction(method):
        return method
    return lambda *arguments, **keywords: run_on_loop(method(*arguments, **keywords))

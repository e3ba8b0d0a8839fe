"""The app's own env class in this process: OpenEnv's validation and serialisation, and no socket.

Wherever that would play otherwise than the app's server does, the session moves to a server.
"""

import ctypes
import inspect
import math
import os
import sys
import threading
import traceback
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import AsyncExitStack, chdir, suppress
from time import monotonic
from typing import Any

from pydantic import ValidationError

from rollmark.envs.background import LoopTask
from rollmark.envs.exact_json import loads
from rollmark.envs.hosts import generators
from rollmark.envs.hosts.embedded_app import embed, loading, say_it_is_served
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.replies import describe_exception, place_in_env, write_observation, write_rest
from rollmark.envs.session import (
    MAX_REPLY_BYTES,
    Connection,
    EmbeddedReply,
    Fault,
    Moved,
    Reply,
    constructor_fault,
    encode,
    env_fault,
    oversized_reply,
    refusal_fault,
    timeout_fault,
    validator_fault,
)
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.splits import ask_instance

_AS_IN_JSON = {float, int, bool, type(None)}


class EmbeddedHost(EnvHost):
    """A class that is not safe for concurrent sessions gets one here, and servers for the rest."""

    placement = "embedded"

    def __init__(self, spec: EnvSpec, shares_generators: bool) -> None:
        """`shares_generators` is whether other code in this process may draw from the global generators."""
        super().__init__(spec)
        self.app, self.shares_generators = embed(spec, shares_generators), shares_generators
        self.factory = self.app.parts.factory
        self.folder = str(spec.folder) if spec.path else ""
        self._servers = ServerHost(spec)
        self._closed = False

    @property
    def needs_server(self) -> str:
        """Why no further session may start in this process, or else nothing."""
        return self.app.needs_server or (self.app.seeds_generator if self.shares_generators else "")

    def schema(self) -> Json:
        return {
            "action": self.app.parts.action_class.model_json_schema(),
            "observation": self.app.parts.observation_class.model_json_schema(),
        }

    def ask_about_tasks(self, method: str, split: str | None = None) -> Any:
        with loading, chdir(self.folder or "."):  # its data may lie beside it
            return ask_instance(self.factory, method, split)

    def connect(self) -> Connection:
        if reason := self.needs_server:
            say_it_is_served(self.spec, reason)
        elif self.app.admit():
            return EmbeddedConnection(self)
        return self._servers.connect()

    def room(self, wanted: int) -> int:
        return wanted if self.app.parts.concurrent else 1

    def close(self) -> None:
        self._servers.close()
        if not self._closed:
            self._closed = True
            self.app.remove_host()


class EmbeddedConnection(Connection):
    """Does what OpenEnv's `/ws` handler does. It cannot time out by itself, so its caller must watch it."""

    def __init__(self, host: EmbeddedHost) -> None:
        from openenv.core.env_server import deserialize_action, serialize_observation

        self._deserialize, self._serialize = deserialize_action, serialize_observation
        self._host, self._app, self._spec = host, host.app, host.spec
        self._thread = threading.get_ident()
        self._timeout, self._deadline = 0.0, math.inf  # of the call in progress
        self._hang: Fault | None = None
        self._closed = False
        self._env: Any = None
        self._task: LoopTask | None = None
        self._contexts = AsyncExitStack()
        self._seedings: generators.Seedings | None = {} if host.shares_generators else None
        # The episode so far, for a server to take it over.
        self._arguments, self._actions, self._last_observation = b"{}", list[bytes](), b""

    @property
    def retired(self) -> bool:
        return self._closed or bool(self._host.needs_server)

    def reset(self, arguments: Json) -> Reply:
        self._arguments, self._actions = encode(arguments), []
        return self._call(self._reset, self._arguments, self._spec.reset_timeout)

    def step(self, action: bytes) -> Reply:
        reply = self._call(self._step, action, self._spec.step_timeout)
        self._actions.append(action)
        return reply

    def state(self) -> Any:
        with suppress(Exception):  # the server answers with an error, and plays on
            return loads(encode(self._env.state))
        return None

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._timeout, self._deadline = self._spec.step_timeout, monotonic() + self._spec.step_timeout
        with suppress(Exception, SystemExit):  # the server ignores a failed close too
            if self._task and not self._hang:
                self._task.run(self._contexts.aclose())
                self._task.close()
        with suppress(Exception, SystemExit):
            self._env.close()
        self._deadline = math.inf
        self._app.release()

    def abandon_if_hung(self) -> Fault | None:
        if monotonic() <= self._deadline:
            return None
        place = place_in_env(
            traceback.extract_stack(sys._current_frames().get(self._thread)), self._host.folder
        )
        if self._task:  # the thread only waits for the app's loop, which may be blocked for good
            self._app.needs_server, place = "one of its async calls hung", ""
        if monotonic() <= self._deadline:  # it has just returned
            return None
        self._hang = timeout_fault(self._timeout, place)
        # This ends a loop in Python at once, and a blocking call as soon as it returns.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(SystemExit))
        return self._hang

    def _call(self, method: Callable[[bytes], Any], request: bytes, timeout: float) -> Reply:
        deadline = monotonic() + timeout
        self._timeout, self._deadline = timeout, deadline
        watching = generators.seedings.set(self._seedings)
        try:
            reply = self._reply(method(request))
        except (Exception, SystemExit, CancelledError) as error:
            raise self._fault_for(error)  # noqa: B904 (it sets the cause)
        finally:
            self._deadline = math.inf
            generators.seedings.reset(watching)
        if self._seedings:
            raise self._move_for_seeding()
        if monotonic() > deadline:
            raise self._hang or timeout_fault(timeout)
        self._last_observation = reply.observation_json
        return reply

    def _reset(self, request: bytes) -> Any:
        if self._env is None:
            self._create()
        arguments = loads(request)
        if self._reset_takes is not None:
            arguments = {name: value for name, value in arguments.items() if name in self._reset_takes}
        return self._env_reset(**arguments)

    def _step(self, request: bytes) -> Any:
        sent = loads(request)
        if not isinstance(sent, dict):
            raise refusal_fault([{"loc": ["data"], "msg": "Input should be a valid dictionary"}], sent)
        try:
            action = self._deserialize(sent, self._app.parts.action_class)
        except ValidationError as error:
            errors = error.errors()
            if any(isinstance(one.get("ctx", {}).get("error"), Exception) for one in errors):
                raise validator_fault(request, errors) from None
            raise refusal_fault(errors, sent) from None
        return self._env_step(action)

    def _reply(self, observation: Any) -> Any:
        if type(observation) is EmbeddedReply:  # from `envs.gym.direct`
            return observation
        reply = EmbeddedReply(self._serialize(observation))
        reply.observation_json = written = write_observation(reply["observation"])
        reply["observation"], size = loads(written), len(written)
        if "metadata" in reply or type(reply["reward"]) not in _AS_IN_JSON or type(reply["done"]) is not bool:
            rest = write_rest(reply)
            reply.update(loads(rest))
            size += len(rest)
        if size > MAX_REPLY_BYTES:
            raise oversized_reply()
        return reply

    def _create(self) -> None:
        generators.watch_generators()
        try:
            self._env = env = self._host.factory()
        except Exception as error:
            if self._needs_its_folder(error):
                raise
            raise constructor_fault(describe_exception(error, self._host.folder)) from error
        if callable(getattr(env, "mcp_session", None)):
            self._await(self._contexts.enter_async_context(env.mcp_session()))
        reset, self._env_reset = self._method("reset")
        _, self._env_step = self._method("step")
        parameters = inspect.signature(reset).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self._reset_takes = None if takes_any else set(parameters)

    def _method(self, name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The env's method, and how to call it. The server awaits only an overridden `NAME_async`."""
        from openenv.core.env_server import Environment

        method = getattr(self._env, f"{name}_async")
        if getattr(method, "__func__", method) is getattr(Environment, f"{name}_async"):
            return getattr(self._env, name), getattr(self._env, name)
        return method, lambda *arguments, **keywords: self._await(method(*arguments, **keywords))

    def _await(self, awaitable: Any) -> Any:
        self._task = self._task or LoopTask(self._app.loop)
        return self._task.run(awaitable)

    def _fault_for(self, error: BaseException) -> Fault | Moved:
        if self._hang:
            return self._hang
        if self._seedings:
            return self._move_for_seeding()
        if self._needs_its_folder(error):
            self._app.needs_server = "it opens a file by a path that starts in its own folder"
            return self._move()
        if isinstance(error, Fault):
            return error
        fault = env_fault(describe_exception(error, self._host.folder))
        fault.__cause__ = error  # so that a test's report shows the env's own traceback
        return fault

    def _move_for_seeding(self) -> Moved:
        assert self._seedings
        self._app.seeds_generator = generators.describe(self._seedings)
        generators.undo(self._seedings)
        return self._move()

    def _move(self) -> Moved:
        return Moved(loads(self._arguments), self._actions, self._last_observation)

    def _needs_its_folder(self, error: BaseException) -> bool:
        is_relative = isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename or "/"))
        return is_relative and self._host.folder not in ("", os.getcwd())

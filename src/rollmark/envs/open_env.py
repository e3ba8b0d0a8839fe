"""`rollmark.open_env`: one session of an env, for a script or a test."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from rollmark.envs.episode import was_truncated
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec
from rollmark.envs.threads import GuardedSession
from rollmark.envs.variables import OwnVariables
from rollmark.errors import RollmarkError, UsageError


class EnvError(RollmarkError):
    """An env that `open_env` plays refused an action, raised an exception, hung or went away.

    Its `end` says which: `"invalid_action"`, `"env_error"`, `"timeout"` or `"lost"`. The message has the
    exception's file and line, unless the env is at a URL or in an image.
    """

    end = "env_error"


@dataclass(frozen=True)
class EnvResult:
    """What an env answered to a reset or a step."""

    observation: Json
    reward: Any
    done: bool
    truncated: bool
    metadata: Json


class EnvSession:
    """What `open_env` yields."""

    def __init__(self, session: GuardedSession, variables: OwnVariables) -> None:
        self._session, self._variables = session, variables
        self._has_episode = self._closed = False

    def reset(self, **arguments: Any) -> EnvResult:
        self._has_episode = False
        result = self._call(self._session.reset, arguments)
        self._has_episode = True
        return result

    def step(self, action: Mapping[str, Any]) -> EnvResult:
        if not self._has_episode:
            raise UsageError("no episode is in progress: call reset()")
        return self._call(self._session.step, dict(action) if isinstance(action, Mapping) else action)

    def close(self) -> None:
        self._closed = True
        with self._variables.applied():
            self._session.close()

    def _call(self, method: Callable[[Json], Reply], request: Json) -> EnvResult:
        if self._closed:
            raise UsageError("the env was closed: use it inside its `with` block")
        try:
            with self._variables.applied():
                reply = method(request)
        except Fault as fault:
            if fault.fatal:
                self._has_episode = False
            error = EnvError(fault.cause)
            error.end = str(fault.end)
            raise error from fault.__cause__
        metadata = reply.get("metadata", {})
        return EnvResult(reply["observation"], reply["reward"], reply["done"], was_truncated(reply), metadata)


@contextmanager
def open_env(env: EnvSource, *, placement: Placement | None = None) -> Iterator[EnvSession]:
    """Opens one session of an env, for a `with` block. It needs no Ray.

    The session's `reset(**arguments)` and `step(action)` take plain values and a plain dict. Both return an
    object with `observation`, `reward`, `done`, `truncated` and `metadata`, as the env sent them: the spec's
    `tasks`, `score` and `max_steps` do not apply. Its timeouts do.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.

    Raises:
        UsageError: If the spec is wrong, or the env does not start.
        EnvError: From `reset` or `step`. After one, `reset` starts a new episode.

    Example:
        >>> with rollmark.open_env("gym:CartPole-v1") as env:
        ...     first = env.reset(seed=0)
        ...     env.step({"action": 1}).reward
        1.0
    """
    spec = load_spec(env)
    variables = OwnVariables(spec)
    with variables.learned():
        host = open_host(spec, placement)
    if host.placement != "embedded":
        variables.values = {}
    try:
        with closing(EnvSession(host.session(), variables)) as session:
            yield session
    finally:
        with variables.applied():  # for the app's shutdown hooks
            host.close()

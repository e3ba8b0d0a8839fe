"""An env as the objects that TRL's `GRPOTrainer` asks its `environment_factory` for."""

import asyncio
import inspect
import keyword
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Literal, Self

from rollmark.agents.model.dataset_rows import RowEpisodes
from rollmark.agents.model.tools import EnvTools, as_text
from rollmark.envs.actions import Actions
from rollmark.envs.hosts.placement import open_host, with_counted_split
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.json_schema import resolved
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSource, Json, Placement, load_spec
from rollmark.envs.trainer_faults import FaultCounter, FaultPenalty
from rollmark.errors import RollmarkError
from rollmark.trajectories.trajectory import Trajectory, new_trajectory

MAX_FAULTS_IN_A_ROW = 32
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


class EnvironmentFactory:
    """Makes the environments of TRL's `GRPOTrainer`, in the trainer's process. It needs no Ray.

    The model's tools are the env's MCP tools, or else `act`, whose arguments are an action. The reward is the
    episode's score. After a fault it is None. TRL may count that as 0, so once the env has given a negative
    reward, a step that faults gets a penalty instead.

    A dataset's row chooses its episode, so the rollouts of a group all play the same one. The column `seed`
    seeds the env and picks among the spec's tasks. The other columns, but for `prompt`, are arguments of the
    env's reset. Use it as a context manager, or call `close`.

    Args:
        env: A spec file, an OpenEnv folder, a URL, `gym:ID`, or a spec as a mapping.
        placement: `"embedded"` or `"server"`. By default the env is embedded where that can work.
        group_size: Where rows have no `seed`, this many resets in a row share one. By default, equal rows
            that follow each other in a batch do.

    Raises:
        RollmarkError: If the env cannot start. Also from the trainer, once 32 episodes in a row had faults,
            or if a URL admits fewer sessions than the trainer has rollouts.

    Example:
        >>> with rollmark.EnvironmentFactory("env.yaml") as factory:
        ...     rows = [{"prompt": [{"role": "user", "content": "Play."}], "seed": n} for n in range(1000)]
        ...     GRPOTrainer(model, train_dataset=Dataset.from_list(rows), environment_factory=factory).train()
    """

    def __init__(
        self, env: EnvSource, *, placement: Placement | None = None, group_size: int | None = None
    ) -> None:
        self._spec = with_counted_split(load_spec(env))
        self._rows = RowEpisodes(self._spec, group_size)
        self._host = open_host(self._spec, placement)
        if isinstance(self._host, UrlHost):
            self._host.queues = False  # TRL resets every rollout before it plays any, so none would leave
        self._made: list[_TrlEnvironment] = []
        self._faults, self._penalty = FaultCounter(self._spec.name), FaultPenalty(self._spec.max_steps)
        try:
            self._actions = Actions(self._spec, self._host.schema())
            with closing(self._host.session()) as session:
                first = self._open(session, new_trajectory(self._spec, 0, 0))
                tools = [tool["function"] for tool in first.as_functions()]
        except BaseException:
            self._host.close()
            raise
        # TRL finds the tools among the methods of the class, and names the reward after it.
        methods = {method.__name__: method for method in map(_as_method, tools)}
        self._class = type(_identifier(self._spec.name), (_TrlEnvironment,), methods)

    def __call__(self) -> Any:
        self._made.append(self._class(self))
        return self._made[-1]

    def close(self) -> None:
        while self._made:
            self._made.pop()._close()
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, session: Any, trajectory: Trajectory) -> EnvTools:
        return EnvTools(self._spec, self._actions, session, trajectory)

    def _reward(self, env: EnvTools) -> float | None:
        score = env.finish().reward
        self._penalty.observe(env.rewards, finished=True)
        self._faults.add_scored()
        return score

    def _reward_after_fault(self, env: EnvTools | None, cause: str) -> float | None:
        """`env` is None if the reset failed, which the model had no part in."""
        self._faults.add_fault(cause)
        if self._faults.in_a_row >= MAX_FAULTS_IN_A_ROW:  # or the trainer would go on without rewards
            raise RollmarkError(f"{self._faults.in_a_row} episodes in a row had no score; the last: {cause}")
        for other in self._made:  # TRL may not have asked for their rewards yet
            if other._env:
                self._penalty.observe(other._env.rewards, finished=False)
        if env is None or not self._penalty.largest_loss:
            return None
        return sum(env.rewards) + self._penalty.reward


class _TrlEnvironment:
    """One rollout at a time. Every public method that a subclass adds is a tool."""

    def __init__(self, factory: EnvironmentFactory) -> None:
        self._factory = factory
        self._session: Any = None
        self._env: EnvTools | None = None
        self._fault: str | None = "it was never reset"
        self._thread = ThreadPoolExecutor(1)  # TRL awaits one reply's calls together; this keeps their order

    def reset(self, /, **row: Any) -> str:
        trajectory = self._factory._rows.new_trajectory(row)
        if self._session and self._fault:
            self._session.close()
            self._session = None
        try:
            self._session = self._session or self._factory._host.session()
            self._env = self._factory._open(self._session, trajectory)
        except Fault as fault:
            self._env, self._fault = None, fault.cause
            return ""
        self._fault = None
        return "\n\n" + self._env.introduction()

    def get_reward(self) -> float | None:
        self._factory._rows.end_batch()
        if self._env is None or self._fault:
            return self._factory._reward_after_fault(self._env, str(self._fault))
        return self._factory._reward(self._env)

    def _call(self, name: str, arguments: Json) -> str:
        if self._env and not self._fault and not self._env.episode.end:
            try:
                return as_text(self._env.call(name, arguments))
            except Fault as fault:
                self._fault = fault.cause
        return as_text({"error": "the episode is over"})

    def _close(self) -> None:
        if self._session:
            self._session.close()
        self._thread.shutdown()


def _as_method(tool: Json) -> Callable[..., Any]:
    """transformers builds a tool's schema from its signature and its docstring, so both are made here."""
    schema = tool["parameters"]
    fields = {name: resolved(field, schema) for name, field in schema.get("properties", {}).items()}
    names = {_identifier(name): name for name in fields}

    async def method(self: _TrlEnvironment, /, **arguments: Any) -> str:
        given = {names.get(name, name): value for name, value in arguments.items()}
        return await asyncio.wrap_future(self._thread.submit(self._call, tool["name"], given))

    kind, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    lines = [_single_spaced(tool["description"] or tool["name"]), "", "Args:"]
    for own, name in names.items():
        default = empty if name in schema.get("required", ()) else None
        method.__annotations__[own] = _type_of(fields[name])
        parameters.append(
            inspect.Parameter(own, kind, default=default, annotation=method.__annotations__[own])
        )
        lines.append(f"    {own}: {_description_of(name, fields[name])}")
    for unused in {"self", "arguments", "return"} - set(names):
        del method.__annotations__[unused]
    method.__name__ = _identifier(tool["name"], taken=("reset", "get_reward"))
    method.__doc__ = "\n".join(lines if names else lines[:1])
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return method


def _identifier(name: str, taken: tuple[str, ...] = ("self", "cls")) -> str:
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    plain = plain if plain[:1].isalpha() else f"x{plain}"
    return f"{plain}_" if keyword.iskeyword(plain) or plain in taken else plain


def _type_of(field: Json) -> Any:
    choices = [choice for choice in field.get("enum", ()) if isinstance(choice, str | int)]
    return Literal[tuple(choices)] if choices else _TYPES.get(str(field.get("type")), Any)


def _description_of(name: str, field: Json) -> str:
    """It carries what a type hint cannot, such as bounds and the fields of an object."""
    rest = {key: value for key, value in field.items() if key not in ("type", "enum", "title", "description")}
    return _single_spaced(f"{field.get('description') or name}. {as_text(rest) if rest else ''}")


def _single_spaced(text: str) -> str:
    return " ".join(text.split())

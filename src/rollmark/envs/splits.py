"""An env's splits of tasks, from OpenEnv's task routes or from the methods behind them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote

from rollmark.envs.background import run_on_loop
from rollmark.errors import RollmarkError, UsageError, did_you_mean

_ROUTES = {"list_splits": "splits", "num_tasks": "num_tasks", "list_tasks": "tasks"}
_NOT_OFFERED = (404, 405, 501)


class TaskSource(Protocol):
    """Every host is one."""

    def ask_about_tasks(self, method: str, split: str | None = None) -> Any: ...


@dataclass(frozen=True)
class Split(Sequence[dict[str, Any]]):
    """Each task's arguments for reset. They are made on demand, since a split may hold millions."""

    name: str
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[index] for index in range(self.size)[position]]
        return {"split": self.name, "index": range(self.size)[position]}


def list_splits(host: TaskSource) -> list[Split]:
    """Empty if the env offers none. Raises RollmarkError if it fails to list or count them."""
    return [Split(name, _size_of(host, name)) for name in _names(host)]


def find_split(host: TaskSource, name: str) -> Split:
    if not (names := _names(host)):
        raise UsageError(f"split is {name!r}, but the env lists no splits; give `tasks` instead")
    if name not in names:
        raise UsageError(f"the env has no split {name!r}{did_you_mean(name, names) or f' (it has {names})'}")
    if not (size := _size_of(host, name)):
        raise UsageError(f"the env's split {name!r} holds no tasks")
    return Split(name, size)


def ask_routes(request: Callable[[str, Any], tuple[int, Any]], method: str, split: str | None) -> Any:
    """What the env's method returns, or None if it has none. `request` takes a path and a POST's body."""
    status, envs = request("/list_environments", None)
    if status != 200 or not isinstance(envs, list) or not envs:
        return None
    route = _ROUTES[method]
    status, answer = request(f"/{quote(str(envs[0]))}/{route}", None if split is None else {"split": split})
    if status in _NOT_OFFERED:
        return None
    if status != 200:
        raise RollmarkError(f"the env's constructor or its {method} failed: /{route} answers HTTP {status}")
    return answer.get(route) if isinstance(answer, dict) else answer


def ask_instance(factory: Callable[[], Any], method: str, split: str | None) -> Any:
    """The same without a server. Like the server, it makes an env for the one question."""

    async def awaited(answer: Any) -> Any:
        return await answer

    try:
        env = factory()
        try:
            if not callable(call := getattr(env, method, None)):
                return None
            answer = call() if split is None else call(split)
            return run_on_loop(awaited(answer)) if inspect.isawaitable(answer) else answer
        finally:
            env.close()
    except NotImplementedError:
        return None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise RollmarkError(f"the env's constructor or its {method} failed: {cause}") from None


def _names(host: TaskSource) -> list[str]:
    splits = host.ask_about_tasks("list_splits") or []
    described = (split.model_dump() if hasattr(split, "model_dump") else split for split in splits)
    return [str(split.get("name") if isinstance(split, dict) else split) for split in described]


def _size_of(host: TaskSource, name: str) -> int:
    if (size := host.ask_about_tasks("num_tasks", name)) is None:  # preferred: the list may be a preview
        if (tasks := host.ask_about_tasks("list_tasks", name)) is None:
            raise UsageError(f"the env has neither num_tasks nor list_tasks to count its split {name!r}")
        size = len(tasks)
    if not isinstance(size, int) or size < 0:
        raise RollmarkError(f"the env's num_tasks({name!r}) gives {size!r:.60}, which is not a count")
    return size

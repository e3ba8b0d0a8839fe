"""What the search plays: a case, and a plan of actions whose values may be read from the env's replies."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from rollmark.envs.exact_json import dumps, loads
from rollmark.envs.spec import Json
from rollmark.phrasing import one_line

Path = tuple[str | int, ...]
Plan = list[Json]

ALLOWED = "$allowed"  # in a planned action: which of the mask's values to take
WHOLE = "$whole"  # in a planned action: a mapping that takes its place, once a reply has one
STEP = ("$step",)  # as the path of a copy: the number of steps so far
EACH = "*"  # in a path: every item of a list
MAX_ITEMS = 30  # of a list, that are looked at
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
TOKEN = re.compile(r"-?\w+(?:[.\-/@]\w+)*")
WORD = re.compile(r"[^\W_]+")
_PARTS = {"number": NUMBER, "word": WORD, "line": re.compile(r"\S[^\n]*")}


class Case(NamedTuple):
    """A task and a seed."""

    task_json: str
    seed: int

    @classmethod
    def of(cls, task: Json, seed: int) -> "Case":
        return cls(dumps(task).decode(), task["seed"] if isinstance(task.get("seed"), int) else seed)

    @property
    def task(self) -> Json:
        return loads(self.task_json)

    @property
    def arguments(self) -> Json:
        return {"seed": self.seed, **self.task}


@dataclass(frozen=True)
class Copy:
    """A value of the latest reply that has one at `path`, or a part of its text."""

    path: Path
    type: str = "string"  # as which it is sent
    # ("number", 0), ("largest", 0), ("line", -1), ("word", 2),
    # ("after", WORD), ("after any", WORDS) or ("rest", WORD)
    part: tuple[str, Any] | None = None
    form: str = "{}"  # the text around it

    def read(self, replies: Sequence[Any]) -> Any:
        values = (self._part_of(get(reply, self.path)) for reply in reversed(replies))
        return as_type(
            next((value for value in values if value not in (None, "", [])), None), self.type, self.form
        )

    def _part_of(self, value: Any) -> Any:
        if self.part is None or value is None:
            return value
        how, which = self.part
        text = str(value)
        if how == "largest":
            return max(NUMBER.findall(text), key=float, default=None)
        if how == "after any":
            matches = (re.search(rf"\b{re.escape(word)}[\s:=]+({TOKEN.pattern})", text) for word in which)
            return next((match[1] for match in matches if match and not match[1].islower()), None)
        if how in _PARTS:
            parts = _PARTS[how].findall(text)
            return parts[which] if -len(parts) <= which < len(parts) else None
        found = re.search(rf"(?<!\w){re.escape(which)}(?!\w)[\s:=]*(.+)", text)
        if not found:
            return None
        if how == "rest":
            return found[1].strip().rstrip(".!").strip("'\"`")
        token = TOKEN.search(found[1])
        return token and token[0]

    @property
    def field(self) -> str:
        return dotted(self.path)


def as_type(value: Any, kind: str, form: str = "{}") -> Any:
    """The nearest value of that JSON type."""
    if kind == "string":
        if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
            value = ", ".join(map(str, value))
        text = (
            dumps(value).decode() if isinstance(value, list | dict) else "" if value is None else str(value)
        )
        return form.replace("{}", text)
    if kind == "array":
        if isinstance(value, str):
            return TOKEN.findall(value) if "," in value else [value]
        return value if isinstance(value, list) else [] if value is None else [value]
    if kind in ("integer", "number") and not isinstance(value, int | float):
        found = NUMBER.search(str(value)[:200])
        return 0 if not found else float(found[0]) if "." in found[0] else int(found[0])
    return value


def filled(value: Any, read: Callable[[Copy], Any]) -> Any:
    if isinstance(value, dict):
        return {key: filled(item, read) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, read) for item in value]
    return read(value) if isinstance(value, Copy) else value


def get(value: Any, path: Path) -> Any:
    for at, step in enumerate(path):
        if step == EACH and isinstance(value, list):
            return [found for item in value if (found := get(item, path[at + 1 :])) is not None]
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def put(holder: Any, path: Path, value: Any) -> Any:
    """A copy, since plans share their actions."""
    if not path:
        return value
    step = path[0]
    if isinstance(holder, list) and isinstance(step, int):
        return [put(item, path[1:], value) if at == step else item for at, item in enumerate(holder)]
    holder = holder if isinstance(holder, dict) else {}
    return {**holder, step: put(holder.get(step), path[1:], value)}


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each scalar, and each list of scalars as a whole."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for at, item in enumerate(value[:MAX_ITEMS]):
            yield from leaves(item, (*path, at))
    elif value is not None:
        yield path, value


def shown(reply: Any) -> Iterator[tuple[Path, Any]]:
    """The leaves of a reply, but for its reward. OpenEnv sends the metadata twice."""
    for path, value in leaves(reply):
        is_twice = path[:2] == ("observation", "metadata") and "metadata" in reply
        if path[0] not in ("reward", "done") and path[1:] not in (("reward",), ("done",)) and not is_twice:
            yield path, value


def dotted(path: Path) -> str:
    return ".".join(step for step in path if isinstance(step, str) and step != EACH)


@lru_cache(maxsize=2**14)
def words_in(name: str) -> frozenset[str]:
    return frozenset(word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def task_name(task: Json) -> str:
    return one_line(",".join(map(str, task.values())))[:60] or "all"


def size_of(plan: Plan) -> tuple[int, int]:
    return len(plan), len(repr(plan))

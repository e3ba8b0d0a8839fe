"""Which tasks an env has, and the argument of reset that picks one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rollmark.envs.session import Fault
from rollmark.envs.spec import MANIFEST, Json
from rollmark.envs.splits import Split, list_splits
from rollmark.errors import RollmarkError
from rollmark.starter.probing.clues import Clues, Value, quoted_names, words_of
from rollmark.starter.probing.prober import Prober, Seen, differences, echoing, seen_in
from rollmark.system.deadline import Deadline

SEARCH_SECONDS = 45
COMPARED_TASKS = 6
MAX_GUESSED_TASKS = 200
USUAL_ARGUMENTS = ("task_id", "task", "task_name", "scenario", "difficulty")
_TASK_WORDS = {"task", "scenario", "difficulty", "level", "problem"}
_NO_TASK = "no-such-task"


@dataclass(frozen=True)
class TaskList:
    tasks: list[Json]
    is_declared: bool  # by the manifest, and not merely found in the env's files or errors


def playable_splits(prober: Prober) -> list[Split]:
    """The one for training first. Empty unless reset is seen to take a split's tasks."""
    try:
        splits = sorted(filter(len, list_splits(prober.host)), key=lambda split: split.name != "train")
    except RollmarkError:
        prober.reset(prober.spec.task(0))  # a route hides what a constructor raised, and a session does not
        raise
    if not splits or prober.spec.tasks:
        return []
    indexes = range(min(len(splits[0]), COMPARED_TASKS))
    starts = _starts(prober, "index", indexes, Deadline(SEARCH_SECONDS), beside={"split": splits[0].name})
    return splits if len(_apart(starts)) >= min(2, len(indexes)) else []


def declared_tasks(prober: Prober, clues: Clues) -> list[list[Value]]:
    """Each way in which reset may name the manifest's tasks."""
    ways: list[list[Any]] = [[next(iter(task.values())) for task in prober.spec.tasks if len(task) == 1]]
    ways += [values for name in ("tasks id", "tasks name") for values in clues.named(name, MANIFEST)]
    count = max(map(len, ways))
    ways += [list(range(1, count + 1)), *clues.named("tasks difficulty", MANIFEST)]
    return [way for way in ways if len(way) == count > 1]


def find_tasks(prober: Prober, clues: Clues) -> TaskList | None:
    """A declared list if reset takes it, or else the longest that it does."""
    arguments = [name for name in clues.reset_arguments if words_of(name) & _TASK_WORDS]
    arguments = list(dict.fromkeys([*prober.spec.task(0), *(arguments or USUAL_ARGUMENTS)]))
    deadline = Deadline(SEARCH_SECONDS)
    for values in declared_tasks(prober, clues):
        for argument in arguments:
            if _picks_among(prober, argument, values[:COMPARED_TASKS], deadline):
                return TaskList([{argument: value} for value in values], is_declared=True)
    best: list[Json] = []
    for argument in arguments:
        for values in _guesses(prober, clues, argument):
            if len(values) > len(best) and not deadline.passed:
                known = _known_values(prober, argument, values, deadline)
                best = max(best, [{argument: value} for value in known], key=len)
    return TaskList(best, is_declared=False) if len(best) > 1 else None


def _guesses(prober: Prober, clues: Clues, argument: str) -> Iterator[list[Value]]:
    lists = [values for word in sorted(words_of(argument) & _TASK_WORDS) for values in clues.named(word)]
    try:
        prober.reset({argument: _NO_TASK})
    except Fault as refusal:
        lists.insert(0, quoted_names(refusal.cause))
    for values in dict.fromkeys(map(tuple, lists)):
        if 1 < len(values) <= MAX_GUESSED_TASKS:
            yield [value for value in values if value != _NO_TASK]


def _picks_among(prober: Prober, argument: str, values: Sequence[Value], deadline: Deadline) -> bool:
    """Declared tasks may start alike, so it is enough that reset takes them and refuses nonsense."""
    starts = _starts(prober, argument, [_NO_TASK, *values], deadline)
    is_checked = _NO_TASK not in starts and len(starts) > 1 and isinstance(values[0], str)
    return is_checked or len(_apart(starts)) > 1


def _known_values(prober: Prober, argument: str, values: Sequence[Value], deadline: Deadline) -> list[Value]:
    known = _apart(_starts(prober, argument, [_NO_TASK, *values[:COMPARED_TASKS]], deadline))
    if len(known) > 1 and len(values) > COMPARED_TASKS:
        return _apart(_starts(prober, argument, [_NO_TASK, *values], deadline))
    return known


def _starts(
    prober: Prober, argument: str, values: Sequence[Value], deadline: Deadline, beside: Json | None = None
) -> dict[Value, Seen]:
    """How each value that reset accepts starts an episode, in the fields that repeat for every one.

    A value is sent three times in a row, which exposes chance, and an env that takes its tasks in turn.
    """
    starts, unsteady = {}, set[str]()
    for value in values:
        if deadline.passed:
            break
        with suppress(Fault):
            first, *others = (seen_in(prober.reset({argument: value, **(beside or {})})) for _ in range(3))
            starts[value] = first
            unsteady.update(*(differences(first, other) for other in others))
    return {
        value: {name: text for name, text in seen.items() if name not in unsteady}
        for value, seen in starts.items()
    }


def _apart(starts: dict[Value, Seen]) -> list[Value]:
    """A value for each start. Of those that it treats like nonsense, one may be the env's default task."""
    shrug, firsts = starts.get(_NO_TASK), dict[frozenset[tuple[str, str]], Value]()
    for value, seen in starts.items():
        is_shrugged = shrug is not None and seen == echoing(shrug, _NO_TASK, value)
        if value != _NO_TASK:
            firsts.setdefault(frozenset(() if is_shrugged else seen.items()), value)
    return list(firsts.values())

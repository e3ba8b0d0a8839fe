"""The env's tasks: the spec's, if reset takes them; else a split's, or names from the source."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rollmark.audit.plans import Case, shown, words_in
from rollmark.audit.player import PlanPlayer
from rollmark.audit.variation import starts_by_chance
from rollmark.envs.manifest import MANIFEST, BrokenManifest, reset_annotations, spec_keys_of
from rollmark.envs.spec import Json
from rollmark.envs.splits import list_splits
from rollmark.envs.volatile import Varying
from rollmark.errors import RollmarkError
from rollmark.phrasing import count, one_line, some
from rollmark.system.deadline import Deadline

MAX_GUESSED_TASKS = 60
GUESSING_SHARE = 0.3  # of the budget

_TASK_WORDS = {"task", "scenario", "difficulty", "level", "problem", "mode", "variant", "case", "category"}
_NO_TASKS = {"self", "seed", "episode_id", "timeout_s", "request", "body", "payload"}
_NO_TASK = "no-such-task"


def find_tasks(player: PlanPlayer, budget: float | None) -> tuple[Sequence[Json], list[str]]:
    """With notes. `budget` is the whole audit's, in seconds."""
    tasks, notes = player.spec.all_tasks, []
    deadline = Deadline(GUESSING_SHARE * budget if budget else math.inf)
    if refusal := _refusal_of_manifests_tasks(player):
        notes.append(f"Reset refuses the tasks that {MANIFEST} lists, so they were not played: {refusal}")
        tasks = []
    elif ignored := _ignored_arguments(player, deadline):
        notes.append(
            f"Reset ignores {some(ignored)}, so the {count(len(tasks), 'listed task')} were not played."
        )
        tasks = []
    if not (tasks := tasks or _first_split(player)):
        tasks = _guessed_tasks(player, deadline)
        if deadline.passed:
            notes.append("There was no time to look for all of the env's tasks. List them in the spec.")
    if (
        not tasks
        and player.spec.path
        and (fixed := sorted(reset_annotations(player.spec.folder).keys() - _NO_TASKS))
    ):
        notes.append(f"Reset takes {some(fixed)}, which the audit did not vary. List the tasks in the spec.")
    return tasks or [{}], notes


def _refusal_of_manifests_tasks(player: PlanPlayer) -> str:
    """The ids in a manifest are often only titles. Tasks that a spec lists are taken at their word."""
    spec = player.spec
    if not (spec.path and spec.tasks) or spec.split or player.play(Case.of(spec.tasks[0], 0), []).replies:
        return ""
    with suppress(BrokenManifest):
        if list(spec.tasks) == spec_keys_of(spec.folder, given=["app"]).get("tasks"):
            starts = [player.play(Case.of(task, 0), []) for task in spec.tasks[:MAX_GUESSED_TASKS]]
            if not any(start.replies for start in starts):
                return one_line(starts[0].error or "")
    return ""


def _ignored_arguments(player: PlanPlayer, deadline: Deadline) -> list[str]:
    """Those of the spec's tasks, if neither the source nor play shows that reset reads any."""
    spec = player.spec
    arguments = sorted({name for task in spec.tasks for name in task})
    if (
        not spec.path
        or spec.split
        or len(spec.tasks) < 2
        or {"seed", *reset_annotations(spec.folder)} & {*arguments}
    ):
        return []
    for argument in arguments:
        values = [task[argument] for task in spec.tasks[:6] if isinstance(task.get(argument), str | int)]
        if not values or len(_told_apart(player, argument, values, deadline)) > 1:
            return []
    return arguments


def _first_split(player: PlanPlayer) -> Sequence[Json]:
    with suppress(RollmarkError):
        splits = list_splits(player.host)
        return max(splits, key=lambda split: (bool(split), split.name == "train"), default=[])
    return []


def _guessed_tasks(player: PlanPlayer, deadline: Deadline) -> list[Json]:
    """The source's longest list of names that an argument of reset tells apart."""
    if not player.spec.path:
        return []
    best: list[Json] = []
    for argument in reset_annotations(player.spec.folder):
        for word in sorted(words_in(argument) & _TASK_WORDS):
            given = player.source.named.get(word, ())
            named = [value for value in given if " " not in str(value) and not isinstance(value, float)]
            # A list that holds the name of a task, such as the argument's default, may hold the others.
            around = [names for names in player.source.lists if not set(named).isdisjoint(names)]
            for names in [*player.source.named_lists.get(word, ())[:8], *around[:4], named]:
                if len(best) < len(names) <= MAX_GUESSED_TASKS and not deadline.passed:
                    best = max(best, _told_apart(player, argument, names, deadline), key=len)
    return best if len(best) > 1 else []


def _told_apart(player: PlanPlayer, argument: str, names: Sequence[Any], deadline: Deadline) -> list[Json]:
    def start(name: Any) -> Any:
        """None if it is refused."""
        replies = player.play(Case.of({argument: name}, 0), []).replies
        return replies[0] if replies else None

    unknown, again = start(_NO_TASK), start(_NO_TASK)
    starts = {name: first for name in names if not deadline.passed and (first := start(name))}
    if not (unknown and again):  # reset checks its argument, so tasks may even start alike
        return [{argument: name} for name in starts]
    is_an_echo = _NO_TASK in repr(unknown)
    if starts_by_chance(unknown, again):  # then only a name that comes back says that it was understood
        said = {name: [value for _, value in shown(first)] for name, first in starts.items()}
        return [{argument: name} for name in starts if name in said[name] and not is_an_echo]
    varying = Varying()
    varying.learn(unknown, again, "")
    alike = defaultdict(list)
    for name, first in starts.items():
        seen = repr(
            [value for _, value in shown(varying.masked(first, "")) if not (is_an_echo and value == name)]
        )
        alike[seen.replace(str(name), "") if is_an_echo and len(str(name)) > 3 else seen].append(name)
    # Unknown names often give the default task, whose own name then looks like the others'.
    sure = [len(str(group[0])) for group in alike.values() if len(group) == 1]

    def unlikeness(name: Any) -> int:
        return min((abs(len(str(name)) - length) for length in sure), default=0)

    return [{argument: min(group, key=unlikeness)} for group in alike.values()]

"""Turns the rows of a trainer's dataset into the episodes that they ask for."""

from numbers import Integral

from rollmark.envs.session import Fault, encode
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.task_file import STATISTICS_COLUMN
from rollmark.errors import UsageError
from rollmark.system.notes import note_once
from rollmark.trajectories.trajectory import Trajectory, seed_of


class RowEpisodes:
    def __init__(self, spec: EnvSpec, group_size: int | None) -> None:
        if group_size is not None and group_size < 1:
            raise UsageError(f"group_size must be at least 1, not {group_size}")
        self._spec, self._group_size = spec, group_size
        self._task_prompts = {task["prompt"] for task in spec.tasks if isinstance(task.get("prompt"), str)}
        self._group = -1
        self._members = 0
        self._last_row: Json | None = None

    def new_trajectory(self, row: Json) -> Trajectory:
        arguments = _reset_arguments(row)
        if isinstance(prompt := row.get("prompt"), str) and prompt in self._task_prompts:
            arguments["prompt"] = prompt
        seed = arguments.pop("seed", None)
        if seed is None:
            seed = self._group_of({**arguments, "prompt": row.get("prompt")})
        elif not isinstance(seed, Integral):
            raise UsageError(f"a row's seed is {seed!r:.60}, and must be a whole number")
        number = int(seed)
        task = {**self._task_for(arguments, number), **arguments}
        return Trajectory(number, task, seed_of(task, number))

    def end_batch(self) -> None:
        self._last_row = None

    def _group_of(self, row: Json) -> int:
        """The rollouts of a group are compared with each other, so they must play one episode."""
        if self._group_size:
            starts_group = self._members % self._group_size == 0
        else:
            starts_group = self._last_row is None or repr(row) != repr(self._last_row)
        if starts_group:
            self._group += 1
        self._members += 1
        self._last_row = row
        return self._group

    def _task_for(self, arguments: Json, number: int) -> Json:
        """One of the spec's tasks that agree with the row, so that its other arguments fit."""
        agreeing = [
            task
            for task in self._spec.tasks
            if all(task[name] == arguments[name] for name in task.keys() & arguments.keys())
        ]
        return agreeing[number % len(agreeing)] if agreeing else self._spec.task(number)


def _reset_arguments(row: Json) -> Json:
    """A dataset fills the columns that a row lacks with None."""
    arguments = {}
    for name, value in row.items():
        if name in ("prompt", STATISTICS_COLUMN) or value is None:
            continue
        try:
            encode(value)
        except Fault:
            note_once(f"the dataset's column {name!r} cannot be sent as JSON, so the env does not get it")
        else:
            arguments[name] = value
    return arguments

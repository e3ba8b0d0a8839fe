"""A file of tasks, whose rows are also a dataset for TRL: `export --tasks` writes it, and a spec names it."""

from pathlib import Path
from typing import Any

from rollmark.errors import UsageError
from rollmark.files.jsonl_file import read_json_rows

STATISTICS_COLUMN = "rollout_stats"
_PROMPT = [{"role": "user", "content": "Solve the task."}]  # the first observation is added to it


def task_row(arguments: dict[str, Any], statistics: dict[str, Any]) -> dict[str, Any]:
    return {"prompt": _PROMPT, **arguments, STATISTICS_COLUMN: statistics}


def read_tasks(path: Path) -> list[dict[str, Any]]:
    """A `prompt` that is a chat is the trainer's. Any other is an argument of the env's reset."""
    tasks = []
    for row in read_json_rows(path):
        if row.problem or not isinstance(row.value, dict):
            raise UsageError(f"{row.place}: {row.problem or 'a task is an object of arguments for reset'}")
        row.value.pop(STATISTICS_COLUMN, None)
        if _is_chat(row.value.get("prompt")):
            del row.value["prompt"]
        tasks.append(row.value)
    if not tasks:
        raise UsageError(f"{path}: holds no task")
    return tasks


def _is_chat(prompt: object) -> bool:
    return isinstance(prompt, list) and all(isinstance(one, dict) and "role" in one for one in prompt)

"""Reads the JSONL rows that a model or Harbor rollout writes, without their tokens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rollmark.envs.spec import Json
from rollmark.trajectories.manifest import ROWS

_ENDS = {"completed": "done", "max_turns": "max_steps"}


class ModelRow(NamedTuple):
    offset: int
    task: int
    repeat: int
    name: str
    replies: int
    reward: float | None
    end: str
    attempts: int
    error: str | None
    seconds: float


def read_rows(path: Path, damage: list[str]) -> Iterator[ModelRow]:
    """Lines that are no rows are named in `damage`."""
    if not path.exists():
        return
    offset, broken = 0, []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield _summarised(json.loads(line), offset)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                broken.append(number)
            offset += len(line)
    if broken:
        more = f", and so are {len(broken) - 1:,} more" if broken[1:] else ""
        damage.append(f"{ROWS}: line {broken[0]} is unreadable{more}")


def row_at(path: Path, offset: int) -> Json:
    with path.open("rb") as file:
        file.seek(offset)
        return json.loads(file.readline())


def _summarised(row: Json, offset: int) -> ModelRow:
    task, reward = int(row["_ng_task_index"]), row["reward"]
    return ModelRow(
        offset,
        task,
        int(row["_ng_rollout_index"]),
        str(row.get("instance_id") or f"row {task + 1}"),
        sum(item.get("role") == "assistant" for item in row["response"]["output"]),
        None if reward is None else float(reward),
        _ENDS.get(row["status"], str(row["status"])),
        int(row["attempts"]),
        row["error"],
        float(row["seconds"]),
    )


def turns_of(row: Json) -> list[tuple[str, str]]:
    return [_turn(item) for item in items_of(row)]


def items_of(row: Json) -> list[Json]:
    prompt = row["responses_create_params"]["input"]
    items = [*(prompt if isinstance(prompt, list) else [prompt]), *row["response"]["output"]]
    return [item if isinstance(item, dict) else {"role": "user", "content": item} for item in items]


def _turn(item: Json) -> tuple[str, str]:
    if item.get("type") == "function_call":
        return "tool call", f"{item.get('name')}({text_of(item.get('arguments'))})"
    if item.get("type") == "function_call_output":
        return "tool result", text_of(item.get("output"))
    return str(item.get("role")), text_of(item.get("content"))


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(
            text_of(part.get("text", part) if isinstance(part, dict) else part) for part in content
        )
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return text.encode(errors="replace").decode()

"""`export`: training data from a rollout's folder."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.commands.inspect import FolderArgument
from rollmark.cli.options import JsonOption, print_json
from rollmark.errors import RollmarkError, UsageError
from rollmark.files.atomic import atomic_path
from rollmark.files.logs import printable
from rollmark.phrasing import count
from rollmark.system.notes import note

if TYPE_CHECKING:
    from rollmark.trajectories.reader import Rollout

app = typer.Typer()


@app.command(epilog="Example: rollmark export rollouts/qwen --tasks tasks.jsonl --chats chats.jsonl")
def export(
    folder: FolderArgument,
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the tasks that give a learning signal.")
    ] = None,
    chats: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a model's best episodes as rows for SFT.")
    ] = None,
    pass_score: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="The least that passes.", show_default="1, for scores up to 1"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a rollout into training data, as JSON Lines."""
    from rollmark.trajectories.export import best_episodes, chat_rows, problems_of, tasks_with_signal
    from rollmark.trajectories.overview import passing_score
    from rollmark.trajectories.reader import Rollout

    _check_files(folder, [file for file in (tasks, chats) if file])
    rollout = Rollout(folder)
    pass_score = passing_score(rollout, pass_score)
    _check_whole(rollout)
    problems = problems_of(rollout) if tasks else []
    task_rows = tasks_with_signal(rollout, problems, pass_score) if tasks else []
    if unjudged := sum(len(one.scores) < 2 for one in problems):
        note(f"left out: {count(unjudged, 'task')} with only one scored episode from the same start")
    best = best_episodes(rollout, pass_score) if chats else []
    if chats and rollout.is_model and not rollout.settings["env"].get("prompt", {}).get("reply_as"):
        _note_missing_tools(rollout.model_row(best[0]))
    lines = []
    if tasks:
        _write_rows(tasks, task_rows)
        lines.append(f"{tasks}: {len(task_rows):,} of {count(len(problems), 'task')}")
    if chats:
        _write_rows(chats, chat_rows(rollout, best))
        lines.append(f"{chats}: {len(best):,} of {count(len(rollout.episodes), 'episode')}")
    if as_json:
        written = {"tasks": len(task_rows) if tasks else None, "chats": len(best) if chats else None}
        print_json({**written, "pass_score": pass_score, "incomplete": rollout.gaps})
    else:
        print(*map(printable, lines), sep="\n")


def _check_files(folder: Path, files: list[Path]) -> None:
    from rollmark.trajectories.manifest import FAULTS, MANIFEST, ROWS

    if not files:
        raise UsageError("say what to write: --tasks FILE, --chats FILE or both")
    if len({file.resolve() for file in files}) < len(files):
        raise UsageError("--tasks and --chats need a file each")
    for file in files:
        if file.resolve() in [(folder / name).resolve() for name in (MANIFEST, ROWS, FAULTS)]:
            raise UsageError(f"{file} is part of the rollout; choose another name")
        if file.suffix in (".parquet", ".csv"):
            raise UsageError(f"{file}: the rows are JSON Lines; name the file {file.stem}.jsonl")


def _check_whole(rollout: "Rollout") -> None:
    if rollout.damage:
        raise RollmarkError(f"{rollout.folder} is damaged: {rollout.damage[0]}")
    if not rollout.episodes:
        raise RollmarkError(f"{rollout.folder} holds no episode")
    for gap in rollout.gaps:
        note(f"{rollout.folder} is incomplete: {gap}")
    if faults := sum(one.score is None for one in rollout.episodes):
        note(f"left out: {count(faults, 'episode')} with no score")


def _note_missing_tools(row: dict[str, Any]) -> None:
    if not row["response"].get("tools"):
        note("this rollout did not record its tools, so the chats list none. Play it again to get them")


def _write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with atomic_path(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        for row in rows:
            file.write(json.dumps(row, ensure_ascii=False) + "\n")

"""The rollouts file: one whole line per rollout, on disk as soon as the rollout ends."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rollmark.agents.rows import ROW_FORMAT, Row
from rollmark.errors import UsageError
from rollmark.files.atomic import atomic_path
from rollmark.metrics import json_safe, report_note
from rollmark.phrasing import count
from rollmark.system.notes import note
from rollmark.trajectories.manifest import ROWS


class RowSummary(NamedTuple):
    """What a summary needs of a row. The rows themselves, with their tokens, would not fit in memory."""

    task: int
    rollout: int
    name: str
    status: str
    reward: float | None
    trainable: bool
    output_tokens: int
    error: str | None
    param_fixes: tuple[str, ...]

    @classmethod
    def of(cls, row: Row) -> "RowSummary":
        return cls(
            row["_ng_task_index"],
            row["_ng_rollout_index"],
            str(row.get("instance_id") or f"row {row['_ng_task_index'] + 1}"),
            row["status"],
            row["reward"],
            row["trainable"],
            row["response"]["usage"]["output_tokens"],
            row["error"],
            tuple(row.get("param_fixes") or ()),
        )


class ResultsFile:
    def __init__(self, out: Path, keep: Callable[[Row], bool]) -> None:
        """Takes over the rows of an earlier run that `keep` accepts. A torn line goes too."""
        self.path = out / ROWS
        self.results: dict[tuple[int, int], RowSummary] = {}
        self._began = self._ended = math.inf
        self._new_tokens = 0
        with atomic_path(self.path) as draft, draft.open("wb") as kept:
            for line, row, result in self._earlier_rows():
                if (result.task, result.rollout) not in self.results and keep(row):
                    self.results[result.task, result.rollout] = result
                    kept.write(line.rstrip() + b"\n")

    def append(self, rows: list[Row]) -> None:
        if not rows:
            return
        self._ended = time.monotonic()
        self._began = min([self._began, *(self._ended - row["seconds"] for row in rows if row["attempts"])])
        with self.path.open("ab") as file:
            for row in rows:
                result = RowSummary.of(row)
                self._new_tokens += result.output_tokens
                file.write(_encode(row) + b"\n")
                self.results[result.task, result.rollout] = result
            file.flush()
            os.fsync(file.fileno())

    def tokens_per_s(self) -> float | None:
        """Generated tokens in the rows of this run, from its first rollout's start to its last row."""
        return self._new_tokens / (self._ended - self._began) if self._new_tokens else None

    def note_param_fixes(self) -> None:
        changed = [result for result in self.results.values() if result.param_fixes]
        if changed:
            fixes = ", ".join(sorted({fix for result in changed for fix in result.param_fixes}))
            text = f"in {count(len(changed), 'rollout')} the model did not get the calls as written: {fixes}"
            note(text)
            report_note(text)

    def _earlier_rows(self) -> Iterator[tuple[bytes, Row, RowSummary]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    row = json.loads(line)
                except ValueError:
                    continue
                if not isinstance(row, dict) or row.get("_rollmark_format") != ROW_FORMAT:
                    raise UsageError(
                        f"{self.path}:{number}: not a row that this Rollmark writes; use another --out"
                    )
                yield line, row, RowSummary.of(row)


def _encode(row: Row) -> bytes:
    return json.dumps(json_safe(row), ensure_ascii=False, separators=(",", ":")).encode()

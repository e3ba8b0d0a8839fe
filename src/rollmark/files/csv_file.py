"""CSV files as people and spreadsheets save them, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.text import MIB, read_text

MAX_CSV_BYTES = 256 * MIB
MAX_TITLE_ROWS = 30
MAX_PROBLEMS_SHOWN = 10
DELIMITERS = ",;\t|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    lines: list[int]  # each row's line in the file
    columns: dict[str, list[str]]

    def refuse(self, problems: Sequence[tuple[int, str]]) -> UsageError:
        """An error for the problems, each given with its row."""
        shown = [f"{self.path}:{self.lines[row]}: {text}" for row, text in problems[:MAX_PROBLEMS_SHOWN]]
        more = len(problems) - len(shown)
        return UsageError(*shown, *([f"{self.path}: and {more} more"] if more else []))


def read_table(path: Path, required: Sequence[str], synonyms: Mapping[str, str]) -> Table:
    """The rows under the first line that names every required column. Column names are lower-cased."""
    text = read_text(path, MAX_CSV_BYTES)
    if text.startswith(("PK\x03\x04", "ÐÏ")) or "\0" in text:
        raise UsageError(f"{path}: not a CSV file; a workbook must be saved as CSV first")
    delimiter, header_line, names = _find_header(path, text, required, synonyms)
    reader = csv.reader(
        islice(io.StringIO(text), header_line, None), delimiter=delimiter, skipinitialspace=True
    )
    table = Table(path, delimiter, [], {})
    rows: list[list[str]] = []
    problems = []
    line = header_line + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if any(cells) and not is_comment and not _repeats(cells, names):
                if any(cells[len(names) :]):
                    problems.append(
                        (len(rows), f"more cells than columns; quote any that holds {delimiter!r}")
                    )
                rows.append(cells + [""] * (len(names) - len(cells)))
                table.lines.append(line)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}:{line}: {error}; is a quote left open?") from None
    if problems:
        raise table.refuse(problems)
    for index, name in enumerate(names):
        if name in table.columns:
            raise UsageError(f"{path}:{header_line}: two columns are called {name!r}")
        if name:
            table.columns[name] = [_unguard(row[index]) for row in rows]
    return table


def _find_header(
    path: Path, text: str, required: Sequence[str], synonyms: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    best: tuple[int, int, list[str]] = (-1, 0, [])
    for number, line in enumerate(islice(io.StringIO(text), MAX_TITLE_ROWS + 1), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [_column_name(cell) for cell in cells]
            for synonym, name in synonyms.items():
                if name not in names and synonym in names:
                    names[names.index(synonym)] = name
            score = len(set(required) & set(names))
            if score == len(required):
                return delimiter, number, names
            if score > best[0]:
                best = (score, number, names)
    score, number, names = best
    if score < 1:
        raise UsageError(f"{path}: no header row with the columns {', '.join(required)}")
    missing = [name for name in required if name not in names]
    raise UsageError(*(f"{path}:{number}: no column {name!r}{_close(name, names)}" for name in missing))


def _close(name: str, names: list[str]) -> str:
    return did_you_mean(name, names).replace("did you mean", "is it") or f" among {', '.join(names)}"


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip("\ufeff#*: \t\n\xa0").lower())


def _repeats(cells: list[str], names: list[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return cells[0].lstrip("\ufeff").lower() == names[0] and [_column_name(cell) for cell in cells] == names


def _unguard(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def write_table(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` takes off."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        )

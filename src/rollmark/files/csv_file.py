"""CSV files as people and spreadsheets save them, and CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import TextIO

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.text import MIB, read_text

MAX_CSV_BYTES = 256 * MIB
MAX_TITLE_ROWS = 30
MAX_PROBLEMS_SHOWN = 10
TABLE_ROWS = 20_000  # a cell takes many times its length in memory, so a file is read in parts
DELIMITERS = ",;\t|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_OPEN_QUOTE = 'a quote is left open, and takes in what follows; close it, or write "" for one within quotes'


@dataclass(frozen=True)
class Table:
    """Some of a file's rows."""

    path: Path
    lines: list[int]  # each row's line in the file
    columns: dict[str, list[str]]

    def refuse(self, problems: Sequence[tuple[int, str]]) -> UsageError:
        """An error for the problems, each given with its row."""
        shown = [f"{self.path}:{self.lines[row]}: {text}" for row, text in problems[:MAX_PROBLEMS_SHOWN]]
        more = len(problems) - len(shown)
        return UsageError(*shown, *([f"{self.path}: and {more} more"] if more else []))


class CsvFile:
    """The rows under the first line that names every required column. Column names are lower-cased."""

    def __init__(self, path: Path, required: Sequence[str], synonyms: Mapping[str, str]) -> None:
        self.path = path
        self._text = text = read_text(path, MAX_CSV_BYTES)
        if text.startswith(("PK\x03\x04", "ÐÏ")) or "\0" in text:
            raise UsageError(f"{path}: not a CSV file; a workbook must be saved as CSV first")
        self.delimiter, self._header_line, self.names = _find_header(path, text, required, synonyms)
        if twice := [name for name, count in Counter(self.names).items() if name and count > 1]:
            raise UsageError(f"{path}:{self._header_line}: two columns are called {twice[0]!r}")
        self._required = [self.names.index(name) for name in required]
        self.line_count = text.count("\n") + 1
        self.commented_out: list[int] = []  # the lines, so far, of the rows that were passed over for a #

    def tables(self) -> Iterator[Table]:
        rows, names = self._rows(), self.names
        while part := list(islice(rows, TABLE_ROWS)):
            table = Table(self.path, [line for line, _ in part], {})
            problem = f"more cells than columns; quote any that holds {self.delimiter!r}"
            if long := [row for row, (_, cells) in enumerate(part) if any(cells[len(names) :])]:
                raise table.refuse([(row, problem) for row in long])
            for name, *cells in zip_longest(names, *(cells for _, cells in part), fillvalue=""):
                if name:
                    table.columns[name] = list(map(_unguard, cells)) if "'" in "".join(cells) else cells
            yield table

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that holds something, with its line."""
        row_lines: list[str] = []  # the lines of the row that is being read
        first = 0

        def without_comments() -> Iterator[str]:
            nonlocal first
            has_comments = not self._starts_with_hash_ids()
            for number, line in islice(enumerate(_lines(self._text), 1), self._header_line, None):
                if not row_lines:
                    if "#" in line and has_comments and line.lstrip(" \ufeff").startswith("#"):
                        if self._looks_like_a_row(line):
                            self.commented_out.append(number)
                        continue
                    first = number
                row_lines.append(line)
                yield line

        reader = csv.reader(without_comments(), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        while True:
            row_lines.clear()
            try:
                raw = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                if len(row_lines) > 1 or row_lines[0].count('"') % 2:
                    raise UsageError(f"{self.path}:{first}: {_OPEN_QUOTE}") from None
                if len(row_lines[0]) > csv.field_size_limit():
                    raise UsageError(f"{self.path}:{first}: {error}") from None
                raw = _cells(row_lines[0], self.delimiter)  # a space after a closing quote does no harm
            # Two stray quotes make valid CSV of the rows between them.
            if len(row_lines) > 1 and sum(map(self._looks_like_a_row, row_lines)) > 1:
                raise UsageError(f"{self.path}:{first}: {_OPEN_QUOTE}")
            cells = list(map(str.strip, raw))
            is_remark = cells and cells[0][:1] == "#" and not any(cells[1:])
            if any(cells) and not is_remark and not _is_header_again(cells, self.names):
                yield first, cells

    def _starts_with_hash_ids(self) -> bool:
        """Whether the first column holds such as #12 in every row, where # cannot mark a comment."""
        lines = islice(_lines(self._text), self._header_line, self._header_line + TABLE_ROWS)
        rows = filter(self._looks_like_a_row, lines)
        return 0 not in self._required and all(row.lstrip().startswith("#") for row in rows)

    def _looks_like_a_row(self, line: str) -> bool:
        cells = line.split(self.delimiter)
        needed = [cells[place].strip() if place < len(cells) else "" for place in self._required]
        return all(needed) and any(map(str.isdigit, "".join(needed)))


def _lines(text: str) -> Iterator[str]:
    """A StringIO would hold a copy of four times the size."""
    return map(re.Match.group, re.finditer(r".*\n|.+", text))


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(
    path: Path, text: str, required: Sequence[str], synonyms: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    best: tuple[int, int, list[str]] = (-1, 0, [])
    for number, line in enumerate(islice(_lines(text), MAX_TITLE_ROWS + 1), 1):
        for delimiter in DELIMITERS:
            names = [_column_name(cell) for cell in _cells(line[:100_000], delimiter)]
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
    raise UsageError(*(f"{path}:{number}: no column {name!r}{_suggestion(name, names)}" for name in missing))


def _suggestion(name: str, names: list[str]) -> str:
    return did_you_mean(name, names).replace("did you mean", "is it") or f" among {', '.join(names)}"


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip("\ufeff#*: \t\n\xa0").lower())


def _is_header_again(cells: list[str], names: list[str]) -> bool:
    """Files that were joined end to end repeat their header."""
    return cells[0].lstrip("\ufeff").lower() == names[0] and [_column_name(cell) for cell in cells] == names


def _unguard(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def write_table(file: TextIO, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `CsvFile` takes off."""
    writer = csv.writer(file, lineterminator="\n")
    quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for row in rows:
        cells = [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        looks_like_a_comment = str(cells[0]).lstrip().startswith("#")
        (quoting_writer if looks_like_a_comment else writer).writerow(cells)
